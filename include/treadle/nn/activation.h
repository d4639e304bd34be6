// Activation functions, with PyTorch's names and defaults.
#pragma once

#include <string_view>

#include "treadle/elementwise.h"

namespace treadle::nn {

Array relu(const Array& input);
Array leaky_relu(const Array& input, double negative_slope = 0.01);
// `approximate` is "none" or "tanh".
Array gelu(const Array& input, std::string_view approximate = "none");
Array silu(const Array& input);
Array sigmoid(const Array& input);
Array softplus(const Array& input, double beta = 1, double threshold = 20);
using treadle::tanh;

// The activations of the FANN library, as functions of z = steepness * x.
namespace fann {

Array linear(const Array& x, double steepness = 0.5);
Array sigmoid(const Array& x, double steepness = 0.5);
Array sigmoid_symmetric(const Array& x, double steepness = 0.5);
Array gaussian(const Array& x, double steepness = 0.5);
Array gaussian_symmetric(const Array& x, double steepness = 0.5);
Array elliott(const Array& x, double steepness = 0.5);
Array elliott_symmetric(const Array& x, double steepness = 0.5);
Array sin(const Array& x, double steepness = 0.5);
Array sin_symmetric(const Array& x, double steepness = 0.5);
Array cos(const Array& x, double steepness = 0.5);
Array cos_symmetric(const Array& x, double steepness = 0.5);
Array linear_piece(const Array& x, double steepness = 0.5);
Array linear_piece_symmetric(const Array& x, double steepness = 0.5);
Array threshold(const Array& x, double steepness = 0.5);
Array threshold_symmetric(const Array& x, double steepness = 0.5);

}  // namespace fann
}  // namespace treadle::nn
