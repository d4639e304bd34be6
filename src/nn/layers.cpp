#include "treadle/nn/layers.h"

#include <cmath>

#include "base/check.h"
#include "base/shape.h"
#include "treadle/manipulation.h"
#include "treadle/random.h"

namespace treadle::nn {
namespace {

void check_non_negative_sizes(std::string_view layer, const Shape& sizes) {
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
    throw_error("{}: sizes must be non-negative, got {}", layer, sizes);
}

// Initializes uniformly in +-1 / sqrt(fan_in), which equals PyTorch's default Kaiming
// initialization.
void register_weight_and_bias(const Module& layer, const Shape& shape, int64_t output_size,
                              bool has_bias) {
  const int64_t fan_in = shape.slice(1, shape.size()).product();
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  layer.register_parameter("weight",
                           make_materialized_variable(random::uniform(shape, {-bound, bound})));
  if (has_bias)
    layer.register_parameter(
        "bias", make_materialized_variable(random::uniform({output_size}, {-bound, bound})));
}

// Returns the shape of a convolution weight: `ungrouped_shape` with axis 1 divided by `groups`.
Shape get_conv_weight_shape(std::string_view layer, const Shape& ungrouped_shape, int64_t groups) {
  check_non_negative_sizes(layer, ungrouped_shape);
  if (groups < 1) throw_error("{}: groups must be >= 1, got {}", layer, groups);
  if (ungrouped_shape[0] % groups != 0 || ungrouped_shape[1] % groups != 0) {
    throw_error("{}: groups ({}) must divide both channel counts ({} and {})", layer, groups,
                ungrouped_shape[0], ungrouped_shape[1]);
  }
  Shape shape = ungrouped_shape;
  shape[1] /= groups;
  return shape;
}

void register_affine_parameters(const Module& layer, const Shape& shape, bool has_bias) {
  layer.register_parameter("weight", make_materialized_variable(ones(shape)));
  if (has_bias) layer.register_parameter("bias", make_materialized_variable(zeros(shape)));
}

}  // namespace

Array Sequential::operator()(const Array& input) const {
  Array x = input;
  for (const auto& layer : *layers_) x = layer(x);
  return x;
}

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options) {
  check_non_negative_sizes("Linear", {in_features, out_features});
  register_weight_and_bias(*this, {out_features, in_features}, out_features, options.bias);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim) {
  check_non_negative_sizes("Embedding", {num_embeddings, embedding_dim});
  register_parameter("weight",
                     make_materialized_variable(random::normal({num_embeddings, embedding_dim})));
}

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
               const Conv1dLayerOptions& options)
    : options_(options) {
  register_weight_and_bias(
      *this,
      get_conv_weight_shape("Conv1d", {out_channels, in_channels, kernel_size}, options.groups),
      out_channels, options.bias);
}

Array Conv1d::operator()(const Array& input) const {
  return conv1d(input, weight(),
                {bias(), options_.stride, options_.padding, options_.dilation, options_.groups});
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
               const Conv2dLayerOptions& options)
    : options_(options) {
  const Shape shape{out_channels, in_channels, kernel_size.height, kernel_size.width};
  register_weight_and_bias(*this, get_conv_weight_shape("Conv2d", shape, options.groups),
                           out_channels, options.bias);
}

Array Conv2d::operator()(const Array& input) const {
  return conv2d(input, weight(),
                {bias(), options_.stride, options_.padding, options_.dilation, options_.groups});
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const ConvTranspose2dLayerOptions& options)
    : options_(options) {
  const Shape shape{in_channels, out_channels, kernel_size.height, kernel_size.width};
  register_weight_and_bias(*this, get_conv_weight_shape("ConvTranspose2d", shape, options.groups),
                           out_channels, options.bias);
}

Array ConvTranspose2d::operator()(const Array& input) const {
  return conv_transpose2d(input, weight(),
                          {bias(), options_.stride, options_.padding, options_.output_padding,
                           options_.groups, options_.dilation});
}

BatchNorm::BatchNorm(int64_t num_features, const BatchNormLayerOptions& options,
                     std::optional<int> spatial_rank)
    : options_(options), spatial_rank_(spatial_rank) {
  check_non_negative_sizes("BatchNorm", {num_features});
  if (options.affine) register_affine_parameters(*this, {num_features}, true);
  if (!options.track_running_stats) return;
  register_buffer("running_mean", make_materialized_variable(zeros({num_features})));
  register_buffer("running_var", make_materialized_variable(ones({num_features})));
  register_buffer("num_batches_tracked", make_materialized_variable(zeros({}, {.dtype = int64})));
}

Array BatchNorm::forward(const Module& state, const Array& input,
                         const BatchNormLayerOptions& options, std::optional<int> spatial_rank) {
  if (spatial_rank == 1 && input.ndim() != 2 && input.ndim() != 3)
    throw_error("BatchNorm1d: input must have rank 2 or 3, got shape {}", input.shape());
  if (spatial_rank == 2 && input.ndim() != 4)
    throw_error("BatchNorm2d: input must have rank 4, got shape {}", input.shape());
  const std::optional<Variable> running_mean = state.find("running_mean");
  const bool is_training = state.training();
  Array output = batch_norm(input, {.running_mean = running_mean,
                                    .running_var = state.find("running_var"),
                                    .weight = state.find("weight"),
                                    .bias = state.find("bias"),
                                    .training = is_training || !running_mean,
                                    .momentum = options.momentum,
                                    .eps = options.eps});
  if (const auto batch_count = state.find("num_batches_tracked"); batch_count && is_training)
    batch_count->set(batch_count->get() + 1);
  return output;
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormLayerOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
  check_non_negative_sizes("LayerNorm", shape_);
  if (options.elementwise_affine) register_affine_parameters(*this, shape_, options.bias);
}

Array LayerNorm::operator()(const Array& input) const {
  return layer_norm(input, shape_, {find("weight"), bias(), eps_});
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RmsNormLayerOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
  check_non_negative_sizes("RMSNorm", shape_);
  if (options.elementwise_affine) register_affine_parameters(*this, shape_, false);
}

Array RMSNorm::operator()(const Array& input) const {
  return rms_norm(input, shape_, {find("weight"), eps_});
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormLayerOptions& options)
    : num_groups_(num_groups), eps_(options.eps) {
  check_non_negative_sizes("GroupNorm", {num_channels});
  if (num_groups < 1) throw_error("GroupNorm: num_groups must be >= 1, got {}", num_groups);
  if (num_channels % num_groups != 0)
    throw_error("GroupNorm: num_groups ({}) must divide num_channels ({})", num_groups,
                num_channels);
  if (options.affine) register_affine_parameters(*this, {num_channels}, true);
}

Array GroupNorm::operator()(const Array& input) const {
  return group_norm(input, num_groups_, {find("weight"), bias(), eps_});
}

Dropout::Dropout(double p) : p_(p) {
  if (std::isnan(p) || p < 0 || p > 1) throw_error("Dropout: p must be in [0, 1], got {}", p);
}

Array Flatten::operator()(const Array& input) const {
  const Shape shape = input.ndim() == 0 ? Shape{1} : input.shape();
  const int start = normalize_axis("Flatten", start_dim, shape.size());
  const int end = normalize_axis("Flatten", end_dim, shape.size()) + 1;
  if (start >= end)
    throw_error("Flatten: start_dim ({}) must not come after end_dim ({})", start_dim, end_dim);
  return reshape(input, shape.slice(0, start) + Shape{shape.slice(start, end).product()} +
                            shape.slice(end, shape.size()));
}

}  // namespace treadle::nn
