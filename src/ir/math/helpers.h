// Primitives for math.h, over F32 and F64: bit manipulation, double-word arithmetic and range
// reduction. Shader compilers reassociate float arithmetic, so steps whose rounding matters go
// through `opaque`.
#pragma once

#include <initializer_list>
#include <ranges>
#include <span>
#include <string>

#include "ir/math/float64_constants.h"
#include "treadle/lang/control.h"
#include "treadle/lang/math.h"

namespace treadle::lang {

template <class T>
concept Float = is_float_value<T>;

// The constant for the precision of `T`.
template <Float T>
constexpr T::HostType by_precision(float for_f32, double for_f64) {
  return static_cast<T::HostType>(Float64<T> ? for_f64 : for_f32);
}

// `function`, with the type as a suffix of the name.
template <class Body, Float T, class... Arguments>
T call_function(std::string_view name, const Body& body, T first, const Arguments&... arguments) {
  return function(std::string(name) + (Float64<T> ? "_f64" : "_f32"), body, first, arguments...);
}

inline constexpr uint32_t sign_bit = 0x80000000;
template <Float T>
inline constexpr uint64_t sign_mask = uint64_t{sign_bit} << (Float64<T> ? 32U : 0U);

// A subnormal float32 counts as zero, since most devices flush it. A subnormal float64 does not.
inline Bool is_zero(F32 x) { return magnitude_bits(x) < 0x00800000U; }
inline Bool is_zero(F64 x) { return magnitude_bits(x) == 0; }
inline Bool is_positive_finite(F32 x) { return bitcast<U32>(x) - 0x00800000U < 0x7f000000U; }
inline Bool is_positive_finite(F64 x) { return !signbit(x) && isfinite(x) && !is_zero(x); }
template <Float T>
Bool is_finite_nonzero(T x) {
  return is_positive_finite(bitcast<T>(magnitude_bits(x)));
}
// |x| > bound, or x is NaN.
template <Float T>
Bool exceeds_magnitude(T x, typename T::HostType bound) {
  return magnitude_bits(x) > bitcast<BitsOf<T>>(T(bound));
}

template <Float T>
T negate_if(const Bool& condition, T x) {
  return bitcast<T>(bitcast<BitsOf<T>>(x) ^ select(condition, BitsOf<T>(sign_mask<T>), 0));
}
// x, negated if the sign bit of `sign` is set.
template <Float T>
T multiply_by_sign(T x, T sign) {
  return bitcast<T>(bitcast<BitsOf<T>>(x) ^ (bitcast<BitsOf<T>>(sign) & sign_mask<T>));
}

// A finite nonzero x is get_mantissa(x) * 2^get_exponent(x), with |get_mantissa(x)| in [1, 2).
inline I32 get_exponent(F32 x) { return bitcast<I32>(magnitude_bits(x) >> 23) - 127; }
inline F32 get_mantissa(F32 x) {
  return bitcast<F32>((bitcast<U32>(x) & 0x807fffffU) | 0x3f800000U);
}
I32 get_exponent(F64 x);
F64 get_mantissa(F64 x);
// The magnitude of the mantissa as an integer of 24 or 53 bits.
inline U32 get_significand(F32 x) { return (bitcast<U32>(x) & 0x7fffffU) | 0x800000U; }
inline U64 get_significand(F64 x) {
  constexpr uint64_t implicit_bit = uint64_t{1} << 52U;
  return (bitcast<U64>(get_mantissa(x)) & (implicit_bit - 1)) | implicit_bit;
}

template <Float T>
inline constexpr int max_exponent = Float64<T> ? 1023 : 127;

// 2^n, for n from 1 - max_exponent to max_exponent.
template <Float T>
T make_power_of_two(I32 n) {
  if constexpr (Float64<T>) {
    return join_words<F64>(0, bitcast<U32>((n + max_exponent<T>) << 20));
  } else {
    return bitcast<F32>((n + max_exponent<T>) << 23);
  }
}
// x * 2^n. For F32, n must be in [-252, 254].
template <Float T>
T scale_by_power_of_two(T x, I32 n) {
  if constexpr (Float64<T>) n = min(max(n, 2 - 2 * max_exponent<T>), 2 * max_exponent<T>);
  return opaque(x * make_power_of_two<T>(n >> 1)) * make_power_of_two<T>(n - (n >> 1));
}

// Horner's method. `coefficients` are in order of increasing degree.
template <Float T>
T evaluate_horner(T x, std::span<const typename T::HostType> coefficients) {
  T sum = coefficients.back();
  for (const auto coefficient : coefficients | std::views::reverse | std::views::drop(1))
    sum = native::fma(sum, x, coefficient);
  return sum;
}
inline F32 evaluate_polynomial(F32 x, std::initializer_list<float> f32_coefficients,
                               std::span<const double> /*f64_coefficients*/ = {}) {
  return evaluate_horner(x, f32_coefficients);
}
inline F64 evaluate_polynomial(F64 x, std::initializer_list<float> /*f32_coefficients*/,
                               std::span<const double> f64_coefficients) {
  return evaluate_horner(x, f64_coefficients);
}

// x * factor, rounded to the nearest integer. Its magnitude must be below 2^22 (F32) or 2^31 (F64).
template <Float T>
struct RoundedProduct {
  T as_float;
  I32 as_integer;
};
template <Float T>
RoundedProduct<T> round_product(T x, typename T::HostType factor) {
  // Adding this rounds away the fraction bits.
  const T rounding_bias = by_precision<T>(0x1.8p23F, 0x1.8p52);
  const T sum = opaque(native::fma(x, factor, rounding_bias));
  if constexpr (Float64<T>) {
    return {sum - rounding_bias, bitcast<I32>(get_low_word(sum))};
  } else {
    return {sum - rounding_bias, bitcast<I32>(sum) - bitcast<I32>(rounding_bias)};
  }
}

// A double-word number: the unevaluated sum `high + low`, with twice the precision of `T`.
template <Float T>
struct DoubleFloat {
  T high, low;
};

// Splits x into two terms whose pairwise products are exact.
DoubleFloat<F32> split_significand(F32 x);
DoubleFloat<F64> split_significand(F64 x);

// Error-free transformations (Fast2Sum, 2Sum, 2Product): exact unless they overflow or underflow.
template <Float T>
DoubleFloat<T> fast_two_sum(T larger, T smaller) {  // `larger` may also be zero
  const T sum = opaque(larger + smaller);
  return {sum, opaque(smaller - opaque(sum - larger))};
}

template <Float T>
DoubleFloat<T> two_sum(T a, T b) {
  const Bool is_ordered = magnitude_bits(a) >= magnitude_bits(b);
  return fast_two_sum(select_bits(is_ordered, a, b), select_bits(is_ordered, b, a));
}

template <Float T>
DoubleFloat<T> two_product(T a, T b) {
  const T product = opaque(a * b);
  if (target().has_fused_multiply_add) return {product, native::fma(a, b, -product)};
  const DoubleFloat<T> x = split_significand(a), y = split_significand(b);
  T error = -product;
  for (const T partial_product : {x.high * y.high, x.high * y.low, x.low * y.high, x.low * y.low})
    error = opaque(error + opaque(partial_product));
  return {product, error};
}

template <Float T>
DoubleFloat<T> operator*(const DoubleFloat<T>& a, const DoubleFloat<T>& b) {
  const auto [high, low] = two_product(a.high, b.high);
  return {high, opaque(native::fma(a.high, b.low, native::fma(a.low, b.high, low)))};
}

// a - b * c, with the product left unrounded, so that it is exact when the two nearly cancel.
template <Float T>
T compute_residual(T a, T b, T c) {
  if (target().has_fused_multiply_add) return opaque(native::fma(-b, c, a));
  const DoubleFloat<T> product = two_product(b, c);
  return opaque(opaque(a - product.high) - product.low);
}

// a / b, faster than `divide`, for a finite result. A float32 divisor above 2^126 may give zero.
F32 divide_fast(F32 a, F32 b);
inline F64 divide_fast(F64 a, F64 b) { return divide(a, b); }

// The exponential's parts, defined in exponential.cpp for F32 and F64.

// x = n ln 2 + reduced, with |reduced| <= ln 2 / 2. Requires |x| < 170 (F32) or 1400 (F64).
template <Float T>
struct ExpRangeReduction {
  I32 n;
  T reduced;
};
template <Float T>
ExpRangeReduction<T> reduce_exp_argument(T x);
// e^r, for the `reduced` argument from `reduce_exp_argument`.
template <Float T>
T exp_reduced(T r);
// e^x - 1, for |x| up to 80.
template <Float T>
T expm1_unchecked(T x);
// e^x with an error of little more than one rounding. `x` must not be NaN.
template <Float T>
T exp_double_float(const DoubleFloat<T>& x);

// Beyond this magnitude, e^x is zero or infinite, and so is e^x / 2.
template <Float T>
inline constexpr auto max_exp_argument = by_precision<T>(100, 800);
// The high part has few bits, so its product with an exponent is exact.
template <Float T>
inline constexpr auto ln2_high = by_precision<T>(0x1.62e4p-1F, f64::ln2[0]);
template <Float T>
inline constexpr auto ln2_low = by_precision<T>(1.4286068e-06F, f64::ln2[1]);

// ln x to about 32 (F32) or 64 (F64) bits, for a positive finite x. Defined in logarithm.cpp.
template <Float T>
DoubleFloat<T> log_double_float(T x);

}  // namespace treadle::lang
