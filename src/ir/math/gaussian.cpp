// The error function and the normal distribution.
#include <numbers>

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

template <Float T>
T emit_erf(T x) {
  const auto body = [](T a) {
    // erf(a) / a in a^2, for |a| <= 1.
    const T polynomial = evaluate_polynomial(a * a,
                                             {1.1283792F, -0.37612626F, 0.11283579F, -0.026853347F,
                                              0.005187162F, -0.0007997853F, 7.806903e-05F},
                                             f64::erf_coefficients);
    const T large = 1 - 2 * normal_cdf(abs(a) * -std::numbers::sqrt2);
    return copysign(select_bits(exceeds_magnitude(a, 1), large, a * polynomial), a);
  };
  return call_function("erf", body, x);
}

}  // namespace

F32 normal_cdf(F32 x) {
  const auto body = [](F32 a) {
    // The tail beyond t is e^(-t^2 / 2) / (t sqrt(2 pi) + 2 + q p(q)), with q = t / (t + 3) and p
    // fitted for t in [0, 13].
    constexpr float max_normal_argument =
        12.949952F;  // above this, the tail probability is subnormal
    const F32 t = abs(a);
    const F32 q = t / (t + 3);
    const F32 p =
        evaluate_polynomial(q, {-2.7325842F, -0.27298358F, 0.88165754F, 0.82188433F, -0.60155064F,
                                1.3356292F, -4.162989F, 3.945618F, -1.2154051F});
    const F32 divisor = native::fma(t, 2.5066283F, opaque(native::fma(q, p, 2)));
    // The exponential would amplify the square's rounding error by a factor of up to 100.
    const DoubleFloat<F32> square = two_product(t, t);
    const auto [n, r] = reduce_exp_argument(-0.5F * square.high);
    const F32 exponential = exp_reduced(native::fma(square.low, -0.5F, opaque(r)));
    const F32 tail = select_bits(exceeds_magnitude(a, max_normal_argument), 0,
                                 divide_fast(exponential, divisor) * make_power_of_two<F32>(n));
    return select_bits(isnan(a), a, select_bits(signbit(a), tail, 1 - tail));
  };
  return call_function("normal_cdf", body, x);
}

F64 normal_cdf(F64 x) {
  const auto body = [](F64 a) {
    // As for F32, with q = t / (t + 4). The rounding errors of the square and of the divisor enter
    // the low word of the exponent.
    const F64 t = opaque(abs(a));
    const F64 q = opaque(divide(t, t + 4));
    const F64 p = evaluate_horner(opaque(2 * q - 1), f64::normal_tail_coefficients);
    const DoubleFloat<F64> linear_term = two_product(t, F64(f64::sqrt_two_pi[0]));
    const DoubleFloat<F64> divisor = two_sum(linear_term.high, opaque(native::fma(q, p, 2)));
    const F64 divisor_error = divisor.low + native::fma(t, f64::sqrt_two_pi[1], linear_term.low);
    const DoubleFloat<F64> square = two_product(t, t);
    const F64 exponential = exp_double_float<F64>(
        {-0.5 * square.high, opaque(-0.5 * square.low - divisor_error / divisor.high)});
    const F64 tail = select_bits(exceeds_magnitude(a, 39), 0, divide(exponential, divisor.high));
    return select_bits(isnan(a), a, select_bits(signbit(a), tail, 1 - tail));
  };
  return call_function("normal_cdf", body, x);
}

F32 erf(F32 x) { return emit_erf(x); }
F64 erf(F64 x) { return emit_erf(x); }

}  // namespace treadle::lang
