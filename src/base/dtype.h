// The dtype table, from which every other list of dtypes and every promotion rule derives.
#pragma once

#include <array>

#include "treadle/dtype.h"

namespace treadle {

enum class DTypeKind : std::uint8_t { Bool, Signed, Unsigned, Float };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int bit_count;
  int exponent_bit_count = 0;
};

inline constexpr auto dtype_table = std::to_array<DTypeInfo>({
    {bool_, "bool", DTypeKind::Bool, 8},
    {int8, "int8", DTypeKind::Signed, 8},
    {int16, "int16", DTypeKind::Signed, 16},
    {int32, "int32", DTypeKind::Signed, 32},
    {int64, "int64", DTypeKind::Signed, 64},
    {uint8, "uint8", DTypeKind::Unsigned, 8},
    {uint16, "uint16", DTypeKind::Unsigned, 16},
    {uint32, "uint32", DTypeKind::Unsigned, 32},
    {uint64, "uint64", DTypeKind::Unsigned, 64},
    {float16, "float16", DTypeKind::Float, 16, 5},
    {bfloat16, "bfloat16", DTypeKind::Float, 16, 8},
    {float32, "float32", DTypeKind::Float, 32, 8},
    {float64, "float64", DTypeKind::Float, 64, 11},
});

constexpr const DTypeInfo& get_dtype_info(DType dtype) {
  return dtype_table[static_cast<std::size_t>(dtype)];
}
constexpr DTypeKind get_dtype_kind(DType dtype) { return get_dtype_info(dtype).kind; }
constexpr int get_bit_width(DType dtype) { return get_dtype_info(dtype).bit_count; }

// The promotion order of kinds: bool < integer < floating-point.
constexpr int get_kind_order(DType dtype) {
  const DTypeKind kind = get_dtype_kind(dtype);
  return kind == DTypeKind::Float ? 2 : (kind == DTypeKind::Bool ? 0 : 1);
}

// `result_type`, with the name `op` in the error message.
DType promote_dtype_pair(std::string_view op, DType a, DType b);

// Throws TypeError. `location` is the device or kernel that does not support float64.
[[noreturn]] void throw_float64_error(std::string_view location);

}  // namespace treadle
