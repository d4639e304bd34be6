// Neural network functions, with PyTorch's names, layouts and defaults. Each is differentiable; the
// `_backward` functions are for programs that implement backpropagation manually.
#pragma once

#include <string>
#include <string_view>

#include "treadle/nn/activation.h"
#include "treadle/variable.h"

namespace treadle::nn {

// Gradients of a layer. `weight` and `bias` have the parameters' shapes even if none was given.
struct LayerGradients {
  Array input, weight, bias;
};

Array linear(const Array& input, const Array& weight, const std::optional<Array>& bias = {});
LayerGradients linear_backward(const Array& grad_output, const Array& input, const Array& weight);

Array softmax(const Array& input, std::int64_t dim);
Array log_softmax(const Array& input, std::int64_t dim);
Array softmax_backward(const Array& grad_output, const Array& output, std::int64_t dim);

struct LayerNormOptions {
  std::optional<Array> weight{}, bias{};
  double eps = 1e-5;
};
Array layer_norm(const Array& input, const Shape& normalized_shape,
                 const LayerNormOptions& options = {});
LayerGradients layer_norm_backward(const Array& grad_output, const Array& input,
                                   const Shape& normalized_shape,
                                   const LayerNormOptions& options = {});

struct RmsNormOptions {
  std::optional<Array> weight{};
  std::optional<double> eps{};  // by default that of float32
};
Array rms_norm(const Array& input, const Shape& normalized_shape,
               const RmsNormOptions& options = {});

// Normalizes each group of channels (axis 1) of each sample. `weight` and `bias` are per channel.
Array group_norm(const Array& input, std::int64_t num_groups, const LayerNormOptions& options = {});

// With `training`, normalizes by the batch statistics and updates the running statistics, if given.
struct BatchNormOptions {
  std::optional<Variable> running_mean{}, running_var{};
  std::optional<Array> weight{}, bias{};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};
Array batch_norm(const Array& input, const BatchNormOptions& options);
LayerGradients batch_norm_backward(const Array& grad_output, const Array& input,
                                   const BatchNormOptions& options);

// A (height, width) pair. A single integer sets both.
struct Size2d {
  Size2d(std::int64_t size) : height(size), width(size) {}
  Size2d(std::int64_t height_size, std::int64_t width_size)
      : height(height_size), width(width_size) {}

  std::int64_t height, width;
};

namespace detail {
// Throws ValueError unless `mode` is "same" or "valid".
bool is_same_padding(std::string_view mode);
}  // namespace detail

// A convolution's padding: a size, "valid" for none, or "same", which keeps the input's spatial
// size and requires stride 1. If "same" needs an odd total, the extra zero goes at the end.
struct Padding1d {
  Padding1d(std::int64_t padding_size) : size(padding_size) {}
  template <std::convertible_to<std::string_view> Mode>
  Padding1d(const Mode& mode) : is_same(detail::is_same_padding(mode)) {}
  operator std::int64_t() const { return size; }

  std::int64_t size = 0;
  bool is_same = false;
};
struct Padding2d : Size2d {
  using Size2d::Size2d;
  Padding2d(Size2d size) : Size2d(size) {}
  template <std::convertible_to<std::string_view> Mode>
  Padding2d(const Mode& mode) : Size2d(0), is_same(detail::is_same_padding(mode)) {}

  bool is_same = false;
};

struct Conv1dOptions {
  std::optional<Array> bias{};
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t dilation = 1, groups = 1;
};
struct Conv2dOptions {
  std::optional<Array> bias{};
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};
struct ConvTranspose2dOptions {
  std::optional<Array> bias{};
  Size2d stride = 1, padding = 0, output_padding = 0;
  std::int64_t groups = 1;
  Size2d dilation = 1;
};
// The batch axis of `input` is optional, here and in pooling.
Array conv1d(const Array& input, const Array& weight, const Conv1dOptions& options = {});
Array conv2d(const Array& input, const Array& weight, const Conv2dOptions& options = {});
Array conv_transpose2d(const Array& input, const Array& weight,
                       const ConvTranspose2dOptions& options = {});
LayerGradients conv2d_backward(const Array& grad_output, const Array& input, const Array& weight,
                               const Conv2dOptions& options = {});

// The stride is the kernel size unless given.
struct MaxPool2dOptions {
  std::optional<Size2d> stride{};
  Size2d padding = 0, dilation = 1;
  bool ceil_mode = false;
};
struct AvgPool2dOptions {
  std::optional<Size2d> stride{};
  Size2d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};
Array max_pool2d(const Array& input, Size2d kernel_size, const MaxPool2dOptions& options = {});
Array avg_pool2d(const Array& input, Size2d kernel_size, const AvgPool2dOptions& options = {});
Array adaptive_avg_pool2d(const Array& input, Size2d output_size);

// Give `size` or `scale_factor`, with one value for each axis after the channels or one for all.
struct InterpolateOptions {
  Shape size{};
  std::vector<double> scale_factor{};
  std::string mode = "nearest";  // or "linear", "bilinear" or "trilinear" for rank 3, 4 or 5
  bool align_corners = false;
};
Array interpolate(const Array& input, const InterpolateOptions& options);

struct AttentionOptions {
  std::optional<Array> attn_mask{};  // bool (true attends), or floats added to the scores
  double dropout_p = 0;              // above 0, scores are materialized: memory is quadratic
  bool is_causal = false;
  std::optional<double> scale{};
  bool enable_gqa = false;  // key and value may have fewer heads than the query
};
// A query whose keys are all masked gives zeros.
Array scaled_dot_product_attention(const Array& query, const Array& key, const Array& value,
                                   const AttentionOptions& options = {});

Array embedding(const Array& input, const Array& weight);
Array one_hot(const Array& tensor, std::int64_t num_classes);
Array dropout(const Array& input, double p = 0.5, bool training = true);

// `reduction` is "mean", "sum" or "none".
struct CrossEntropyOptions {
  std::optional<Array> weight{};
  std::int64_t ignore_index = -100;
  std::string_view reduction = "mean";
  double label_smoothing = 0;
};
// The class axis is 1 (0 if `input` has rank 1). `target` holds class indices or probabilities.
Array cross_entropy(const Array& input, const Array& target,
                    const CrossEntropyOptions& options = {});
Array mse_loss(const Array& input, const Array& target, std::string_view reduction = "mean");

struct BinaryCrossEntropyOptions {
  std::optional<Array> weight{};
  std::string_view reduction = "mean";
  std::optional<Array> pos_weight{};  // scales the loss of the positive targets
};
Array binary_cross_entropy_with_logits(const Array& input, const Array& target,
                                       const BinaryCrossEntropyOptions& options = {});

}  // namespace treadle::nn
