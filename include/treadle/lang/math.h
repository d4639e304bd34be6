// Scalar math with IEEE and NumPy semantics on every device. Shader compilers assume finite floats,
// so special values are detected from their bit patterns. Subnormal numbers may flush to zero.
#pragma once

#include <limits>

#include "treadle/lang/value.h"

namespace treadle::lang {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

inline U32 magnitude_bits(F32 x) { return bitcast<U32>(x) & 0x7fffffffU; }
inline Bool isnan(F32 x) { return magnitude_bits(x) > 0x7f800000U; }
inline Bool isinf(F32 x) { return magnitude_bits(x) == 0x7f800000U; }
inline Bool isfinite(F32 x) { return magnitude_bits(x) < 0x7f800000U; }
inline Bool signbit(F32 x) { return bitcast<I32>(x) < 0; }
inline F32 copysign(F32 magnitude, F32 sign) {
  return bitcast<F32>(magnitude_bits(magnitude) | (bitcast<U32>(sign) & 0x80000000U));
}

// `select` on the bit patterns. Compilers rewrite a float `select(a < b, a, b)` to a native `min`.
inline F32 select_bits(const Bool& condition, F32 a, F32 b) {
  return bitcast<F32>(select(condition, bitcast<U32>(a), bitcast<U32>(b)));
}

// An unsigned sort key with the same order as `x`. -0 equals +0, and NaN is the largest.
U32 order_key(Value x);

// These propagate NaN.
F32 maximum(F32 a, F32 b);
F32 minimum(F32 a, F32 b);
template <class T>
  requires(!is_float_value<T>)
T maximum(T a, T b) {
  return max(a, b);
}
template <class T>
  requires(!is_float_value<T>)
T minimum(T a, T b) {
  return min(a, b);
}

// The high 32 bits of the 64-bit product.
U32 multiply_high(U32 a, U32 b);

F32 divide(F32 a, F32 b);
F32 fma(F32 a, F32 b, F32 c);
F32 sqrt(F32 x);
F32 rsqrt(F32 x);
F32 hypot(F32 a, F32 b);

// As in Python, the quotient rounds down and the remainder has the sign of the divisor. Integers
// wrap, and give zero for a divisor of zero.
F32 floor_divide(F32 a, F32 b);
I32 floor_divide(I32 a, I32 b);
U32 floor_divide(U32 a, U32 b);
F32 remainder(F32 a, F32 b);
I32 remainder(I32 a, I32 b);
U32 remainder(U32 a, U32 b);

// A negative power of an integer is truncated: zero, unless the base is 1 or -1.
F32 pow(F32 a, F32 b);
I32 pow(I32 a, I32 b);
U32 pow(U32 a, U32 b);

F32 exp(F32 x);
F32 expm1(F32 x);
F32 log(F32 x);
F32 log1p(F32 x);
F32 log2(F32 x);
F32 log10(F32 x);
F32 logaddexp(F32 a, F32 b);
F32 sigmoid(F32 x);

F32 sin(F32 x);
F32 cos(F32 x);
F32 tan(F32 x);
F32 asin(F32 x);
F32 acos(F32 x);
F32 atan(F32 x);
F32 atan2(F32 y, F32 x);

F32 sinh(F32 x);
F32 cosh(F32 x);
F32 tanh(F32 x);
F32 asinh(F32 x);
F32 acosh(F32 x);
F32 atanh(F32 x);

F32 erf(F32 x);
// The standard normal cumulative distribution function, with low relative error in the lower tail.
F32 normal_cdf(F32 x);

// The 64-bit overloads.

inline U64 magnitude_bits(F64 x) { return bitcast<U64>(x) & INT64_MAX; }
inline Bool isnan(F64 x) { return magnitude_bits(x) > 0x7ff0000000000000U; }
inline Bool isinf(F64 x) { return magnitude_bits(x) == 0x7ff0000000000000U; }
inline Bool isfinite(F64 x) { return (get_high_word(x) & 0x7ff00000U) != 0x7ff00000U; }
inline Bool signbit(F64 x) { return bitcast<I32>(get_high_word(x)) < 0; }
inline F64 copysign(F64 magnitude, F64 sign) {
  return join_words<F64>(get_low_word(magnitude), (get_high_word(magnitude) & 0x7fffffffU) |
                                                      (get_high_word(sign) & 0x80000000U));
}
template <class = void>  // so that a call with two literals is F32, not ambiguous
F64 select_bits(const Bool& condition, F64 a, F64 b) {
  return bitcast<F64>(select(condition, bitcast<U64>(a), bitcast<U64>(b)));
}
// `order_key` for I64, U64 and F64.
U64 order_key_64(Value x);

F64 maximum(F64 a, F64 b);
F64 minimum(F64 a, F64 b);
U64 multiply_high(U64 a, U64 b);
F64 divide(F64 a, F64 b);
F64 fma(F64 a, F64 b, F64 c);
F64 sqrt(F64 x);
F64 rsqrt(F64 x);
F64 hypot(F64 a, F64 b);
F64 floor_divide(F64 a, F64 b);
F64 remainder(F64 a, F64 b);
F64 pow(F64 a, F64 b);
F64 logaddexp(F64 a, F64 b);
F64 atan2(F64 y, F64 x);
F64 exp(F64 x);
F64 expm1(F64 x);
F64 log(F64 x);
F64 log1p(F64 x);
F64 log2(F64 x);
F64 log10(F64 x);
F64 sigmoid(F64 x);
F64 sin(F64 x);
F64 cos(F64 x);
F64 tan(F64 x);
F64 asin(F64 x);
F64 acos(F64 x);
F64 atan(F64 x);
F64 sinh(F64 x);
F64 cosh(F64 x);
F64 tanh(F64 x);
F64 asinh(F64 x);
F64 acosh(F64 x);
F64 atanh(F64 x);
F64 erf(F64 x);
F64 normal_cdf(F64 x);

I64 floor_divide(I64 a, I64 b);
U64 floor_divide(U64 a, U64 b);
I64 remainder(I64 a, I64 b);
U64 remainder(U64 a, U64 b);
I64 pow(I64 a, I64 b);
U64 pow(U64 a, U64 b);

}  // namespace treadle::lang
