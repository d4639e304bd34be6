#include "base/half.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/integer.h"

namespace treadle {

std::uint16_t encode_half(double value, DType dtype) {
  const int fraction_bits = dtype == float16 ? 10 : 7;
  const int min_exponent = dtype == float16 ? -14 : -126;
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return static_cast<std::uint16_t>(sign | 0x7fff);
  if (std::isinf(value)) return static_cast<std::uint16_t>(sign | infinity);

  // The significand's leading one, or a carry from rounding it, increments the exponent field.
  const int exponent = std::max(
      static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52U & 0x7ffU) - 1023, min_exponent);
  const auto significand =
      static_cast<int>(std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  const int magnitude = ((exponent - min_exponent) << fraction_bits) + significand;
  return static_cast<std::uint16_t>(sign | std::min(magnitude, infinity));
}

float decode_half(std::uint16_t bits, DType dtype) {
  const uint32_t shifted_bits = uint32_t{bits} << 16U;
  if (dtype == bfloat16) return std::bit_cast<float>(shifted_bits);
  const uint32_t magnitude = bits & 0x7fffU;
  float value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x400) {
    const uint32_t rebias = magnitude >= 0x7c00 ? 224 : 112;
    value = std::bit_cast<float>((magnitude << 13U) + (rebias << 23U));
  }
  return bits == magnitude ? value : -value;
}

double round_scalar_to_dtype(double value, DType dtype) {
  if (dtype == float64) return value;
  return dtype == float32 ? static_cast<float>(value)
                          : decode_half(encode_half(value, dtype), dtype);
}

}  // namespace treadle
