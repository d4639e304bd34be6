// Trigonometric functions and their inverses.
#include <array>
#include <numbers>

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// pi / 2 as a sum of three floats, for Cody-Waite range reduction.
template <Float T>
constexpr std::array half_pi{by_precision<T>(1.5707964F, f64::half_pi[0]),
                             by_precision<T>(-4.371139e-08F, f64::half_pi[1]),
                             by_precision<T>(-1.7151245e-15F, f64::half_pi[2])};

// |x| = quadrant * pi / 2 + reduced, modulo 2 pi, with |reduced| <= 0.8.
template <Float T>
struct TrigRangeReduction {
  U32 quadrant;
  T reduced;
};

// Payne-Hanek range reduction, for x >= 2^-7. Multiplies the significand by only the 96 bits of
// 2 / pi that contribute neither multiples of 2 pi nor less than 2^-62 of a quadrant.
TrigRangeReduction<F32> reduce_payne_hanek(F32 x) {
  constexpr std::array<uint32_t, 8> two_over_pi{0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                                0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  const U32 first_bit = bitcast<U32>(get_exponent(x) + 7);
  const auto get_table_word = [&](size_t i) {
    U32 selected = two_over_pi.at(i);
    for (size_t j = 1; j <= 4; ++j)
      selected = select(first_bit / 32 == j, U32(two_over_pi.at(i + j)), selected);
    return selected;
  };
  const auto get_aligned_word = [&](size_t i) {
    return (get_table_word(i) << first_bit % 32) |
           (get_table_word(i + 1) >> 1 >> (31 - first_bit % 32));
  };
  const U32 significand = get_significand(x);
  const U32 middle = significand * get_aligned_word(1);
  const U32 low = middle + multiply_high(significand, get_aligned_word(2));
  const U32 high = significand * get_aligned_word(0) +
                   multiply_high(significand, get_aligned_word(1)) + convert<U32>(low < middle);

  // The top two bits are the quadrant. The others are a signed fraction, converted in exact parts.
  const DoubleFloat<F32> upper =
      fast_two_sum(convert<F32>(bitcast<I32>(high << 2) >> 10) * 0x1p-22F,
                   convert<F32>((high & 0xff) << 16 | low >> 16) * 0x1p-46F);
  const DoubleFloat<F32> fraction{upper.high,
                                  native::fma(convert<F32>(low & 0xffff), 0x1p-62F, upper.low)};
  const DoubleFloat<F32> reduced = fraction * DoubleFloat<F32>{half_pi<F32>[0], half_pi<F32>[1]};
  return {(high + (1U << 29)) >> 30, reduced.high + reduced.low};
}

// The same for x >= 2^-10, with 192 bits of 2 / pi. The worst float64 argument is 2^-62 of a
// quadrant from a multiple of pi / 2, so the fraction is computed to 2^-126.
TrigRangeReduction<F64> reduce_payne_hanek(F64 x) {
  const U32 first_bit = bitcast<U32>(get_exponent(x) + 10);
  const auto get_table_word = [&](size_t i) {
    U64 selected = f64::two_over_pi.at(i);
    for (size_t j = 1; j + 3 < f64::two_over_pi.size(); ++j)
      selected = select(first_bit / 64 == j, U64(f64::two_over_pi.at(i + j)), selected);
    return selected;
  };
  const auto get_aligned_word = [&](size_t i) {
    return (get_table_word(i) << first_bit % 64) |
           (get_table_word(i + 1) >> 1 >> (63 - first_bit % 64));
  };
  const U64 significand = get_significand(x);
  const U64 middle = significand * get_aligned_word(1);
  const U64 low = middle + multiply_high(significand, get_aligned_word(2));
  const U64 high = significand * get_aligned_word(0) +
                   multiply_high(significand, get_aligned_word(1)) + convert<U64>(low < middle);

  const DoubleFloat<F64> upper =
      two_sum(convert<F64>(bitcast<I32>(get_high_word(high) << 2)) * 0x1p-32,
              convert<F64>(get_low_word(high)) * 0x1p-62);
  const DoubleFloat<F64> sum = two_sum(upper.high, convert<F64>(get_high_word(low)) * 0x1p-94);
  const DoubleFloat<F64> fraction{
      sum.high, opaque(upper.low + sum.low + convert<F64>(get_low_word(low)) * 0x1p-126)};
  const DoubleFloat<F64> reduced = fraction * DoubleFloat<F64>{half_pi<F64>[0], half_pi<F64>[1]};
  return {(get_high_word(high) + (1U << 29)) >> 30, reduced.high + reduced.low};
}

template <Float T>
TrigRangeReduction<T> reduce_trig_argument(T x) {
  const T magnitude = opaque(abs(x));
  const RoundedProduct<T> n =
      round_product(magnitude, 2 * std::numbers::inv_pi_v<typename T::HostType>);
  Var<U32> quadrant(bitcast<U32>(n.as_integer));
  T residual = magnitude;
  for (const T part : half_pi<T>) residual = compute_residual(residual, n.as_float, part);
  Var<T> reduced(residual);
  when(exceeds_magnitude(x, by_precision<T>(0x1p17F, 0x1p30)), [&] {
    const TrigRangeReduction<T> angle = reduce_payne_hanek(magnitude);
    quadrant = angle.quadrant;
    reduced = select_bits(isfinite(x), angle.reduced, not_a_number);
  });
  return {*quadrant, *reduced};
}

template <Float T>
T sin_reduced(const TrigRangeReduction<T>& angle) {
  const T r = angle.reduced, z = r * r;
  // (sin r - r) / r^3 and (cos r - 1) / r^2 in r^2, for |r| <= 0.8.
  const T odd =
      evaluate_polynomial(z, {-0.16666654F, 0.008332098F, -0.00019506023F}, f64::sin_coefficients);
  const T even = evaluate_polynomial(z, {-0.5F, 0.04166664F, -0.001388713F, 2.441208e-05F},
                                     f64::cos_coefficients);
  const T value =
      select_bits((angle.quadrant & 1) == 0, native::fma(r * z, odd, r), native::fma(z, even, 1));
  return negate_if((angle.quadrant & 2) != 0, value);
}

// count * pi / 2 - angle, for a count of 1 or 2.
template <Float T>
T subtract_from_half_pi_multiple(float count, T angle) {
  return opaque(count * half_pi<T>[0] - opaque(angle)) + count * half_pi<T>[1];
}

// asin |x| for |x| <= 1/2. Otherwise acos |x|, since no polynomial fits asin well near 1.
template <Float T>
T asin_reduced(T x) {
  const Bool is_large = exceeds_magnitude(x, 0.5F);
  const T z = select_bits(is_large, native::fma(opaque(abs(x)), -0.5F, 0.5F), x * x);
  const T s = select_bits(is_large, 2 * sqrt(z), abs(x));
  // (asin s - s) / s^3 in s^2, for |s| <= 1/2.
  const T p =
      evaluate_polynomial(z, {0.16666754F, 0.07495252F, 0.04547604F, 0.024152093F, 0.042211797F},
                          f64::asin_coefficients);
  return native::fma(s * z, p, s);
}

template <Float T>
T emit_sin(T x) {
  const auto body = [](T a) { return multiply_by_sign(sin_reduced(reduce_trig_argument(a)), a); };
  return call_function("sin", body, x);
}

template <Float T>
T emit_cos(T x) {
  const auto body = [](T a) {
    const auto [quadrant, reduced] = reduce_trig_argument(a);
    return sin_reduced<T>({quadrant + 1, reduced});
  };
  return call_function("cos", body, x);
}

template <Float T>
T emit_tan(T x) {
  const auto body = [](T a) {
    const auto [quadrant, r] = reduce_trig_argument(a);
    // (tan r - r) / r^3 in r^2, for |r| <= 0.8.
    const T p = evaluate_polynomial(r * r,
                                    {0.33333358F, 0.1333238F, 0.054091427F, 0.021121716F,
                                     0.011247034F, -0.00042668896F, 0.004628731F},
                                    f64::tan_coefficients);
    const T tangent = native::fma(r * r * r, p, r);
    return multiply_by_sign(select_bits((quadrant & 1) == 0, tangent, divide_fast(-1, tangent)), a);
  };
  return call_function("tan", body, x);
}

template <Float T>
T emit_asin(T x) {
  const auto body = [](T a) {
    const T arc = asin_reduced(a);
    return copysign(
        select_bits(exceeds_magnitude(a, 0.5F), subtract_from_half_pi_multiple(1, arc), arc), a);
  };
  return call_function("asin", body, x);
}

template <Float T>
T emit_acos(T x) {
  const auto body = [](T a) {
    const T arc = asin_reduced(a);
    return select_bits(exceeds_magnitude(a, 0.5F),
                       select_bits(signbit(a), subtract_from_half_pi_multiple(2, arc), arc),
                       subtract_from_half_pi_multiple(1, copysign(arc, a)));
  };
  return call_function("acos", body, x);
}

F32 divide_magnitudes(F32 smaller, F32 larger) { return divide(smaller, larger); }
// Subnormal operands are divided as integers, because a device that flushes them would give NaN.
F64 divide_magnitudes(F64 smaller, F64 larger) {
  const Bool is_subnormal = get_high_word(larger) < 0x00100000U;
  const auto rescale = [&](F64 x) {
    return select_bits(is_subnormal, convert<F64>(bitcast<U64>(x)), x);
  };
  return divide(rescale(smaller), rescale(larger));
}

template <Float T>
T emit_atan2(T y, T x) {
  const auto body = [](T ordinate, T abscissa) {
    const auto get_flushed_magnitude = [](T z) { return select(is_zero(z), 0, magnitude_bits(z)); };
    const T smaller =
        bitcast<T>(min(get_flushed_magnitude(ordinate), get_flushed_magnitude(abscissa)));
    const T larger =
        bitcast<T>(max(get_flushed_magnitude(ordinate), get_flushed_magnitude(abscissa)));
    const T q = select_bits(is_zero(larger), 0,
                            select_bits(isinf(smaller), 1, divide_magnitudes(smaller, larger)));
    // (atan q - q) / q^3 in q^2, for |q| <= 1.
    const T p =
        evaluate_polynomial(q * q,
                            {-0.33333302F, 0.1999863F, -0.14265151F, 0.109571025F, -0.08418121F,
                             0.058212325F, -0.03143414F, 0.011053138F, -0.0018247393F},
                            f64::atan_coefficients);
    const T arc = native::fma(q * q * q, p, q);
    const T angle =
        select_bits(get_flushed_magnitude(ordinate) > get_flushed_magnitude(abscissa),
                    subtract_from_half_pi_multiple(1, multiply_by_sign(arc, abscissa)),
                    select_bits(signbit(abscissa), subtract_from_half_pi_multiple(2, arc), arc));
    return select_bits(isnan(larger), not_a_number, copysign(angle, ordinate));
  };
  return call_function("atan2", body, y, x);
}

}  // namespace

F32 sin(F32 x) { return emit_sin(x); }
F64 sin(F64 x) { return emit_sin(x); }

F32 cos(F32 x) { return emit_cos(x); }
F64 cos(F64 x) { return emit_cos(x); }

F32 tan(F32 x) { return emit_tan(x); }
F64 tan(F64 x) { return emit_tan(x); }

F32 asin(F32 x) { return emit_asin(x); }
F64 asin(F64 x) { return emit_asin(x); }

F32 acos(F32 x) { return emit_acos(x); }
F64 acos(F64 x) { return emit_acos(x); }

F32 atan(F32 x) { return atan2(x, 1); }
F64 atan(F64 x) { return atan2(x, 1); }

F32 atan2(F32 y, F32 x) { return emit_atan2(y, x); }
F64 atan2(F64 y, F64 x) { return emit_atan2(y, x); }

}  // namespace treadle::lang
