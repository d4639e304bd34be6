#include "base/dtype.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"

namespace treadle {
namespace {

constexpr auto all_dtypes = [] {
  std::array<DType, dtype_table.size()> dtypes{};
  std::ranges::transform(dtype_table, dtypes.begin(), &DTypeInfo::dtype);
  return dtypes;
}();
static_assert(std::ranges::all_of(dtype_table,
                                  [](const DTypeInfo& info) {
                                    return get_dtype_info(info.dtype).name == info.name;
                                  }),
              "dtype_table must be in the order of DType");

// Null if no dtype holds the values of both `a` and `b`.
const DTypeInfo* find_narrowest_common_dtype(DType a, DType b) {
  const DTypeInfo* narrowest = nullptr;
  for (const DTypeInfo& info : dtype_table) {
    if (can_cast(a, info.dtype) && can_cast(b, info.dtype) &&
        (narrowest == nullptr || info.bit_count < narrowest->bit_count))
      narrowest = &info;
  }
  return narrowest;
}

}  // namespace

std::span<const DType> list_dtypes() { return all_dtypes; }
std::string_view name(DType dtype) { return get_dtype_info(dtype).name; }
std::size_t itemsize(DType dtype) { return get_bit_width(dtype) / 8; }
bool is_floating(DType dtype) { return get_dtype_kind(dtype) == DTypeKind::Float; }
bool is_integer(DType dtype) { return dtype != bool_ && !is_floating(dtype); }

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == bool_;
  if (kind == "signed integer") return get_dtype_kind(dtype) == DTypeKind::Signed;
  if (kind == "unsigned integer") return get_dtype_kind(dtype) == DTypeKind::Unsigned;
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_floating(dtype);
  if (kind == "complex floating") return false;
  if (kind == "numeric") return dtype != bool_;
  throw_error("isdtype: unknown kind '{}'", kind);
}

bool can_cast(DType from, DType to) {
  const bool loses_sign =
      get_dtype_kind(from) == DTypeKind::Signed && get_dtype_kind(to) == DTypeKind::Unsigned;
  return from == to || (get_kind_order(from) == get_kind_order(to) && !loses_sign &&
                        get_bit_width(from) < get_bit_width(to));
}

DType promote_dtype_pair(std::string_view op, DType a, DType b) {
  if (a == b) return a;
  if (get_kind_order(a) != get_kind_order(b)) return get_kind_order(a) > get_kind_order(b) ? a : b;
  if (const DTypeInfo* common = find_narrowest_common_dtype(a, b)) return common->dtype;
  throw_error<TypeError>("{}: {} and {} have no common dtype: convert one with astype", op, a, b);
}

DType result_type(DType a, DType b) { return promote_dtype_pair("result_type", a, b); }

FloatInfo finfo(DType dtype) {
  if (!is_floating(dtype)) throw_error<TypeError>("finfo: {} is not a floating-point dtype", dtype);
  const DTypeInfo& info = get_dtype_info(dtype);
  const int max_exponent = (1 << (info.exponent_bit_count - 1)) - 1;
  const double eps = std::ldexp(1.0, info.exponent_bit_count + 1 - info.bit_count);
  const double max = std::ldexp(2 - eps, max_exponent);
  return {info.bit_count, eps, max, -max, std::ldexp(1.0, 1 - max_exponent), dtype};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) throw_error<TypeError>("iinfo: {} is not an integer dtype", dtype);
  const bool is_signed = get_dtype_kind(dtype) == DTypeKind::Signed;
  const std::uint64_t max = UINT64_MAX >> (64 - get_bit_width(dtype) + (is_signed ? 1 : 0));
  return {get_bit_width(dtype), max, is_signed ? static_cast<std::int64_t>(~max) : 0, dtype};
}

void throw_float64_error(std::string_view location) {
  throw_error<TypeError>(
      "{}: float64 is not supported by this device or export target; pass dtype=tr.float32",
      location);
}

}  // namespace treadle
