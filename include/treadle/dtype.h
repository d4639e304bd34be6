// Element types and type promotion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace treadle {

enum class DType : std::uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64
};
using enum DType;

// Every dtype, in the order of the enumeration. float64 requires `Capabilities::has_float64`.
std::span<const DType> list_dtypes();

std::string_view name(DType dtype);
std::size_t itemsize(DType dtype);

bool is_floating(DType dtype);
bool is_integer(DType dtype);

// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating",
// "complex floating" or "numeric".
bool isdtype(DType dtype, std::string_view kind);

// The narrowest dtype that holds `a` and `b`, or the floating-point one of an integer and a float.
// Throws TypeError for uint64 with a signed integer.
DType result_type(DType a, DType b);

// Whether `to` is of the same kind as `from` and represents all of its values.
bool can_cast(DType from, DType to);

struct FloatInfo {
  int bits;
  double eps, max, min, smallest_normal;
  DType dtype;
};
FloatInfo finfo(DType dtype);

struct IntegerInfo {
  int bits;
  std::uint64_t max;
  std::int64_t min;
  DType dtype;
};
IntegerInfo iinfo(DType dtype);

}  // namespace treadle
