// Comparisons, predicates, and logical and bitwise operations. None is differentiable.
#include "ops/elementwise/elementwise.h"

namespace treadle {

using namespace ops;
using enum DTypeConstraint;

namespace {

template <class T>
constexpr int bit_width = lang::is_64_bit(T::kind) ? 64 : 32;

// Drivers do not guarantee that a comparison with NaN is false.
template <class T>
Bool make_ordered_comparison(T a, T b, const Bool& comparison) {
  if constexpr (is_float<T>) {
    return comparison && !isnan(a) && !isnan(b);
  } else {
    return comparison;
  }
}

// Converts bool to U32, so that false < true.
template <class T>
auto to_comparable(T a) {
  if constexpr (std::same_as<T, Bool>) {
    return lang::convert<U32>(a);
  } else {
    return a;
  }
}

// Replaces an integer scalar `x` outside the range of `other.dtype()` by +-1e30. The comparison
// then runs in float32, and gives the correct result instead of a range error.
Array clamp_scalar_for_comparison(const Array& x, const Array& other) {
  const std::optional<Scalar>& scalar = x.state().weak_scalar;
  if (!scalar || !is_integer(x.dtype()) || !is_integer(other.dtype()) ||
      is_in_range(*scalar, other.dtype()))
    return x;
  return scalar->as<double>() < 0 ? -1e30 : 1e30;
}

template <class Forward>
Array apply_comparison(std::string_view name, Forward forward, const Array& x1, const Array& x2) {
  return apply_elementwise<Any>(name, forward, no_gradient, clamp_scalar_for_comparison(x1, x2),
                                clamp_scalar_for_comparison(x2, x1));
}

}  // namespace

Array equal(const Array& x1, const Array& x2) {
  return apply_comparison(
      "equal", [](auto a, auto b) { return make_ordered_comparison(a, b, a == b); }, x1, x2);
}

Array not_equal(const Array& x1, const Array& x2) {
  return apply_comparison(
      "not_equal", [](auto a, auto b) { return !make_ordered_comparison(a, b, a == b); }, x1, x2);
}

Array less(const Array& x1, const Array& x2) {
  return apply_comparison(
      "less",
      [](auto a, auto b) {
        return make_ordered_comparison(a, b, to_comparable(a) < to_comparable(b));
      },
      x1, x2);
}

Array less_equal(const Array& x1, const Array& x2) {
  return apply_comparison(
      "less_equal",
      [](auto a, auto b) {
        return make_ordered_comparison(a, b, to_comparable(a) <= to_comparable(b));
      },
      x1, x2);
}

Array greater(const Array& x1, const Array& x2) {
  return apply_comparison(
      "greater",
      [](auto a, auto b) {
        return make_ordered_comparison(a, b, to_comparable(a) > to_comparable(b));
      },
      x1, x2);
}

Array greater_equal(const Array& x1, const Array& x2) {
  return apply_comparison(
      "greater_equal",
      [](auto a, auto b) {
        return make_ordered_comparison(a, b, to_comparable(a) >= to_comparable(b));
      },
      x1, x2);
}

Array isfinite(const Array& x) {
  return apply_elementwise<Floating>(
      "isfinite", [](auto a) { return isfinite(a); }, no_gradient, x);
}
Array isinf(const Array& x) {
  return apply_elementwise<Floating>("isinf", [](auto a) { return isinf(a); }, no_gradient, x);
}
Array isnan(const Array& x) {
  return apply_elementwise<Floating>("isnan", [](auto a) { return isnan(a); }, no_gradient, x);
}
Array signbit(const Array& x) {
  return apply_elementwise<Floating>("signbit", [](auto a) { return signbit(a); }, no_gradient, x);
}

Array logical_and(const Array& x1, const Array& x2) {
  return apply_elementwise<Logical>(
      "logical_and", [](Bool a, Bool b) { return a && b; }, no_gradient, x1, x2);
}
Array logical_or(const Array& x1, const Array& x2) {
  return apply_elementwise<Logical>(
      "logical_or", [](Bool a, Bool b) { return a || b; }, no_gradient, x1, x2);
}
Array logical_xor(const Array& x1, const Array& x2) {
  return apply_elementwise<Logical>(
      "logical_xor", [](Bool a, Bool b) { return a ^ b; }, no_gradient, x1, x2);
}
Array logical_not(const Array& x) {
  return apply_elementwise<Logical>("logical_not", [](Bool a) { return !a; }, no_gradient, x);
}

Array bitwise_and(const Array& x1, const Array& x2) {
  return apply_elementwise<Bitwise>(
      "bitwise_and", [](auto a, auto b) { return a & b; }, no_gradient, x1, x2);
}
Array bitwise_or(const Array& x1, const Array& x2) {
  return apply_elementwise<Bitwise>(
      "bitwise_or", [](auto a, auto b) { return a | b; }, no_gradient, x1, x2);
}
Array bitwise_xor(const Array& x1, const Array& x2) {
  return apply_elementwise<Bitwise>(
      "bitwise_xor", [](auto a, auto b) { return a ^ b; }, no_gradient, x1, x2);
}
Array bitwise_invert(const Array& x) {
  return apply_elementwise<Bitwise>("bitwise_invert", [](auto a) { return ~a; }, no_gradient, x);
}

// As in NumPy, a shift count that is negative or at least the bit width shifts out every bit.
Array bitwise_left_shift(const Array& x1, const Array& x2) {
  const auto forward = []<class T>(T a, T b) {
    const auto count = lang::bitcast<lang::BitsOf<T>>(b);
    return select(count < bit_width<T>, a << lang::convert<U32>(count) % bit_width<T>, 0);
  };
  return apply_elementwise<Integral>("bitwise_left_shift", forward, no_gradient, x1, x2);
}

Array bitwise_right_shift(const Array& x1, const Array& x2) {
  const auto forward = []<class T>(T a, T b) {
    const auto count = lang::bitcast<lang::BitsOf<T>>(b);
    return select(count < bit_width<T>, a >> lang::convert<U32>(count) % bit_width<T>,
                  a >> (bit_width<T> - 1) >> 1);
  };
  return apply_elementwise<Integral>("bitwise_right_shift", forward, no_gradient, x1, x2);
}

}  // namespace treadle
