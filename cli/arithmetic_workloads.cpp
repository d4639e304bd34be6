// Compute-bound workloads, and a complete training step.
#include <algorithm>
#include <cmath>
#include <memory>

#include "workloads.h"

namespace treadle::cli {
namespace {

using std::int64_t;

double dot(const float* a, const float* b, int64_t count, int64_t b_stride = 1) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += double{a[k]} * b[k * b_stride];
  return total;
}

WorkloadInstance make_square_matmul(int64_t n, DType dtype) {
  return {{random::normal({n, n}, {.dtype = dtype}), random::normal({n, n}, {.dtype = dtype})},
          [](const Arrays& x) { return matmul(x[0], x[1]); },
          [n](const HostInputs& x, int64_t i) { return dot(&x[0][i / n * n], &x[1][i % n], n, n); },
          0,
          2 * std::pow(static_cast<double>(n), 3),
          dtype == float32 ? 1e-4 : 2e-3};
}

WorkloadInstance make_convolution(int64_t size_divisor) {
  constexpr int64_t image_size = 56;
  constexpr int64_t channels = 128;
  const Array image =
      random::normal({std::max<int64_t>(32 / size_divisor, 1), channels, image_size, image_size});
  const auto expected = [](const HostInputs& x, int64_t i) {
    const int64_t channel_index = i / (image_size * image_size);
    double total = 0;
    for (int64_t k = 0; k < channels * 9; ++k) {
      const int64_t y = i / image_size % image_size + k / 3 % 3 - 1;
      const int64_t z = i % image_size + k % 3 - 1;
      if (y < 0 || y >= image_size || z < 0 || z >= image_size) continue;
      total +=
          double{
              x[0][((channel_index / channels * channels + k / 9) * image_size + y) * image_size +
                   z]} *
          x[1][channel_index % channels * channels * 9 + k];
    }
    return total;
  };
  return {{image, random::normal({channels, channels, 3, 3})},
          [](const Arrays& x) { return nn::conv2d(x[0], x[1], {.padding = 1}); },
          expected,
          0,
          2.0 * 9 * channels * static_cast<double>(image.size())};
}

WorkloadInstance make_attention(int64_t size_divisor) {
  constexpr int64_t head_dim = 64;
  const int64_t length = std::max<int64_t>(2048 / size_divisor, 128);
  const Shape shape{std::max<int64_t>(8 / size_divisor, 1), 16, length, head_dim};
  const auto expected = [length](const HostInputs& x, int64_t i) {
    const int64_t head_offset = i / (length * head_dim) * length * head_dim;
    double weight_sum = 0;
    double total = 0;
    for (int64_t key = head_offset; key < head_offset + length * head_dim; key += head_dim) {
      const double weight = std::exp(dot(&x[0][i / head_dim * head_dim], &x[1][key], head_dim) / 8);
      weight_sum += weight;
      total += weight * x[2][key + i % head_dim];
    }
    return total / weight_sum;
  };
  return {{random::normal(shape), random::normal(shape), random::normal(shape)},
          [](const Arrays& x) { return nn::scaled_dot_product_attention(x[0], x[1], x[2]); },
          expected,
          0,
          4 * static_cast<double>(shape.product() * length)};
}

// Forward, cross-entropy, backward and Adam. The first loss is checked.
WorkloadInstance make_mlp_step(int64_t /*shrink*/) {
  constexpr int64_t batch = 128;
  const nn::Sequential model{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 256), nn::ReLU(),
                             nn::Linear(256, 10)};
  const auto adam = std::make_shared<optim::Adam>(model.parameters());
  HostInputs parameters;
  for (const Variable& parameter : model.parameters())
    parameters.push_back(parameter.get().to_vector<float>());

  const auto step = [=](const Arrays& x) {
    auto [loss, grads] =
        value_and_grad([&] { return nn::cross_entropy(model(x[0]), x[1]); }, model.parameters());
    adam->step(grads);
    return loss;
  };
  const auto expected = [=](const HostInputs& x, int64_t) {
    double loss = 0;
    for (int64_t image = 0; image < batch; ++image) {
      std::vector<float> values(x[0].begin() + image * 784, x[0].begin() + (image + 1) * 784);
      for (size_t layer = 0; layer < parameters.size(); layer += 2) {
        std::vector<float> next = parameters[layer + 1];
        for (size_t j = 0; j < next.size(); ++j) {
          next[j] += static_cast<float>(
              dot(values.data(), &parameters[layer][j * values.size()], std::ssize(values)));
          if (layer + 2 < parameters.size()) next[j] = std::max(next[j], 0.0F);
        }
        values = std::move(next);
      }
      double total = 0;
      for (const double logit : values) total += std::exp(logit);
      loss += (std::log(total) - values[static_cast<size_t>(x[1][image])]) / batch;
    }
    return loss;
  };
  return {{random::normal({batch, 784}), random::randint(0, 10, {batch})},
          step,
          expected,
          0,
          2.0 * batch * (2 * 784 * 256 + 3 * 256 * 266)};
}

}  // namespace

std::vector<Workload> list_arithmetic_workloads() {
  const auto make_matmul_factory = [](int64_t n, DType dtype) {
    return [=](int64_t size_divisor) {
      return make_square_matmul(std::min(n, std::max<int64_t>(4096 / size_divisor, 512)), dtype);
    };
  };
  return {{"matmul 256", make_matmul_factory(256, float32)},
          {"matmul 1024", make_matmul_factory(1024, float32)},
          {"matmul 4096", make_matmul_factory(4096, float32)},
          {"matmul 4096 float16", make_matmul_factory(4096, float16)},
          {"conv 3x3", make_convolution},
          {"attention", make_attention},
          {"MLP step", make_mlp_step}};
}

}  // namespace treadle::cli
