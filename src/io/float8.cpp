#include "io/float8.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace treadle::io {
namespace {

constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();

enum class SpecialValues : std::uint8_t {
  ieee,                  // the maximum exponent encodes infinity and NaN
  finite,                // "fn": no infinity, and only all ones is NaN
  finite_unsigned_zero,  // "fnuz": no infinity, and the pattern of -0 is NaN
};

Float8Table make_signed_table(int mantissa_bits, int exponent_bias, SpecialValues special_values) {
  Float8Table table{};
  for (int bits = 0; bits < 128; ++bits) {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits % (1 << mantissa_bits);
    const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
    float value = std::ldexp(static_cast<float>(significand),
                             std::max(exponent, 1) - exponent_bias - mantissa_bits);
    if (special_values == SpecialValues::ieee && exponent == 127 >> mantissa_bits)
      value = mantissa == 0 ? std::numeric_limits<float>::infinity() : quiet_nan;
    if (special_values == SpecialValues::finite && bits == 127) value = quiet_nan;
    table[bits] = value;
    table[bits + 128] = -value;
  }
  if (special_values == SpecialValues::finite_unsigned_zero) table[128] = quiet_nan;
  return table;
}

// E8M0, the block scale of the microscaling formats: an exponent with no sign or mantissa.
Float8Table make_exponent_table() {
  Float8Table table{};
  for (int bits = 0; bits < 255; ++bits) table[bits] = std::ldexp(1.0F, bits - 127);
  table[255] = quiet_nan;
  return table;
}

}  // namespace

const Float8Table* find_float8_table(std::string_view dtype_name) {
  using Format = std::pair<std::string_view, Float8Table>;
  static const std::array<Format, 5> formats{{
      {"F8_E4M3", make_signed_table(3, 7, SpecialValues::finite)},
      {"F8_E5M2", make_signed_table(2, 15, SpecialValues::ieee)},
      {"F8_E4M3FNUZ", make_signed_table(3, 8, SpecialValues::finite_unsigned_zero)},
      {"F8_E5M2FNUZ", make_signed_table(2, 16, SpecialValues::finite_unsigned_zero)},
      {"F8_E8M0", make_exponent_table()},
  }};
  const auto format = std::ranges::find(formats, dtype_name, &Format::first);
  return format != formats.end() ? &format->second : nullptr;
}

}  // namespace treadle::io
