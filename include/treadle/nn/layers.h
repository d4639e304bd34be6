// The standard layers, with PyTorch's names, defaults, initialization and state_dict keys. Their
// parameters are created in float32 on the default device; `Module::to` changes either.
#pragma once

#include <functional>

#include "treadle/nn/functional.h"
#include "treadle/nn/module.h"

namespace treadle::nn {

template <class T>
concept Layer = std::is_invocable_r_v<Array, const T&, const Array&>;

// Calls modules or plain callables in sequence.
class Sequential : public Module {
 public:
  template <Layer... Layers>
  explicit(sizeof...(Layers) == 1) Sequential(const Layers&... layers) {
    (append(layers), ...);
  }

  template <Layer NextLayer>
  void append(const NextLayer& layer) const {
    if constexpr (std::derived_from<NextLayer, Module>)
      register_module(std::to_string(layers_->size()), layer);
    layers_->emplace_back(layer);
  }

  Array operator()(const Array& input) const;

 private:
  using LayerFunctions = std::vector<std::function<Array(const Array&)>>;
  std::shared_ptr<LayerFunctions> layers_ = std::make_shared<LayerFunctions>();
};

// Base class of layers with a "weight" parameter and an optional "bias" parameter.
class WeightedModule : public Module {
 public:
  Variable weight() const { return at("weight"); }
  std::optional<Variable> bias() const { return find("bias"); }
};

struct LinearOptions {
  bool bias = true;
};
class Linear : public WeightedModule {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Array operator()(const Array& input) const { return linear(input, weight(), bias()); }
};

class Embedding : public WeightedModule {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim);
  Array operator()(const Array& input) const { return embedding(input, weight()); }
};

struct Conv1dLayerOptions {
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t dilation = 1, groups = 1;
  bool bias = true;
};
class Conv1d : public WeightedModule {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dLayerOptions& options = {});
  Array operator()(const Array& input) const;

 private:
  Conv1dLayerOptions options_;
};

struct Conv2dLayerOptions {
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};
class Conv2d : public WeightedModule {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const Conv2dLayerOptions& options = {});
  Array operator()(const Array& input) const;

 private:
  Conv2dLayerOptions options_;
};

struct ConvTranspose2dLayerOptions {
  Size2d stride = 1, padding = 0, output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};
class ConvTranspose2d : public WeightedModule {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
                  const ConvTranspose2dLayerOptions& options = {});
  Array operator()(const Array& input) const;

 private:
  ConvTranspose2dLayerOptions options_;
};

struct BatchNormLayerOptions {
  double eps = 1e-5, momentum = 0.1;
  bool affine = true, track_running_stats = true;
};
// Accepts inputs of rank >= 2, with the channels on axis 1.
class BatchNorm : public WeightedModule {
 public:
  explicit BatchNorm(std::int64_t num_features, const BatchNormLayerOptions& options = {})
      : BatchNorm(num_features, options, std::nullopt) {}
  Array operator()(const Array& input) const {
    return forward(*this, input, options_, spatial_rank_);
  }
  // The forward pass for any module `state` that has BatchNorm's parameters and buffers. A
  // `spatial_rank` of 1 or 2 adds the rank check of BatchNorm1d or BatchNorm2d.
  static Array forward(const Module& state, const Array& input,
                       const BatchNormLayerOptions& options, std::optional<int> spatial_rank = {});

 protected:
  BatchNorm(std::int64_t num_features, const BatchNormLayerOptions& options,
            std::optional<int> spatial_rank);

 private:
  BatchNormLayerOptions options_;
  std::optional<int> spatial_rank_;
};

// Accepts (N, C) or (N, C, L).
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormLayerOptions& options = {})
      : BatchNorm(num_features, options, 1) {}
};

// Accepts (N, C, H, W).
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormLayerOptions& options = {})
      : BatchNorm(num_features, options, 2) {}
};

struct LayerNormLayerOptions {
  double eps = 1e-5;
  bool elementwise_affine = true, bias = true;
};
class LayerNorm : public WeightedModule {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormLayerOptions& options = {});
  template <std::integral Size>
  explicit LayerNorm(Size features, const LayerNormLayerOptions& options = {})
      : LayerNorm(Shape{static_cast<std::int64_t>(features)}, options) {}
  Array operator()(const Array& input) const;

 private:
  Shape shape_;
  double eps_;
};

struct RmsNormLayerOptions {
  std::optional<double> eps{};
  bool elementwise_affine = true;
};
class RMSNorm : public WeightedModule {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RmsNormLayerOptions& options = {});
  template <std::integral Size>
  explicit RMSNorm(Size features, const RmsNormLayerOptions& options = {})
      : RMSNorm(Shape{static_cast<std::int64_t>(features)}, options) {}
  Array operator()(const Array& input) const;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

struct GroupNormLayerOptions {
  double eps = 1e-5;
  bool affine = true;
};
class GroupNorm : public WeightedModule {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormLayerOptions& options = {});
  Array operator()(const Array& input) const;

 private:
  std::int64_t num_groups_;
  double eps_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Array operator()(const Array& input) const { return dropout(input, p_, training()); }

 private:
  double p_;
};

// Stateless layers are function objects, which `Sequential` also accepts.

struct Identity {
  Array operator()(const Array& input) const { return input; }
};
struct ReLU {
  Array operator()(const Array& input) const { return relu(input); }
};
struct SiLU {
  Array operator()(const Array& input) const { return silu(input); }
};
struct Sigmoid {
  Array operator()(const Array& input) const { return sigmoid(input); }
};
struct Tanh {
  Array operator()(const Array& input) const { return tanh(input); }
};
struct LeakyReLU {
  double negative_slope = 0.01;
  Array operator()(const Array& input) const { return leaky_relu(input, negative_slope); }
};
struct GELU {
  std::string approximate = "none";
  Array operator()(const Array& input) const { return gelu(input, approximate); }
};
struct Softplus {
  double beta = 1, threshold = 20;
  Array operator()(const Array& input) const { return softplus(input, beta, threshold); }
};
struct Softmax {
  std::int64_t dim = -1;
  Array operator()(const Array& input) const { return softmax(input, dim); }
};
struct LogSoftmax {
  std::int64_t dim = -1;
  Array operator()(const Array& input) const { return log_softmax(input, dim); }
};
struct Flatten {
  std::int64_t start_dim = 1, end_dim = -1;
  Array operator()(const Array& input) const;
};

class MaxPool2d {
 public:
  explicit MaxPool2d(Size2d kernel_size, const MaxPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Array operator()(const Array& input) const { return max_pool2d(input, kernel_size_, options_); }

 private:
  Size2d kernel_size_;
  MaxPool2dOptions options_;
};

class AvgPool2d {
 public:
  explicit AvgPool2d(Size2d kernel_size, const AvgPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Array operator()(const Array& input) const { return avg_pool2d(input, kernel_size_, options_); }

 private:
  Size2d kernel_size_;
  AvgPool2dOptions options_;
};

class AdaptiveAvgPool2d {
 public:
  explicit AdaptiveAvgPool2d(Size2d output_size) : output_size_(output_size) {}
  Array operator()(const Array& input) const { return adaptive_avg_pool2d(input, output_size_); }

 private:
  Size2d output_size_;
};

class Upsample {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  Array operator()(const Array& input) const { return interpolate(input, options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace treadle::nn
