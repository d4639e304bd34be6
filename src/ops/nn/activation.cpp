// Activation functions and their gradients.
#include "treadle/nn/activation.h"

#include <numbers>

#include "ops/elementwise/elementwise.h"

namespace treadle::nn {

using namespace ops;
using enum DTypeConstraint;

namespace {

// gelu_tanh(x) = x * sigmoid(x * (linear + cubic * x * x)), since (1 + tanh u) / 2 = sigmoid(2u).
constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715 * gelu_linear;

// The standard normal CDF, accurate in the lower tail too.
Array normal_cdf(const Array& x) {
  const auto gradient = [](const Array& g, const Array&, const Array& a) {
    return g * exp(-0.5 * a * a) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  };
  return apply_elementwise<Floating>(
      "normal_cdf", [](auto a) { return lang::normal_cdf(a); }, gradient, x);
}

Array gelu_exact(const Array& x) {
  const auto gradient = [](const Array& g, const Array&, const Array& unclipped) {
    // Beyond +-40 the derivative is 0 or 1, and clipping avoids infinity * 0.
    const Array a = clip(unclipped, -40, 40);
    return g * (normal_cdf(a) +
                a * exp(-0.5 * a * a) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
  };
  return apply_elementwise<Floating>(
      "gelu", [](auto a) { return a * lang::normal_cdf(a); }, gradient, x);
}

Array gelu_tanh(const Array& x) {
  const auto gradient = [](const Array& g, const Array&, const Array& unclipped) {
    // Beyond +-20 the derivative is 0 or 1, and clipping keeps the cube from overflowing.
    const Array a = clip(unclipped, -20, 20);
    const Array gate = sigmoid(a * (gelu_linear + gelu_cubic * a * a));
    return g * gate * (1 + a * (1 - gate) * (gelu_linear + 3 * gelu_cubic * a * a));
  };
  return apply_elementwise<Floating>(
      "gelu_tanh", [](auto a) { return a * lang::sigmoid(a * (a * a * gelu_cubic + gelu_linear)); },
      gradient, x);
}

}  // namespace

Array relu(const Array& input) {
  const auto forward = []<class T>(T a) {
    if constexpr (is_float<T>) {
      return select_bits(signbit(a) && !isnan(a), 0, a);
    } else {
      return max(a, 0);
    }
  };
  // The gradient reads the output instead of the input: the next layer's backward saves it anyway.
  return apply_elementwise<Numeric>(
      "relu", forward, FiniteGradient{[](const Array& g, const Array& y, const Array&) {
        return where(y == 0, 0, g);
      }},
      input);
}

Array leaky_relu(const Array& input, double negative_slope) {
  return apply_elementwise<Floating>(
      "leaky_relu", [](auto a, auto slope) { return select_bits(signbit(a), a * slope, a); },
      [](const Array& g, const Array&, const Array& a, const Array& slope) {
        return where(a > 0, g, g * slope);
      },
      input, negative_slope);
}

Array gelu(const Array& input, std::string_view approximate) {
  if (approximate != "none" && approximate != "tanh")
    throw_error("gelu: approximate must be 'none' or 'tanh', got '{}'", approximate);
  return approximate == "none" ? gelu_exact(input) : gelu_tanh(input);
}

Array sigmoid(const Array& input) {
  return apply_elementwise<Floating>(
      "sigmoid", [](auto a) { return lang::sigmoid(a); },
      [](const Array& g, const Array& y, const Array&) { return g * y * (1 - y); }, input);
}

Array silu(const Array& input) {
  const auto gradient = [](const Array& g, const Array&, const Array& unclipped) {
    // Beyond +-800 the derivative is 0 or 1, and clipping avoids infinity * 0.
    const Array a = clip(unclipped, -800, 800);
    const Array gate = sigmoid(a);
    return g * gate * (1 + a * (1 - gate));
  };
  return apply_elementwise<Floating>(
      "silu", [](auto a) { return a * lang::sigmoid(a); }, gradient, input);
}

Array softplus(const Array& input, double beta, double threshold) {
  const auto forward = [](auto a, auto slope, auto limit) {
    const auto z = opaque(a * slope);
    return select_bits(z > limit, a, divide(logaddexp(z, 0), slope));
  };
  const auto gradient = [](const Array& g, const Array&, const Array& a, const Array& slope,
                           const Array& limit) {
    return where(a * slope > limit, g, g * sigmoid(a * slope));
  };
  return apply_elementwise<Floating>("softplus", forward, gradient, input, beta, threshold);
}

namespace fann {
namespace {

// Applies `f` to steepness * x in at least float32, and rounds once.
Array apply_activation(const Array& x, double steepness, Array (*f)(const Array& z)) {
  return astype(f(astype(x, get_float_compute_dtype(x.dtype())) * steepness),
                get_floating_dtype(x.dtype()));
}

// z / (1 + |z|). It has an explicit derivative because the quotient rule suffers cancellation.
Array softsign(const Array& z) {
  return apply_elementwise<Floating>(
      "softsign",
      [](auto a) { return select_bits(isinf(a), copysign(1, a), divide(a, abs(a) + 1)); },
      [](const Array& g, const Array&, const Array& a) { return g / square(1 + abs(a)); }, z);
}

}  // namespace

Array linear(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return z; });
}
Array sigmoid(const Array& x, double steepness) {
  return apply_activation(x, 2 * steepness, nn::sigmoid);
}
Array sigmoid_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, tanh);
}
Array gaussian(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return exp(-square(z)); });
}
Array gaussian_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return 2 * exp(-square(z)) - 1; });
}
Array elliott(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return softsign(z) * 0.5 + 0.5; });
}
Array elliott_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, softsign);
}
Array sin(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return treadle::sin(z) * 0.5 + 0.5; });
}
Array sin_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, treadle::sin);
}
Array cos(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return treadle::cos(z) * 0.5 + 0.5; });
}
Array cos_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, treadle::cos);
}
Array linear_piece(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return clip(z, 0, 1); });
}
Array linear_piece_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return clip(z, -1, 1); });
}
Array threshold(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return where(z < 0, 0.0, 1.0); });
}
Array threshold_symmetric(const Array& x, double steepness) {
  return apply_activation(x, steepness, [](const Array& z) { return where(z < 0, -1.0, 1.0); });
}

}  // namespace fann
}  // namespace treadle::nn
