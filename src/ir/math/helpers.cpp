#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// The left shift that normalizes a subnormal x; zero for a normal x.
U32 get_normalization_shift(F64 x) { return max(count_leading_zeros(magnitude_bits(x)), 11) - 11; }

// x's mantissa if it is normal. Otherwise x itself, with a subnormal flushed to zero.
F32 get_mantissa_or_special(F32 x) {
  return select_bits(is_finite_nonzero(x), get_mantissa(x),
                     select_bits(is_zero(x), copysign(F32(0), x), x));
}

// Divides the mantissas, because `two_product` without fma underflows for small operands.
F32 divide_without_fma(F32 a, F32 b) {
  const F32 x = get_mantissa_or_special(a), y = get_mantissa_or_special(b);
  const F32 reciprocal = opaque(1 / y);
  const F32 estimate = opaque(opaque(x) * reciprocal);
  const F32 refined = opaque(estimate + opaque(compute_residual(x, estimate, y) * reciprocal));
  const I32 exponent = max(get_exponent(a) - get_exponent(b), -252);
  return select_bits(is_finite_nonzero(a) && is_finite_nonzero(b),
                     scale_by_power_of_two(refined, exponent), estimate);
}

}  // namespace

I32 get_exponent(F64 x) {
  const U32 biased_exponent = max(get_high_word(x) >> 20 & 0x7ffU, 1);
  return bitcast<I32>(biased_exponent - get_normalization_shift(x)) - max_exponent<F64>;
}

F64 get_mantissa(F64 x) {
  const U64 fraction = bitcast<U64>(x) << get_normalization_shift(x) & 0xfffffffffffffU;
  return copysign(bitcast<F64>(fraction | bitcast<U64>(F64(1))), x);
}

// Each term has 12 significant bits.
DoubleFloat<F32> split_significand(F32 x) {
  const F32 high = bitcast<F32>(bitcast<U32>(x) & 0xfffff000U);
  return {high, opaque(opaque(x) - high)};
}

// Rounding `high` to nearest leaves each term with 26 significant bits.
DoubleFloat<F64> split_significand(F64 x) {
  constexpr uint64_t unit = 1U << 27U;
  const F64 high = bitcast<F64>((bitcast<U64>(x) + unit / 2) & ~(unit - 1));
  return {high, opaque(opaque(x) - high)};
}

F32 divide_fast(F32 a, F32 b) {
  if (target().is_software) return opaque(a) / opaque(b);
  if (!target().has_fused_multiply_add) return function("divide_f32", divide_without_fma, a, b);
  // One Newton step corrects the error of the device's approximate reciprocal.
  const F32 reciprocal = opaque(1 / b);
  const F32 estimate = a * reciprocal;
  return native::fma(native::fma(-estimate, b, a), reciprocal, estimate);
}

}  // namespace treadle::lang
