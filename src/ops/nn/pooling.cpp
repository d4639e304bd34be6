// Max, average and adaptive average pooling, with their gradients.
#include "kernels/conv/pooling.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/convolution.h"
#include "ops/shape/view.h"
#include "treadle/reduction.h"

namespace treadle::nn {

using namespace ops;
using kernels::Window;
using kernels::WindowAxis;

namespace {

Shape get_leading_shape(const Array& x) { return x.shape().slice(0, x.ndim() - 2); }

void check_image(std::string_view op, const Array& input) {
  require_floating(op, input);
  if (input.ndim() != 3 && input.ndim() != 4)
    throw_error("{}: input must have rank 3 or 4, got shape {}", op, input.shape());
}

Window make_pool_window(std::string_view op, const Array& input, Size2d kernel_size,
                        std::optional<Size2d> stride, Size2d padding, Size2d dilation) {
  check_image(op, input);
  const Window window =
      make_window(op, kernel_size, stride.value_or(kernel_size), padding, dilation);
  if (2 * padding.height > kernel_size.height || 2 * padding.width > kernel_size.width)
    throw_error("{}: padding ({}, {}) must be at most half of kernel_size ({}, {})", op,
                padding.height, padding.width, kernel_size.height, kernel_size.width);
  return window;
}

Array flatten_spatial_axes(const Array& x) {
  return reshape(x, get_leading_shape(x) + Shape{x.shape(-2) * x.shape(-1)});
}

Array max_unpool(const Array& gradient, const Array& max_indices, const Window& window,
                 const Shape& shape) {
  const Array result =
      call_primitive("max_pool2d", kernels::make_max_pool_backward(window), {gradient, max_indices},
                     {{get_float_compute_dtype(gradient.dtype()), shape}})[0];
  return record_gradient(result, {gradient}, [max_indices](const Array& g, const Array&) {
    return Arrays{
        reshape(take_along_axis(flatten_spatial_axes(g), flatten_spatial_axes(max_indices)),
                max_indices.shape())};
  });
}

// Returns the number of taps along `axis` that count towards the average of each window.
Array compute_divisors(const Array& input, const WindowAxis& window_axis, int axis,
                       int64_t output_count, bool count_padding) {
  const int64_t counted_padding = count_padding ? window_axis.padding : 0;
  const int64_t end = input.shape(axis - 2) + counted_padding;
  if (counted_padding == window_axis.padding &&
      (output_count - 1) * window_axis.stride - window_axis.padding + window_axis.kernel_size <=
          end)
    return make_constant(window_axis.kernel_size, int32);
  const Array starts =
      make_axis_iota("avg_pool2d", axis, 2, output_count, get_context(input)) * window_axis.stride -
      window_axis.padding;
  return minimum(starts + window_axis.kernel_size, end) - maximum(starts, -counted_padding);
}

// Averages `axis` over `output_count` windows that together cover it.
Array adaptive_pool_axis(const Array& x, int axis, int64_t output_count) {
  const int64_t input_count = x.shape(axis);
  std::vector<int64_t> starts;
  std::vector<int64_t> lengths;
  for (int64_t i = 0; i < output_count; ++i) {
    starts.push_back(i * input_count / output_count);
    lengths.push_back(ceil_div((i + 1) * input_count, output_count) - starts.back());
  }
  const Shape trailing = Dims::filled(x.ndim() - axis - 1, 1);
  const Array length = asarray(lengths, {output_count, 1}, {int32, x.device()});
  const Array tap_indices = make_axis_iota("adaptive_avg_pool2d", 1, 2,
                                           *std::ranges::max_element(lengths), get_context(x));
  const Array windows = take(
      x, asarray(starts, {output_count, 1}, {int32, x.device()}) + minimum(tap_indices, length - 1),
      axis);
  const Array is_in_window =
      reshape(tap_indices < length, Shape{output_count, tap_indices.size()} + trailing);
  return sum(where(is_in_window, windows, 0), {axis + 1}) /
         reshape(length, Shape{output_count} + trailing);
}

}  // namespace

Array max_pool2d(const Array& input, Size2d kernel_size, const MaxPool2dOptions& options) {
  const Window window = make_pool_window("max_pool2d", input, kernel_size, options.stride,
                                         options.padding, options.dilation);
  const Shape shape = get_leading_shape(input) +
                      compute_output_size("max_pool2d", window, input.shape(), options.ceil_mode);
  const Arrays results =
      call_primitive("max_pool2d", kernels::make_max_pool(window), {ensure_contiguous_rows(input)},
                     {{input.dtype(), shape}, {int32, shape}});
  return record_gradient(
      results[0], {input},
      [=, max_indices = results[1], input_shape = input.shape()](const Array& g, const Array&) {
        return Arrays{max_unpool(g, max_indices, window, input_shape)};
      });
}

Array avg_pool2d(const Array& input, Size2d kernel_size, const AvgPool2dOptions& options) {
  const Window window =
      make_pool_window("avg_pool2d", input, kernel_size, options.stride, options.padding, 1);
  const Shape size = compute_output_size("avg_pool2d", window, input.shape(), options.ceil_mode);
  const Array channels =
      reshape(input, {get_leading_shape(input).product(), 1, 1, input.shape(-2), input.shape(-1)});
  const DType accumulator = get_accumulator_dtype(input.dtype());
  const Array sums = convolve(
      channels, make_constant(1, accumulator, {1, 1, 1, kernel_size.height, kernel_size.width}),
      window, size, make_gemm_dtypes(accumulator));
  const Array counts =
      compute_divisors(input, window.height, 0, size[0], options.count_include_pad) *
      compute_divisors(input, window.width, 1, size[1], options.count_include_pad);
  return astype(reshape(sums, get_leading_shape(input) + size) / counts, input.dtype());
}

Array adaptive_avg_pool2d(const Array& input, Size2d output_size) {
  check_image("adaptive_avg_pool2d", input);
  const auto [height, width] = output_size;
  const Shape shape = get_leading_shape(input) + Shape{height, width};
  check_shape("adaptive_avg_pool2d", shape);
  if (input.shape(-2) == 0 || input.shape(-1) == 0)
    throw_error("adaptive_avg_pool2d: input height and width must be positive, got shape {}",
                input.shape());
  if (shape.product() == 0) return make_constant(0, input.dtype(), shape, get_context(input));
  if (input.shape(-2) % height == 0 && input.shape(-1) % width == 0) {
    return mean(reshape(input, get_leading_shape(input) + Shape{height, input.shape(-2) / height,
                                                                width, input.shape(-1) / width}),
                {{-3, -1}});
  }
  return astype(
      adaptive_pool_axis(adaptive_pool_axis(astype(input, get_float_compute_dtype(input.dtype())),
                                            input.ndim() - 2, height),
                         input.ndim() - 1, width),
      input.dtype());
}

}  // namespace treadle::nn
