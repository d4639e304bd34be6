// Host conversions to and from float16 and bfloat16. Rounding is to nearest, ties to even.
#pragma once

#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

// `dtype` is float16 or bfloat16.
std::uint16_t encode_half(double value, DType dtype);
float decode_half(std::uint16_t bits, DType dtype);

// Rounds `value` to the nearest value of `dtype`, which may be any floating-point dtype.
double round_scalar_to_dtype(double value, DType dtype);

}  // namespace treadle
