// Logarithms.
#include <numbers>

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// A positive finite x is 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <Float T>
struct LogRangeReduction {
  T n, f;
};
LogRangeReduction<F32> reduce_log_argument(F32 x) {
  const I32 n = (bitcast<I32>(x) - bitcast<I32>(F32(std::numbers::sqrt2 / 2))) >> 23;
  return {convert<F32>(n), opaque(bitcast<F32>(bitcast<I32>(x) - (n << 23)) - 1)};
}
LogRangeReduction<F64> reduce_log_argument(F64 x) {
  const F64 mantissa = get_mantissa(x);
  const Bool is_large = exceeds_magnitude(mantissa, std::numbers::sqrt2);
  return {convert<F64>(get_exponent(x) + convert<I32>(is_large)),
          opaque(select_bits(is_large, 0.5 * mantissa, mantissa) - 1)};
}

// Any logarithm of an x that is zero, negative, infinite or NaN.
template <Float T>
T get_special_logarithm(T x) {
  return select_bits(is_zero(x), -infinity, select_bits(signbit(x), not_a_number, x));
}

// A logarithm of x, computed as `combine(n, ln(1 + f))` from its LogRangeReduction.
template <class Combine>
F32 emit_logarithm(std::string_view name, F32 x, const Combine& combine) {
  const auto body = [&](F32 a) {
    const auto [n, f] = reduce_log_argument(a);
    // (ln(1 + f) - f) / f^2, for f in [-0.293, 0.415].
    const F32 polynomial =
        evaluate_polynomial(f, {-0.49999988F, 0.33333325F, -0.25001603F, 0.20002007F, -0.16608667F,
                                0.14180936F, -0.13245289F, 0.12910962F, -0.07624563F});
    const F32 special = get_special_logarithm(a);
    return select_bits(is_positive_finite(a), combine(n, native::fma(f * f, polynomial, f)),
                       special);
  };
  return call_function(name, body, x);
}

// ln x times the sum of the two terms of `factor`.
F64 emit_scaled_logarithm(std::string_view name, F64 x, const std::array<double, 2>& factor) {
  const auto body = [&](F64 a) {
    const auto [high, low] = log_double_float(a) * DoubleFloat<F64>{factor[0], factor[1]};
    return select_bits(is_positive_finite(a), high + low, get_special_logarithm(a));
  };
  return call_function(name, body, x);
}

template <Float T>
T emit_log1p(T x) {
  const auto body = [](T a) {
    // Corrects for the sum's rounding error to first order: ln(h + l) = ln h + l / h. For `a` > 1
    // the operands violate `fast_two_sum`'s ordering, but the error is then negligible.
    const DoubleFloat<T> sum = fast_two_sum(T(1), opaque(a));
    const T corrected = copysign(opaque(log(sum.high)) + divide_fast(sum.low, sum.high), a);
    return select_bits(is_positive_finite(sum.high), corrected, log(sum.high));
  };
  return call_function("log1p", body, x);
}

}  // namespace

// With s = f / (2 + f), ln(1 + f) is 2 atanh s.
template <Float T>
DoubleFloat<T> log_double_float(T x) {
  const auto [n, f] = reduce_log_argument(x);
  const DoubleFloat<T> divisor = fast_two_sum(T(2), f);
  const T estimate = opaque(divide_fast(f, divisor.high));
  const T residual =
      native::fma(-estimate, divisor.low, compute_residual(f, estimate, divisor.high));
  const DoubleFloat<T> s{estimate, residual / divisor.high};
  const DoubleFloat<T> square = s * s;
  // (2 atanh s - 2 s - 2 s^3 / 3) / s^5 in s^2, for |s| <= 0.172.
  const T series = evaluate_polynomial(square.high, {0.40000153F, 0.28547078F, 0.23420148F},
                                       f64::log_coefficients);
  constexpr auto two_thirds_high = by_precision<T>(0.6666667F, f64::two_thirds[0]);
  constexpr auto two_thirds_excess = by_precision<T>(1.9868216e-08F, -f64::two_thirds[1]);
  const DoubleFloat<T> cubic =
      square * s *
      fast_two_sum(T(two_thirds_high), opaque(square.high * series - two_thirds_excess));
  const DoubleFloat<T> fraction = fast_two_sum(2 * s.high, cubic.high);
  const DoubleFloat<T> sum = fast_two_sum(n * ln2_high<T>, fraction.high);
  return fast_two_sum(sum.high,
                      opaque(sum.low + fraction.low + cubic.low + 2 * s.low + n * ln2_low<T>));
}
template DoubleFloat<F32> log_double_float(F32);
template DoubleFloat<F64> log_double_float(F64);

F32 log(F32 x) {
  return emit_logarithm("log", x, [](F32 n, F32 log_mantissa) {
    return native::fma(n, std::numbers::ln2, log_mantissa);
  });
}

F32 log2(F32 x) {
  return emit_logarithm("log2", x, [](F32 n, F32 log_mantissa) {
    return native::fma(log_mantissa, std::numbers::log2e, n);
  });
}

F32 log10(F32 x) {
  // The high part has few bits, so its product with an exponent is exact.
  constexpr float log10_2_high = 0x1.344p-2F, log10_2_low = 4.605039e-06F;
  return emit_logarithm("log10", x, [&](F32 n, F32 log_mantissa) {
    return native::fma(n, log10_2_high,
                       opaque(native::fma(log_mantissa, std::numbers::log10e, n * log10_2_low)));
  });
}

F64 log(F64 x) {
  const auto body = [](F64 a) {
    return select_bits(is_positive_finite(a), log_double_float(a).high, get_special_logarithm(a));
  };
  return call_function("log", body, x);
}
F64 log2(F64 x) { return emit_scaled_logarithm("log2", x, f64::log2e); }
F64 log10(F64 x) { return emit_scaled_logarithm("log10", x, f64::log10e); }

F32 log1p(F32 x) { return emit_log1p(x); }
F64 log1p(F64 x) { return emit_log1p(x); }

}  // namespace treadle::lang
