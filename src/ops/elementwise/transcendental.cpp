// Exponential, logarithmic, trigonometric and hyperbolic functions.
#include <numbers>

#include "ops/elementwise/elementwise.h"

namespace treadle {

using namespace ops;
using enum DTypeConstraint;

Array exp(const Array& x) {
  return apply_elementwise<Floating>(
      "exp", [](auto a) { return exp(a); },
      [](const Array& g, const Array& y, const Array&) { return g * y; }, x);
}

Array expm1(const Array& x) {
  return apply_elementwise<Floating>(
      "expm1", [](auto a) { return expm1(a); },
      [](const Array& g, const Array&, const Array& a) { return g * exp(a); }, x);
}

Array log(const Array& x) {
  return apply_elementwise<Floating>(
      "log", [](auto a) { return log(a); },
      [](const Array& g, const Array&, const Array& a) { return g / a; }, x);
}

Array log1p(const Array& x) {
  return apply_elementwise<Floating>(
      "log1p", [](auto a) { return log1p(a); },
      [](const Array& g, const Array&, const Array& a) { return g / (1 + a); }, x);
}

Array log2(const Array& x) {
  return apply_elementwise<Floating>(
      "log2", [](auto a) { return log2(a); },
      [](const Array& g, const Array&, const Array& a) { return g / (a * std::numbers::ln2); }, x);
}

Array log10(const Array& x) {
  return apply_elementwise<Floating>(
      "log10", [](auto a) { return log10(a); },
      [](const Array& g, const Array&, const Array& a) { return g / (a * std::numbers::ln10); }, x);
}

Array sin(const Array& x) {
  return apply_elementwise<Floating>(
      "sin", [](auto a) { return sin(a); },
      [](const Array& g, const Array&, const Array& a) { return g * cos(a); }, x);
}

Array cos(const Array& x) {
  return apply_elementwise<Floating>(
      "cos", [](auto a) { return cos(a); },
      [](const Array& g, const Array&, const Array& a) { return -g * sin(a); }, x);
}

Array tan(const Array& x) {
  return apply_elementwise<Floating>(
      "tan", [](auto a) { return tan(a); },
      [](const Array& g, const Array& y, const Array&) { return g * (1 + y * y); }, x);
}

Array asin(const Array& x) {
  return apply_elementwise<Floating>(
      "asin", [](auto a) { return asin(a); },
      [](const Array& g, const Array&, const Array& a) { return g * rsqrt((1 - a) * (1 + a)); }, x);
}

Array acos(const Array& x) {
  return apply_elementwise<Floating>(
      "acos", [](auto a) { return acos(a); },
      [](const Array& g, const Array&, const Array& a) { return -g * rsqrt((1 - a) * (1 + a)); },
      x);
}

Array atan(const Array& x) {
  return apply_elementwise<Floating>(
      "atan", [](auto a) { return atan(a); },
      [](const Array& g, const Array&, const Array& a) { return g / (1 + a * a); }, x);
}

Array sinh(const Array& x) {
  return apply_elementwise<Floating>(
      "sinh", [](auto a) { return sinh(a); },
      [](const Array& g, const Array&, const Array& a) { return g * cosh(a); }, x);
}

Array cosh(const Array& x) {
  return apply_elementwise<Floating>(
      "cosh", [](auto a) { return cosh(a); },
      [](const Array& g, const Array&, const Array& a) { return g * sinh(a); }, x);
}

Array tanh(const Array& x) {
  return apply_elementwise<Floating>(
      "tanh", [](auto a) { return tanh(a); },
      [](const Array& g, const Array& y, const Array&) { return g * ((1 - y) * (1 + y)); }, x);
}

Array asinh(const Array& x) {
  return apply_elementwise<Floating>(
      "asinh", [](auto a) { return asinh(a); },
      [](const Array& g, const Array&, const Array& a) { return g / hypot(a, 1); }, x);
}

Array acosh(const Array& x) {
  return apply_elementwise<Floating>(
      "acosh", [](auto a) { return acosh(a); },
      [](const Array& g, const Array&, const Array& a) { return g * rsqrt(a - 1) * rsqrt(a + 1); },
      x);
}

Array atanh(const Array& x) {
  return apply_elementwise<Floating>(
      "atanh", [](auto a) { return atanh(a); },
      [](const Array& g, const Array&, const Array& a) { return g / ((1 - a) * (1 + a)); }, x);
}

Array erf(const Array& x) {
  return apply_elementwise<Floating>(
      "erf", [](auto a) { return erf(a); },
      [](const Array& g, const Array&, const Array& a) {
        return g * (2 * std::numbers::inv_sqrtpi) * exp(-a * a);
      },
      x);
}

Array atan2(const Array& x1, const Array& x2) {
  const auto gradient = [](const Array& g, const Array&, const Array& a, const Array& b) {
    const Array radius = hypot(a, b);
    // The gradient is 0 at the origin, as in PyTorch, and its limit at infinity is 0.
    const Array is_singular = (radius == 0) | isinf(radius);
    return Arrays{where(is_singular, 0, g * (b / radius) / radius),
                  where(is_singular, 0, -g * (a / radius) / radius)};
  };
  return apply_elementwise<Floating>(
      "atan2", [](auto a, auto b) { return atan2(a, b); }, gradient, x1, x2);
}

Array hypot(const Array& x1, const Array& x2) {
  return apply_elementwise<Floating>(
      "hypot", [](auto a, auto b) { return hypot(a, b); },
      [](const Array& g, const Array&, const Array& a, const Array& b) {
        // The unit vector of (a, b), scaled first because the result may have overflowed. At the
        // origin it is the subgradient 0.
        const Array scale = stop_gradient(maximum(abs(a), abs(b)));
        const Array u = where(isinf(a), sign(a), a / scale);
        const Array v = where(isinf(b), sign(b), b / scale);
        const Array length = hypot(u, v);
        return Arrays{where(scale == 0, 0, g * (u / length)),
                      where(scale == 0, 0, g * (v / length))};
      },
      x1, x2);
}

Array logaddexp(const Array& x1, const Array& x2) {
  return apply_elementwise<Floating>(
      "logaddexp", [](auto a, auto b) { return logaddexp(a, b); },
      [](const Array& g, const Array&, const Array& a, const Array& b) {
        // Equal infinities split the gradient evenly, like equal finite values.
        const Array difference = where(isinf(a) & (a == b), 0, a - b);
        return Arrays{g / (1 + exp(-difference)), g / (1 + exp(difference))};
      },
      x1, x2);
}

}  // namespace treadle
