// Exponentials and powers.
#include <numbers>

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2.
template <Float T>
T evaluate_exp_polynomial(T r) {
  return evaluate_polynomial(r,
                             {0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F, 0.0013870646F},
                             f64::exp_coefficients);
}

template <Float T>
T emit_expm1(T x) {
  const auto body = [](T a) {
    return select_bits(exceeds_magnitude(a, by_precision<T>(20, 40)), exp(a) - 1,
                       copysign(expm1_unchecked(a), a));
  };
  return call_function("expm1", body, x);
}

template <Float T>
T emit_logaddexp(T a, T b) {
  const auto body = [](T x, T y) {
    const DoubleFloat<T> difference = two_sum(x, opaque(-y));
    const T ratio = exp(-abs(difference.high));
    const T corrected =
        native::fma(ratio, -multiply_by_sign(difference.low, difference.high), ratio);
    // The difference of equal infinities is NaN; the result is then the larger operand.
    return maximum(x, y) + select_bits(isfinite(difference.high), log1p(corrected), 0);
  };
  return call_function("logaddexp", body, a, b);
}

template <Float T>
T emit_sigmoid(T x) {
  const auto body = [](T a) {
    const T exp_negative = exp(-abs(a));
    return divide_fast(select_bits(signbit(a), exp_negative, 1), 1 + exp_negative);
  };
  return call_function("sigmoid", body, x);
}

// Computes e^(y ln x) in double-word arithmetic, so that a representable power is exact.
template <Float T>
T emit_pow(T a, T b) {
  const auto body = [](T x, T y) {
    const auto is_one = [](T z) { return bitcast<BitsOf<T>>(z) == bitcast<BitsOf<T>>(T(1)); };
    const T base = bitcast<T>(magnitude_bits(x));
    const T limit = select_bits(is_zero(x) ^ signbit(y), T(0), infinity);
    const T general =
        select_bits(is_finite_nonzero(x),
                    exp_double_float(log_double_float(base) * DoubleFloat<T>{y, 0}), limit);
    const T magnitude = select_bits(is_one(base), 1, general);

    const auto is_integral = [](T z) { return magnitude_bits(trunc(z)) == magnitude_bits(z); };
    const Bool is_odd = is_integral(y) && !is_integral(0.5F * y);
    const Bool is_complex = signbit(x) && is_finite_nonzero(x) && !is_integral(y);
    const T power = select_bits(isnan(x) || isnan(y) || is_complex, not_a_number,
                                negate_if(signbit(x) && is_odd, magnitude));
    return select_bits(is_zero(y) || is_one(x), 1, power);
  };
  return call_function("pow", body, a, b);
}

// Exponentiation by squaring.
template <class Unsigned>
Unsigned pow_unsigned(Unsigned x, Unsigned y) {
  Var<Unsigned> power(1), square(x), bits(y);
  repeat_until([&] {
    power = *power * select((*bits & 1) != 0, *square, 1);
    square = *square * *square;
    bits = *bits >> 1;
    return *bits == 0;
  });
  return *power;
}

template <class Signed>
Signed pow_signed(Signed a, Signed b) {
  using Unsigned = BitsOf<Signed>;
  // For 1 and -1, only the parity of the exponent matters.
  const auto power =
      bitcast<Signed>(pow(bitcast<Unsigned>(a), bitcast<Unsigned>(select(b < 0, b & 1, b))));
  return select(b < 0 && a != 1 && a != -1, 0, power);
}

}  // namespace

template <Float T>
ExpRangeReduction<T> reduce_exp_argument(T x) {
  const T argument = opaque(x);
  const RoundedProduct<T> n = round_product(argument, std::numbers::log2e_v<typename T::HostType>);
  return {n.as_integer, native::fma(n.as_float, -ln2_low<T>,
                                    opaque(native::fma(n.as_float, -ln2_high<T>, argument)))};
}
template ExpRangeReduction<F32> reduce_exp_argument(F32);
template ExpRangeReduction<F64> reduce_exp_argument(F64);

template <Float T>
T exp_reduced(T r) {
  return native::fma(native::fma(evaluate_exp_polynomial(r), r, 1), r, 1);
}
template F32 exp_reduced(F32);
template F64 exp_reduced(F64);

template <Float T>
T expm1_unchecked(T x) {
  const auto [n, r] = reduce_exp_argument(x);
  const T power = make_power_of_two<T>(n);
  return native::fma(power, opaque(native::fma(r * r, evaluate_exp_polynomial(r), r)),
                     opaque(power - 1));
}
template F32 expm1_unchecked(F32);
template F64 expm1_unchecked(F64);

template <Float T>
T exp_double_float(const DoubleFloat<T>& x) {
  const RoundedProduct<T> n = round_product(x.high, std::numbers::log2e_v<typename T::HostType>);
  const DoubleFloat<T> r = two_sum(opaque(native::fma(n.as_float, -ln2_high<T>, x.high)),
                                   opaque(native::fma(n.as_float, -ln2_low<T>, x.low)));
  const DoubleFloat<T> linear_term = fast_two_sum(T(1), r.high);
  const T correction = native::fma(r.high * r.high, evaluate_exp_polynomial(r.high),
                                   native::fma(r.low, linear_term.high, linear_term.low));
  return select_bits(
      exceeds_magnitude(x.high, max_exp_argument<T>), select_bits(signbit(x.high), T(0), infinity),
      scale_by_power_of_two(opaque(linear_term.high + opaque(correction)), n.as_integer));
}
template F64 exp_double_float(const DoubleFloat<F64>&);

F32 exp(F32 x) {
  const auto body = [](F32 a) {
    const auto [n, r] = reduce_exp_argument(a);
    const F32 normal = bitcast<F32>(bitcast<I32>(exp_reduced(r)) + (n << 23));
    // In this range the result is normal. Outside it the result is 0, infinity or NaN.
    constexpr float min_argument = -87.33654F, max_argument = 88.72283F;
    const F32 centered = opaque(a) - (max_argument + min_argument) / 2;
    const Bool is_negative = bitcast<I32>(centered) <= bitcast<I32>(F32(-infinity));  // and not NaN
    const F32 out_of_range_result = select_bits(is_negative, 0, centered * 0x1p127F);
    return select_bits(exceeds_magnitude(centered, (max_argument - min_argument) / 2),
                       out_of_range_result, normal);
  };
  return call_function("exp", body, x);
}

F64 exp(F64 x) {
  const auto body = [](F64 a) {
    return select_bits(isnan(a), a, exp_double_float<F64>({opaque(a), 0}));
  };
  return call_function("exp", body, x);
}

F32 expm1(F32 x) { return emit_expm1(x); }
F64 expm1(F64 x) { return emit_expm1(x); }
F32 logaddexp(F32 a, F32 b) { return emit_logaddexp(a, b); }
F64 logaddexp(F64 a, F64 b) { return emit_logaddexp(a, b); }
F32 sigmoid(F32 x) { return emit_sigmoid(x); }
F64 sigmoid(F64 x) { return emit_sigmoid(x); }
F32 pow(F32 a, F32 b) { return emit_pow(a, b); }
F64 pow(F64 a, F64 b) { return emit_pow(a, b); }

U32 pow(U32 a, U32 b) { return function("pow_u32", pow_unsigned<U32>, a, b); }
U64 pow(U64 a, U64 b) { return pow_unsigned(a, b); }
I32 pow(I32 a, I32 b) { return pow_signed(a, b); }
I64 pow(I64 a, I64 b) { return pow_signed(a, b); }

}  // namespace treadle::lang
