// The hyperbolic functions and their inverses.
#include <numbers>

#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// e^|x| / 2, which is finite for |x| slightly above the overflow threshold of e^|x|.
template <Float T>
T half_exp(T x) {
  const auto [n, r] = reduce_exp_argument(abs(x));
  return select_bits(exceeds_magnitude(x, max_exp_argument<T>),
                     abs(x) * by_precision<T>(0x1p127F, 0x1p1023),
                     scale_by_power_of_two(exp_reduced(r), n - 1));
}

// ln(1 + excess), where 1 + excess is x + sqrt(x^2 +- 1). For a large x, whose square could
// overflow, that is 2 x.
template <Float T>
T log1p_hyperbolic(T x, T excess) {
  const Bool is_large = exceeds_magnitude(x, by_precision<T>(0x1p13F, 0x1p28));
  return log1p(select_bits(is_large, x - 1, excess)) + select(is_large, T(std::numbers::ln2), 0);
}

template <Float T>
T emit_sinh(T x) {
  const auto body = [](T a) {
    const T e = opaque(expm1_unchecked(abs(a)));
    const T small_result = select_bits(exceeds_magnitude(a, by_precision<T>(0x1p-12F, 0x1p-27)),
                                       0.5F * (e + divide_fast(e, e + 1)), a);
    return copysign(
        select_bits(exceeds_magnitude(a, by_precision<T>(10, 20)), half_exp(a), small_result), a);
  };
  return call_function("sinh", body, x);
}

template <Float T>
T emit_cosh(T x) {
  const auto body = [](T a) {
    const T half = half_exp(a);
    return half + divide(0.25F, half);
  };
  return call_function("cosh", body, x);
}

template <Float T>
T emit_tanh(T x) {
  const auto body = [](T a) {
    const T e = opaque(expm1_unchecked(2 * min(abs(a), by_precision<T>(10, 20))));
    return select_bits(isnan(a), a, copysign(divide_fast(e, e + 2), a));
  };
  return call_function("tanh", body, x);
}

template <Float T>
T emit_asinh(T x) {
  const auto body = [](T a) {
    const T excess = abs(a) + divide_fast(a * a, 1 + sqrt(native::fma(a, a, 1)));
    return copysign(log1p_hyperbolic(abs(a), excess), a);
  };
  return call_function("asinh", body, x);
}

template <Float T>
T emit_acosh(T x) {
  const auto body = [](T a) {
    const T t = opaque(opaque(a) - 1);
    return select_bits(signbit(t), not_a_number,
                       log1p_hyperbolic(a, t + sqrt(native::fma(t, t, 2 * t))));
  };
  return call_function("acosh", body, x);
}

template <Float T>
T emit_atanh(T x) {
  const auto body = [](T a) {
    const T magnitude = opaque(abs(a));
    return copysign(0.5F * log1p(divide(2 * magnitude, 1 - magnitude)), a);
  };
  return call_function("atanh", body, x);
}

}  // namespace

F32 sinh(F32 x) { return emit_sinh(x); }
F64 sinh(F64 x) { return emit_sinh(x); }

F32 cosh(F32 x) { return emit_cosh(x); }
F64 cosh(F64 x) { return emit_cosh(x); }

F32 tanh(F32 x) { return emit_tanh(x); }
F64 tanh(F64 x) { return emit_tanh(x); }

F32 asinh(F32 x) { return emit_asinh(x); }
F64 asinh(F64 x) { return emit_asinh(x); }

F32 acosh(F32 x) { return emit_acosh(x); }
F64 acosh(F64 x) { return emit_acosh(x); }

F32 atanh(F32 x) { return emit_atanh(x); }
F64 atanh(F64 x) { return emit_atanh(x); }

}  // namespace treadle::lang
