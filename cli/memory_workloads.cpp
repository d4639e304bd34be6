// Memory-bound workloads. The byte counts assume one read of each input and one write of each
// output, except for softmax of columns and batch norm, which read their input twice.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "workloads.h"

namespace treadle::cli {
namespace {

using std::int64_t;

constexpr int64_t column_count = 4096;

// A strided 1-D view of one input.
struct StridedView {
  const std::vector<float>& values;
  int64_t offset, count, stride = 1;

  double operator[](int64_t i) const { return values[offset + i * stride]; }
  double sum(const std::function<double(double)>& f = std::identity{}) const {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += f((*this)[i]);
    return total;
  }
  double softmax(double x) const {
    return std::exp(x) / sum([](double y) { return std::exp(y); });
  }
};

double standardize(double x, const std::vector<StridedView>& views) {
  double count = 0;
  double total = 0;
  double sum_of_squares = 0;
  for (const StridedView& view : views) {
    count += static_cast<double>(view.count);
    total += view.sum();
    sum_of_squares += view.sum([](double y) { return y * y; });
  }
  const double mean = total / count;
  return (x - mean) / std::sqrt(sum_of_squares / count - mean * mean + 1e-5);
}

// Returns the in-bounds (tap, value) pairs of the square window of one output element.
std::vector<std::pair<int64_t, double>> gather_window(const std::vector<float>& image,
                                                      int64_t image_size, int64_t output_index,
                                                      int64_t kernel_size, int64_t stride,
                                                      int64_t padding) {
  const int64_t output_size = (image_size + 2 * padding - kernel_size) / stride + 1;
  std::vector<std::pair<int64_t, double>> values;
  for (int64_t tap = 0; tap < kernel_size * kernel_size; ++tap) {
    const int64_t y =
        output_index / output_size % output_size * stride + tap / kernel_size - padding;
    const int64_t x = output_index % output_size * stride + tap % kernel_size - padding;
    if (y >= 0 && y < image_size && x >= 0 && x < image_size)
      values.emplace_back(
          tap, image[(output_index / output_size / output_size * image_size + y) * image_size + x]);
  }
  return values;
}

// `shapes` returns the input shapes for a size divisor. `passes` is the memory traffic as a
// multiple of the first input's bytes.
Workload make_workload(std::string name, double passes,
                       const std::function<std::vector<Shape>(int64_t size_divisor)>& shapes,
                       const std::function<Array(const Arrays&)>& run,
                       const std::function<double(const HostInputs&, int64_t)>& expected) {
  return {std::move(name), [=](int64_t size_divisor) {
            Arrays inputs;
            for (const Shape& shape : shapes(size_divisor)) inputs.push_back(random::normal(shape));
            return WorkloadInstance{inputs, run, expected,
                                    passes * static_cast<double>(inputs[0].nbytes())};
          }};
}

auto make_matrix_shapes(size_t count) {
  return [=](int64_t size_divisor) {
    return std::vector(count, Shape{16384 / size_divisor, column_count});
  };
}

std::vector<Shape> make_image_shapes(int64_t size_divisor) {
  return {{std::max<int64_t>(64 / size_divisor, 1), 64, 112, 112}};
}

StridedView get_row(const HostInputs& x, int64_t i) {
  return {x[0], i * column_count, column_count};
}
StridedView get_column(const HostInputs& x, int64_t j) {
  return {x[0], j, std::ssize(x[0]) / column_count, column_count};
}

}  // namespace

std::vector<Workload> list_memory_workloads() {
  using Inputs = const Arrays&;
  using HostValues = const HostInputs&;
  return {
      make_workload(
          "add", 3, make_matrix_shapes(2), [](Inputs x) { return x[0] + x[1]; },
          [](HostValues x, int64_t i) { return double{x[0][i]} + x[1][i]; }),
      make_workload(
          "fused chain", 3,
          [](int64_t size_divisor) {
            return std::vector<Shape>{{16384 / size_divisor, column_count},
                                      {16384 / size_divisor, column_count},
                                      {column_count}};
          },
          [](Inputs x) { return nn::gelu(x[0] * x[1] + x[2], "tanh") * nn::sigmoid(x[1]); },
          [](HostValues x, int64_t i) {
            const double z = double{x[0][i]} * x[1][i] + x[2][i % column_count];
            return z / 2 *
                   (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (z + 0.044715 * z * z * z))) /
                   (1 + std::exp(-double{x[1][i]}));
          }),
      make_workload(
          "sum", 1, make_matrix_shapes(1), [](Inputs x) { return sum(x[0]); },
          [](HostValues x, int64_t) { return StridedView{x[0], 0, std::ssize(x[0])}.sum(); }),
      make_workload(
          "sum of columns", 1, make_matrix_shapes(1),
          [](Inputs x) { return sum(x[0], {.axis = 0}); },
          [](HostValues x, int64_t j) { return get_column(x, j).sum(); }),
      make_workload(
          "sum of short rows", 1.25, make_matrix_shapes(1),
          [](Inputs x) { return sum(reshape(x[0], {-1, 4}), {.axis = 1}); },
          [](HostValues x, int64_t i) { return StridedView{x[0], 4 * i, 4}.sum(); }),
      make_workload(
          "argmax of rows", 1, make_matrix_shapes(1),
          [](Inputs x) { return argmax(x[0], {.axis = 1}); },
          [](HostValues x, int64_t i) {
            const auto first = x[0].begin() + i * column_count;
            return static_cast<double>(std::max_element(first, first + column_count) - first);
          }),
      make_workload(
          "transpose", 2, make_matrix_shapes(1),
          [](Inputs x) { return copy(reshape(x[0], {-1, 8192}).T()); },
          [](HostValues x, int64_t i) {
            const int64_t row_count = std::ssize(x[0]) / 8192;
            return x[0][i % row_count * 8192 + i / row_count];
          }),
      make_workload(
          "concat", 4, make_matrix_shapes(2), [](Inputs x) { return concat(x, 1); },
          [](HostValues x, int64_t i) {
            return x[i / column_count % 2][i / column_count / 2 * column_count + i % column_count];
          }),
      make_workload(
          "softmax of rows", 2, make_matrix_shapes(1),
          [](Inputs x) { return nn::softmax(x[0], 1) * column_count; },
          [](HostValues x, int64_t i) {
            return get_row(x, i / column_count).softmax(x[0][i]) * column_count;
          }),
      make_workload(
          "softmax of columns", 3, make_matrix_shapes(1),
          [](Inputs x) { return nn::softmax(x[0], 0) * column_count; },
          [](HostValues x, int64_t i) {
            return get_column(x, i % column_count).softmax(x[0][i]) * column_count;
          }),
      make_workload(
          "layer norm", 2,
          [](int64_t size_divisor) {
            return std::vector<Shape>{
                {16384 / size_divisor, column_count}, {column_count}, {column_count}};
          },
          [](Inputs x) { return nn::layer_norm(x[0], {column_count}, {x[1], x[2]}); },
          [](HostValues x, int64_t i) {
            return standardize(x[0][i], {get_row(x, i / column_count)}) * x[1][i % column_count] +
                   x[2][i % column_count];
          }),
      make_workload(
          "batch norm", 3, make_image_shapes,
          [](Inputs x) { return nn::batch_norm(x[0], {.training = true}); },
          [](HostValues x, int64_t i) {
            constexpr int64_t channel_size = int64_t{112} * 112;
            std::vector<StridedView> channel_views;
            for (int64_t first = i / channel_size % 64 * channel_size; first < std::ssize(x[0]);
                 first += 64 * channel_size)
              channel_views.push_back({x[0], first, channel_size});
            return standardize(x[0][i], channel_views);
          }),
      make_workload(
          "max pool", 1.25, make_image_shapes,
          [](Inputs x) { return nn::max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); },
          [](HostValues x, int64_t i) {
            return std::ranges::max(gather_window(x[0], 112, i, 3, 2, 1), {},
                                    &std::pair<int64_t, double>::second)
                .second;
          }),
      make_workload(
          "average pool", 1.25, make_image_shapes, [](Inputs x) { return nn::avg_pool2d(x[0], 2); },
          [](HostValues x, int64_t i) {
            double total = 0;
            for (const auto& [tap, value] : gather_window(x[0], 112, i, 2, 2, 0))
              total += value / 4;
            return total;
          }),
      make_workload(
          "depthwise conv", 2,
          [](int64_t size_divisor) {
            return std::vector<Shape>{{std::max<int64_t>(32 / size_divisor, 1), 128, 56, 56},
                                      {128, 1, 3, 3}};
          },
          [](Inputs x) { return nn::conv2d(x[0], x[1], {.padding = 1, .groups = 128}); },
          [](HostValues x, int64_t i) {
            double total = 0;
            for (const auto& [tap, value] : gather_window(x[0], 56, i, 3, 1, 1))
              total += value * x[1][i / 56 / 56 % 128 * 9 + tap];
            return total;
          }),
      make_workload(
          "matrix-vector", 1,
          [](int64_t size_divisor) {
            return std::vector<Shape>{{8192 / size_divisor, 8192}, {8192}};
          },
          [](Inputs x) { return matmul(x[0], x[1]); },
          [](HostValues x, int64_t i) {
            double total = 0;
            for (int64_t k = 0; k < 8192; ++k) total += double{x[0][i * 8192 + k]} * x[1][k];
            return total;
          }),
  };
}

}  // namespace treadle::cli
