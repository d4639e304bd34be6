// Sort keys, minimum and maximum, multiplication, division and square roots.
#include "treadle/lang/math.h"

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

F32 add_low_words(F32 a, F32 b) { return opaque(a + b); }
// Rounds to odd, so that adding the result to the high word rounds as a single operation would.
F64 add_low_words(F64 a, F64 b) {
  const auto [sum, error] = two_sum(a, b);
  const U64 truncated = bitcast<U64>(sum) - convert<U64>(signbit(sum) ^ signbit(error));
  return select_bits(is_zero(error), sum, bitcast<F64>(truncated | 1));
}

template <Float T>
T emit_fma(T a, T b, T c) {
  if (target().has_fused_multiply_add) return native::fma(a, b, c);
  const auto body = [](T x, T y, T z) {
    // Computes in units of 2^product_exponent, so that nothing overflows or underflows.
    constexpr int max_shift =
        Float64<T> ? 200 : 100;  // beyond this, only the sign of the smaller term matters
    const I32 product_exponent = get_exponent(x) + get_exponent(y);
    const I32 exponent_difference = get_exponent(z) - product_exponent;
    const T addend = get_mantissa(z) *
                     make_power_of_two<T>(min(max(exponent_difference, -max_shift), max_shift));
    const DoubleFloat<T> product = two_product(get_mantissa(x), get_mantissa(y));
    const DoubleFloat<T> sum = two_sum(product.high, select_bits(is_zero(z), 0, addend));
    const T fused = scale_by_power_of_two(opaque(sum.high + add_low_words(sum.low, product.low)),
                                          product_exponent);
    const Bool z_dominates = !isfinite(z) || (exponent_difference > max_shift && !is_zero(z));
    return select_bits(is_finite_nonzero(x) && is_finite_nonzero(y),
                       select_bits(z_dominates, z, fused),
                       opaque(opaque(x) * opaque(y)) + opaque(z));
  };
  return call_function("fma", body, a, b, c);
}

template <Float T>
T emit_hypot(T a, T b) {
  const auto body = [](T x, T y) {
    // Scales the larger operand to about 1, so that its square neither overflows nor underflows.
    const T larger = bitcast<T>(max(magnitude_bits(x), magnitude_bits(y)));
    const I32 scale_exponent =
        min(max(get_exponent(larger), 1 - max_exponent<T>), max_exponent<T> - 1);
    const T u = opaque(x * make_power_of_two<T>(-scale_exponent)),
            v = opaque(y * make_power_of_two<T>(-scale_exponent));
    const T length = sqrt(native::fma(u, u, v * v)) * make_power_of_two<T>(scale_exponent);
    return select_bits(isinf(x) || isinf(y), infinity, length);
  };
  return call_function("hypot", body, a, b);
}

// Reduces `a` to [1, 4), because `two_product` without fma underflows for small operands.
F32 sqrt_without_fma(F32 a) {
  const I32 exponent = get_exponent(a);
  const F32 reduced = opaque(get_mantissa(a) * make_power_of_two<F32>(exponent & 1));
  const F32 reciprocal_root = opaque(native::rsqrt(select_bits(is_positive_finite(a), reduced, a)));
  const F32 estimate = opaque(reduced * reciprocal_root);
  const F32 correction = compute_residual(reduced, estimate, estimate) * (0.5F * reciprocal_root);
  const F32 refined = opaque(estimate + opaque(correction));
  return select_bits(is_positive_finite(a), refined * make_power_of_two<F32>(exponent >> 1),
                     1 / reciprocal_root);
}

}  // namespace

U32 order_key(Value x) {
  if (x.get_type() == Type::I32) return bitcast<U32>(x) ^ sign_bit;
  if (x.get_type() != Type::F32) return convert<U32>(x);
  const U32 magnitude = magnitude_bits(F32(x));
  return select(isnan(F32(x)), UINT32_MAX,
                select(signbit(F32(x)), sign_bit - magnitude, sign_bit + magnitude));
}

F32 maximum(F32 a, F32 b) { return select_bits(isnan(a) || isnan(b), not_a_number, max(a, b)); }
F32 minimum(F32 a, F32 b) { return select_bits(isnan(a) || isnan(b), not_a_number, min(a, b)); }

U32 multiply_high(U32 a, U32 b) {
  const U32 middle_sum = (a >> 16) * (b & 0xffff) + ((a & 0xffff) * (b & 0xffff) >> 16);
  const U32 carry_sum = (a & 0xffff) * (b >> 16) + (middle_sum & 0xffff);
  return (a >> 16) * (b >> 16) + (middle_sum >> 16) + (carry_sum >> 16);
}

F32 divide(F32 a, F32 b) {
  // On these targets, `divide_fast` is accurate over the whole range.
  if (target().is_software || !target().has_fused_multiply_add) return divide_fast(a, b);
  const auto body = [](F32 x, F32 y) {
    // Rescales, because the reciprocal of a huge divisor or the residual of a tiny dividend would
    // flush to zero.
    const F32 factor =
        select(abs(y) > 0x1p125F, 0.125F, select(abs(x) < 0x1p-90F, F32(0x1p32F), 1));
    const F32 numerator = x * factor, denominator = y * factor;
    // The Newton step is wrong for zeros and infinities, which need no refinement.
    const F32 refined = divide_fast(numerator, denominator);
    return select_bits(is_finite_nonzero(refined), refined, numerator * opaque(1 / denominator));
  };
  return function("divide_f32", body, a, b);
}

F32 fma(F32 a, F32 b, F32 c) { return emit_fma(a, b, c); }
F64 fma(F64 a, F64 b, F64 c) { return emit_fma(a, b, c); }

F32 sqrt(F32 x) {
  if (target().is_software) return opaque(native::sqrt(opaque(x)));
  if (!target().has_fused_multiply_add) return function("sqrt_f32", sqrt_without_fma, x);
  const auto body = [](F32 a) {
    const F32 reciprocal_root = opaque(native::rsqrt(a));
    const F32 estimate = a * reciprocal_root;
    // One Newton step. The residual is prescaled by `scale_factor` so that it does not underflow.
    const F32 scale_factor = bitcast<F32>(bitcast<U32>(reciprocal_root) & 0x7f800000U);
    const F32 residual = native::fma(-estimate, estimate * scale_factor, a * scale_factor);
    const F32 refined = native::fma(residual, 0.5F * get_mantissa(reciprocal_root), estimate);
    return select_bits(is_positive_finite(refined), refined, 1 / reciprocal_root);
  };
  return function("sqrt_f32", body, x);
}

F32 rsqrt(F32 x) {
  if (target().is_software) return divide_fast(1, sqrt(x));
  const auto body = [](F32 a) {
    const F32 estimate = opaque(native::rsqrt(a));
    const F32 refined =
        native::fma(native::fma(-a * estimate, estimate, 1), 0.5F * estimate, estimate);
    return select_bits(is_positive_finite(a), refined, estimate);
  };
  return function("rsqrt_f32", body, x);
}

F32 hypot(F32 a, F32 b) { return emit_hypot(a, b); }
F64 hypot(F64 a, F64 b) { return emit_hypot(a, b); }

}  // namespace treadle::lang
