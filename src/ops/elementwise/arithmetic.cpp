// Arithmetic and rounding.
#include "ops/elementwise/elementwise.h"

namespace treadle {

using namespace ops;
using enum DTypeConstraint;

namespace {

// As in PyTorch, a tie gives each argument half of the gradient.
Arrays compute_min_max_gradient(const Array& g, const Array& selects_b, const Array& selects_a,
                                const Array& is_tie) {
  const Array split_gradient = where(is_tie, g * 0.5, g);
  return {where(selects_b, 0, split_gradient), where(selects_a, 0, split_gradient)};
}

Arrays compute_clip_gradient(const Array& g, const Array& is_clipped) {
  return {where(is_clipped, 0, g), where(is_clipped, g, 0)};
}

// Whether `bound` is an integer scalar below (`direction` -1) or above (1) every value of `dtype`.
bool is_beyond_range(const Array& bound, DType dtype, int direction) {
  const std::optional<Scalar>& scalar = bound.state().weak_scalar;
  if (!scalar || !is_integer(bound.dtype()) || !is_integer(dtype)) return false;
  return !is_in_range(*scalar, dtype) && scalar->as<double>() * direction > 0;
}

// Stops the driver's compiler from folding x - x to 0 and x / x to 1, which is wrong for NaN and
// infinity.
template <class Float>
Float make_distinct(Float b, Float other) {
  return b.get_id() == other.get_id() ? opaque(-opaque(-b)) : b;
}

}  // namespace

Array add(const Array& x1, const Array& x2) {
  Array result = apply_elementwise<Any>(
      "add",
      []<class T>(T a, T b) {
        if constexpr (std::same_as<T, Bool>) {
          return a || b;
        } else {
          return a + b;
        }
      },
      FiniteGradient{
          [](const Array& g, const Array&, const Array&, const Array&) { return Arrays{g, g}; }},
      x1, x2);
  return mark_absent_gradient(std::move(result), has_absent_mark(x1) && has_absent_mark(x2));
}

Array subtract(const Array& x1, const Array& x2) {
  return apply_elementwise<Numeric>(
      "subtract",
      []<class T>(T a, T b) {
        if constexpr (is_float<T>) {
          return a - make_distinct(b, a);
        } else {
          return a - b;
        }
      },
      FiniteGradient{
          [](const Array& g, const Array&, const Array&, const Array&) { return Arrays{g, -g}; }},
      x1, x2);
}

Array multiply(const Array& x1, const Array& x2) {
  Array result = apply_elementwise<Any>(
      "multiply",
      []<class T>(T a, T b) {
        if constexpr (std::same_as<T, Bool>) {
          return a && b;
        } else {
          return a * b;
        }
      },
      [](const Array& g, const Array&, const Array& a, const Array& b) {
        return Arrays{g * b, g * a};
      },
      x1, x2);
  return mark_absent_gradient(std::move(result), has_absent_mark(x1) || has_absent_mark(x2));
}

Array divide(const Array& x1, const Array& x2) {
  Array result = apply_elementwise<Floating>(
      "divide", [](auto a, auto b) { return divide(a, make_distinct(b, a)); },
      [](const Array& g, const Array& y, const Array&, const Array& b) {
        return Arrays{g / b, -g * (y / b)};
      },
      x1, x2);
  return mark_absent_gradient(std::move(result), has_absent_mark(x1));
}

Array floor_divide(const Array& x1, const Array& x2) {
  return apply_elementwise<Numeric>(
      "floor_divide", [](auto a, auto b) { return floor_divide(a, b); }, no_gradient, x1, x2);
}

Array remainder(const Array& x1, const Array& x2) {
  return apply_elementwise<Numeric>(
      "remainder", [](auto a, auto b) { return remainder(a, b); },
      [](const Array& g, const Array&, const Array& a, const Array& b) {
        return Arrays{g, -g * floor_divide(a, b)};
      },
      x1, x2);
}

Array pow(const Array& x1, const Array& x2) {
  // An exponent of 2 is common and the general `pow` is expensive, so special-case it.
  if (const std::optional<Scalar>& exponent = x2.state().weak_scalar;
      exponent && exponent->as<double>() == 2 && is_floating(x1.dtype()))
    return square(x1);
  if (const std::optional<Scalar>& exponent = x2.state().weak_scalar;
      exponent && exponent->as<double>() < 0 && is_integer(x2.dtype()) &&
      !is_floating(x1.dtype())) {
    throw_error("pow: an integer x1 requires x2 >= 0, got {}; convert x1 to a floating-point dtype",
                exponent->as<int64_t>());
  }
  const auto gradient = [](const Array& g, const Array& y, const Array& a, const Array& b) {
    // The limit is 0 wherever a vanishing power meets an infinite exponent or logarithm.
    const Array power = pow(a, b - 1);
    return Arrays{where((b == 0) | (isinf(b) & (power == 0)), 0, g * b * power),
                  where((y == 0) | ((a == 0) & (b == 0)), 0, g * y * log(a))};
  };
  return apply_elementwise<Numeric>(
      "pow", [](auto a, auto b) { return pow(a, b); }, gradient, x1, x2);
}

Array fma(const Array& x1, const Array& x2, const Array& x3) {
  return apply_elementwise<Numeric>(
      "fma",
      []<class T>(T a, T b, T c) {
        if constexpr (is_float<T>) {
          return fma(a, b, c);
        } else {
          return a * b + c;
        }
      },
      [](const Array& g, const Array&, const Array& a, const Array& b, const Array&) {
        return Arrays{g * b, g * a, g};
      },
      x1, x2, x3);
}

Array maximum(const Array& x1, const Array& x2) {
  return apply_elementwise<Any>(
      "maximum", [](auto a, auto b) { return maximum(a, b); },
      FiniteGradient{[](const Array& g, const Array&, const Array& a, const Array& b) {
        return compute_min_max_gradient(g, a < b, b < a, a == b);
      }},
      x1, x2);
}

Array minimum(const Array& x1, const Array& x2) {
  return apply_elementwise<Any>(
      "minimum", [](auto a, auto b) { return minimum(a, b); },
      FiniteGradient{[](const Array& g, const Array&, const Array& a, const Array& b) {
        return compute_min_max_gradient(g, b < a, a < b, a == b);
      }},
      x1, x2);
}

// Unlike with `maximum` and `minimum`, `x` receives the full gradient where it equals a bound.
Array clip(const Array& x, const std::optional<Array>& min, const std::optional<Array>& max) {
  Array y = x;
  if (min && !is_beyond_range(*min, x.dtype(), -1))
    y = apply_elementwise<Numeric>(
        "clip", [](auto a, auto low) { return maximum(a, low); },
        FiniteGradient{[](const Array& g, const Array&, const Array& a, const Array& low) {
          return compute_clip_gradient(g, a < low);
        }},
        y, *min);
  if (max && !is_beyond_range(*max, x.dtype(), 1))
    y = apply_elementwise<Numeric>(
        "clip", [](auto a, auto high) { return minimum(a, high); },
        FiniteGradient{[](const Array& g, const Array&, const Array& a, const Array& high) {
          return compute_clip_gradient(g, a > high);
        }},
        y, *max);
  return y;
}

Array copysign(const Array& x1, const Array& x2) {
  return apply_elementwise<Floating>(
      "copysign", [](auto a, auto b) { return copysign(a, b); },
      [](const Array& g, const Array& y, const Array& a, const Array&) {
        return g * sign(a) * sign(y);
      },
      x1, x2);
}

Array nextafter(const Array& x1, const Array& x2) {
  const std::array arguments{x1, x2};
  const DType dtype = get_floating_dtype(promote_dtypes("nextafter", arguments));
  const auto emit = [](std::span<const lang::Value> values, DType result) -> lang::Value {
    return kernels::next_after(values[0], values[1], result);
  };
  static const kernels::ElementwiseOp elementwise_op("nextafter", emit,
                                                     std::array{float32, float32}, float32);
  const std::array inputs{convert_checked(x1, dtype), convert_checked(x2, dtype)};
  return record_gradient(map_elementwise(elementwise_op, dtype, inputs), inputs,
                         [](const Array& g, const Array&) { return Arrays{g}; });
}

Array positive(const Array& x) {
  if (x.dtype() == bool_) throw_error<TypeError>("positive: unsupported dtype bool");
  return x;
}

Array negative(const Array& x) {
  return apply_elementwise<Numeric>(
      "negative",
      []<class T>(T a) {
        if constexpr (is_float<T>) {
          using Bits = lang::BitsOf<T>;
          return lang::bitcast<T>(lang::bitcast<Bits>(a) ^ ~(~Bits(0) >> 1));
        } else {
          return -a;
        }
      },
      FiniteGradient{[](const Array& g, const Array&, const Array&) { return -g; }}, x);
}

Array abs(const Array& x) {
  return apply_elementwise<Numeric>(
      "abs",
      []<class T>(T a) {
        if constexpr (is_float<T>) {
          return lang::bitcast<T>(magnitude_bits(a));
        } else {
          return select(a < 0, -a, a);
        }
      },
      [](const Array& g, const Array&, const Array& a) { return g * sign(a); }, x);
}

Array sign(const Array& x) {
  const auto forward = []<class T>(T a) {
    if constexpr (is_float<T>) {
      return select_bits(isnan(a), a, select_bits(magnitude_bits(a) == 0, 0, copysign(1, a)));
    } else {
      return select(a < 0, T(-1), min(a, 1));
    }
  };
  return apply_elementwise<Numeric>("sign", forward, no_gradient, x);
}

Array square(const Array& x) {
  return apply_elementwise<Numeric>(
      "square", [](auto a) { return a * a; },
      [](const Array& g, const Array&, const Array& a) { return g * (2 * a); }, x);
}

Array reciprocal(const Array& x) {
  return apply_elementwise<Floating>(
      "reciprocal", [](auto a) { return divide(1, a); },
      [](const Array& g, const Array& y, const Array&) { return -g * y * y; }, x);
}

Array sqrt(const Array& x) {
  return apply_elementwise<Floating>(
      "sqrt", [](auto a) { return sqrt(a); },
      [](const Array& g, const Array& y, const Array&) { return g / (2 * y); }, x);
}

Array rsqrt(const Array& x) {
  return apply_elementwise<Floating>(
      "rsqrt", [](auto a) { return rsqrt(a); },
      [](const Array& g, const Array& y, const Array&) { return -0.5 * g * y * y * y; }, x);
}

// `copysign` restores the sign of a zero, which drivers drop. Integer arrays are returned as is.
Array ceil(const Array& x) {
  return is_integer(x.dtype())
             ? x
             : apply_elementwise<Floating>(
                   "ceil", [](auto a) { return copysign(ceil(a), a); }, no_gradient, x);
}
Array floor(const Array& x) {
  return is_integer(x.dtype())
             ? x
             : apply_elementwise<Floating>(
                   "floor", [](auto a) { return copysign(floor(a), a); }, no_gradient, x);
}
Array round(const Array& x) {
  return is_integer(x.dtype())
             ? x
             : apply_elementwise<Floating>(
                   "round", [](auto a) { return copysign(round(a), a); }, no_gradient, x);
}
Array trunc(const Array& x) {
  return is_integer(x.dtype())
             ? x
             : apply_elementwise<Floating>(
                   "trunc", [](auto a) { return copysign(trunc(a), a); }, no_gradient, x);
}

}  // namespace treadle
