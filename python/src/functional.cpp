// Bindings of `treadle.nn.functional` and `treadle.nn.fann`, with PyTorch's argument order.
#include "treadle/nn/functional.h"

#include <nanobind/stl/variant.h>

#include "casters.h"

namespace treadle::python {

template <>
struct Conversion<nn::LayerGradients> {
  static constexpr auto name = const_name("treadle._types.LayerGradients");
  static nb::object dump(const nn::LayerGradients& gradients) {
    return make_named_tuple("LayerGradients", gradients.input, gradients.weight, gradients.bias);
  }
};

namespace {

using nn::Size2d;
using std::int64_t;
using OptionalArray = const std::optional<Array>&;
using OptionalVariable = const std::optional<Variable>&;
using ScaleFactors = std::variant<double, std::vector<double>>;

int64_t get_single_size(const Dims& sizes) {
  if (sizes.size() != 1)
    throw ValueError("conv1d: stride, padding and dilation must each be one integer, got " +
                     to_string(sizes));
  return sizes[0];
}

nn::Padding1d load_padding_1d(nb::handle padding) {
  if (nb::isinstance<nb::str>(padding)) return nb::cast<std::string_view>(padding);
  return get_single_size(load<Dims>(padding));
}

nn::Padding2d load_padding_2d(nb::handle padding) {
  if (nb::isinstance<nb::str>(padding)) return nb::cast<std::string_view>(padding);
  return load<Size2d>(padding);
}

void bind_activations(nb::module_& module) {
  module.def("relu", nn::relu, "input"_a, "max(x, 0). NaN propagates.");
  module.def("leaky_relu", nn::leaky_relu, "input"_a, "negative_slope"_a = 0.01,
             "x if x > 0, else `negative_slope` * x.");
  module.def("gelu", nn::gelu, "input"_a, "approximate"_a = "none",
             "x times the standard normal CDF of x. `approximate` is 'none' or 'tanh'.");
  module.def("silu", nn::silu, "input"_a, "x * sigmoid(x).");
  module.def("sigmoid", nn::sigmoid, "input"_a, "1 / (1 + exp(-x)).");
  module.def("tanh", tanh, "input"_a, "The hyperbolic tangent.");
  module.def("softplus", nn::softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0,
             "log(1 + exp(beta * x)) / beta, or x where beta * x exceeds `threshold`.");
  module.def("softmax", nn::softmax, "input"_a, "dim"_a, "exp(x), scaled to sum to 1 along `dim`.");
  module.def("log_softmax", nn::log_softmax, "input"_a, "dim"_a, "The logarithm of `softmax`.");
  module.def("softmax_backward", nn::softmax_backward, "grad_output"_a, "output"_a, "dim"_a,
             "The gradient of `softmax`'s input, from its output.");
}

void bind_norms(nb::module_& module) {
  module.def(
      "layer_norm",
      [](const Array& input, const Shape& shape, OptionalArray weight, OptionalArray bias,
         double eps) { return nn::layer_norm(input, shape, {weight, bias, eps}); },
      "input"_a, "normalized_shape"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
      "eps"_a = 1e-5, "Normalizes over the last axes, then applies `weight` and `bias`.");
  module.def(
      "layer_norm_backward",
      [](const Array& grad_output, const Array& input, const Shape& shape, OptionalArray weight,
         OptionalArray bias, double eps) {
        return nn::layer_norm_backward(grad_output, input, shape, {weight, bias, eps});
      },
      "grad_output"_a, "input"_a, "normalized_shape"_a, "weight"_a = nb::none(),
      "bias"_a = nb::none(), "eps"_a = 1e-5, "The gradients of `layer_norm`.");
  module.def(
      "rms_norm",
      [](const Array& input, const Shape& shape, OptionalArray weight, std::optional<double> eps) {
        return nn::rms_norm(input, shape, {weight, eps});
      },
      "input"_a, "normalized_shape"_a, "weight"_a = nb::none(), "eps"_a = nb::none(),
      "Divides by the root mean square over the last axes, then applies `weight`.");
  module.def(
      "group_norm",
      [](const Array& input, int64_t num_groups, OptionalArray weight, OptionalArray bias,
         double eps) { return nn::group_norm(input, num_groups, {weight, bias, eps}); },
      "input"_a, "num_groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5,
      "Normalizes each group of channels (axis 1) of each sample, then applies `weight` and "
      "`bias`.");
  module.def(
      "batch_norm",
      [](const Array& input, OptionalVariable mean, OptionalVariable variance, OptionalArray weight,
         OptionalArray bias, bool training, double momentum, double eps) {
        return nn::batch_norm(input, {mean, variance, weight, bias, training, momentum, eps});
      },
      "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = nb::none(), "bias"_a = nb::none(),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalizes each channel (axis 1), then applies `weight` and `bias`.\n\n"
      "With `training`, it uses the batch statistics and updates the running statistics in place.");
  module.def(
      "batch_norm_backward",
      [](const Array& grad_output, const Array& input, OptionalVariable mean,
         OptionalVariable variance, OptionalArray weight, OptionalArray bias, bool training,
         double momentum, double eps) {
        return nn::batch_norm_backward(grad_output, input,
                                       {mean, variance, weight, bias, training, momentum, eps});
      },
      "grad_output"_a, "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = nb::none(),
      "bias"_a = nb::none(), "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "The gradients of `batch_norm`. It does not update the running statistics.");
}

void bind_convolutions(nb::module_& module) {
  module.def(
      "conv1d",
      [](const Array& input, const Array& weight, OptionalArray bias, const Dims& stride,
         nb::handle padding, const Dims& dilation, int64_t groups) {
        return nn::conv1d(input, weight,
                          {bias, get_single_size(stride), load_padding_1d(padding),
                           get_single_size(dilation), groups});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1,
      "Cross-correlates (N, C, L) with filters (O, C / groups, K). `padding` may be 'same' or "
      "'valid'.");
  module.def(
      "conv2d",
      [](const Array& input, const Array& weight, OptionalArray bias, Size2d stride,
         nb::handle padding, Size2d dilation, int64_t groups) {
        return nn::conv2d(input, weight,
                          {bias, stride, load_padding_2d(padding), dilation, groups});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1,
      "Cross-correlates (N, C, H, W) with filters (O, C / groups, KH, KW). `padding` may be 'same' "
      "or 'valid'.");
  module.def(
      "conv2d_backward",
      [](const Array& grad_output, const Array& input, const Array& weight, OptionalArray bias,
         Size2d stride, nb::handle padding, Size2d dilation, int64_t groups) {
        return nn::conv2d_backward(grad_output, input, weight,
                                   {bias, stride, load_padding_2d(padding), dilation, groups});
      },
      "grad_output"_a, "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
      "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, "The gradients of `conv2d`.");
  module.def(
      "conv_transpose2d",
      [](const Array& input, const Array& weight, OptionalArray bias, Size2d stride, Size2d padding,
         Size2d output_padding, int64_t groups, Size2d dilation) {
        return nn::conv_transpose2d(input, weight,
                                    {bias, stride, padding, output_padding, groups, dilation});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "The transpose of `conv2d`, with filters (C, O / groups, KH, KW).");
}

void bind_pooling(nb::module_& module) {
  module.def(
      "max_pool2d",
      [](const Array& input, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
         Size2d dilation, bool ceil_mode) {
        return nn::max_pool2d(input, kernel_size, {stride, padding, dilation, ceil_mode});
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "The maximum of each window. `stride` defaults to `kernel_size`.");
  module.def(
      "avg_pool2d",
      [](const Array& input, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
         bool ceil_mode, bool count_include_pad) {
        return nn::avg_pool2d(input, kernel_size, {stride, padding, ceil_mode, count_include_pad});
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "The mean of each window. `stride` defaults to `kernel_size`.");
  module.def("adaptive_avg_pool2d", nn::adaptive_avg_pool2d, "input"_a, "output_size"_a,
             "Average pooling to the height and width in `output_size`.");
  module.def(
      "interpolate",
      [](const Array& input, const std::optional<Shape>& size,
         const std::optional<ScaleFactors>& scale_factor, std::string mode,
         std::optional<bool> align_corners) {
        const auto to_factor_vector = [](const auto& factors) {
          return std::vector<double>{factors};
        };
        return nn::interpolate(input, {size.value_or(Shape{}),
                                       scale_factor ? std::visit(to_factor_vector, *scale_factor)
                                                    : std::vector<double>(),
                                       std::move(mode), align_corners.value_or(false)});
      },
      "input"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      "align_corners"_a = nb::none(),
      "Resizes the spatial axes. `mode` is 'nearest', 'linear', 'bilinear' or 'trilinear'.");
}

}  // namespace

void bind_functional(nb::module_ module) {
  bind_activations(module);
  bind_norms(module);
  bind_convolutions(module);
  bind_pooling(module);
  module.def("linear", nn::linear, "input"_a, "weight"_a, "bias"_a = nb::none(),
             "input @ weight.T + bias.");
  module.def("linear_backward", nn::linear_backward, "grad_output"_a, "input"_a, "weight"_a,
             "The gradients of `linear`.");
  module.def(
      "scaled_dot_product_attention",
      [](const Array& query, const Array& key, const Array& value, OptionalArray mask,
         double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa) {
        return nn::scaled_dot_product_attention(query, key, value,
                                                {mask, dropout_p, is_causal, scale, enable_gqa});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = nb::none(), "enable_gqa"_a = false,
      "softmax(query @ key.mT * scale) @ value. Without dropout, memory is linear in sequence "
      "length."
      "\n\nA key is attended to where a bool mask is true; a float mask is added to the scores.\n"
      "The output of a fully masked query is zero.");
  module.def("embedding", nn::embedding, "input"_a, "weight"_a,
             "The rows of `weight` at the indices in `input`.");
  module.def("one_hot", nn::one_hot, "tensor"_a, "num_classes"_a,
             "A new last axis of int64, with 1 at each class index and 0 elsewhere.");
  module.def("dropout", nn::dropout, "input"_a, "p"_a = 0.5, "training"_a = true,
             "In training, zeroes elements with probability `p` and divides the rest by 1 - p.");
  module.def(
      "cross_entropy",
      [](const Array& input, const Array& target, OptionalArray weight, int64_t ignore_index,
         std::string_view reduction, double label_smoothing) {
        return nn::cross_entropy(input, target, {weight, ignore_index, reduction, label_smoothing});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0,
      "The cross entropy of logits, with classes along axis 1, against class indices or "
      "probabilities.");
  module.def(
      "binary_cross_entropy_with_logits",
      [](const Array& input, const Array& target, OptionalArray weight, std::string_view reduction,
         OptionalArray pos_weight) {
        return nn::binary_cross_entropy_with_logits(input, target, {weight, reduction, pos_weight});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "reduction"_a = "mean",
      "pos_weight"_a = nb::none(),
      "The binary cross entropy of logits against probabilities or a mask.");
  module.def("mse_loss", nn::mse_loss, "input"_a, "target"_a, nb::kw_only(), "reduction"_a = "mean",
             "The squared error. `reduction` is 'mean', 'sum' or 'none'.");
}

void bind_fann(nb::module_ module) {
  namespace fann = nn::fann;
  const auto def = [&](const char* name, Array (*f)(const Array&, double),
                       const std::string& formula) {
    module.def(name, f, "x"_a, "steepness"_a = 0.5,
               (formula + ", where z = steepness * x.").c_str());
  };
  def("linear", fann::linear, "z");
  def("sigmoid", fann::sigmoid, "1 / (1 + exp(-2z))");
  def("sigmoid_symmetric", fann::sigmoid_symmetric, "tanh(z)");
  def("gaussian", fann::gaussian, "exp(-z**2)");
  def("gaussian_symmetric", fann::gaussian_symmetric, "2 exp(-z**2) - 1");
  def("elliott", fann::elliott, "z / (2 (1 + |z|)) + 1/2");
  def("elliott_symmetric", fann::elliott_symmetric, "z / (1 + |z|)");
  def("sin", fann::sin, "sin(z) / 2 + 1/2");
  def("sin_symmetric", fann::sin_symmetric, "sin(z)");
  def("cos", fann::cos, "cos(z) / 2 + 1/2");
  def("cos_symmetric", fann::cos_symmetric, "cos(z)");
  def("linear_piece", fann::linear_piece, "z clipped to [0, 1]");
  def("linear_piece_symmetric", fann::linear_piece_symmetric, "z clipped to [-1, 1]");
  def("threshold", fann::threshold, "0 for z below zero, else 1");
  def("threshold_symmetric", fann::threshold_symmetric, "-1 for z below zero, else 1");
}

}  // namespace treadle::python
