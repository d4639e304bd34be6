// Nearest and linear interpolation: by one gather per axis, or by a fused linear kernel.
#include "kernels/movement/interpolate.h"

#include <cmath>

#include "kernels/core/fused_op.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"
#include "treadle/nn/functional.h"

namespace treadle::nn {

using namespace ops;

namespace {

// Above this many outputs per input pixel, the gradient kernel has few threads with long sums.
constexpr int64_t max_fused_upsampling_factor = 64;

struct AxisResize {
  int axis;
  int64_t input_size, output_size;
  double step;  // the distance between output samples, in input pixels
};

// Returns the entry for `axis`. `values` has one entry per spatial axis, or one for all.
auto get_axis_value(std::string_view name, const auto& values, int axis, const Shape& shape) {
  const int count = static_cast<int>(values.size());
  if (count != 1 && count != shape.size() - 2)
    throw_error("interpolate: {} must have 1 or {} values for input.shape {}, got {}", name,
                shape.size() - 2, shape, count);
  return values[count == 1 ? 0 : axis - 2];
}

AxisResize make_axis_resize(const Shape& shape, int axis, const InterpolateOptions& options) {
  const auto input_size = static_cast<double>(shape[axis]);
  const bool is_scaled = options.size.empty();
  const double factor =
      is_scaled ? get_axis_value("scale_factor", options.scale_factor, axis, shape) : 0;
  const double output_size =
      is_scaled ? std::floor(input_size * factor)
                : static_cast<double>(get_axis_value("size", options.size, axis, shape));
  if (input_size < 1 || !(output_size >= 1 && output_size <= INT32_MAX))
    throw_error("interpolate: cannot resize axis {} of shape {} to {}: sizes must be in [1, 2^31)",
                axis, shape, output_size);
  const double step = options.align_corners ? (input_size - 1) / std::max(output_size - 1, 1.0)
                      : is_scaled && output_size != input_size ? 1 / factor
                                                               : input_size / output_size;
  return {axis, shape[axis], static_cast<int64_t>(output_size), step};
}

bool is_integer_upsampling(const AxisResize& resize) {
  const int64_t repeat_count = resize.output_size / resize.input_size;
  return resize.output_size % resize.input_size == 0 &&
         resize.step == 1 / static_cast<double>(repeat_count);
}

// Upsamples all axes in one copy, whose gradient is one reduction.
Array upsample_by_broadcast(const Array& x, const std::vector<AxisResize>& resizes,
                            const Shape& output_shape) {
  Shape expanded_shape{x.shape(0) * x.shape(1)};
  Shape broadcast_shape = expanded_shape;
  for (const AxisResize& resize : resizes) {
    expanded_shape = expanded_shape + Shape{resize.input_size, 1};
    broadcast_shape =
        broadcast_shape + Shape{resize.input_size, resize.output_size / resize.input_size};
  }
  return reshape(broadcast_to(reshape(x, expanded_shape), broadcast_shape), output_shape);
}

Array make_output_indices(const Array& x, const AxisResize& resize, DType dtype) {
  return astype(make_axis_iota("interpolate", 0, 1, resize.output_size, get_context(x)), dtype);
}

Array get_lower_index(const Array& source_coordinate, const AxisResize& resize) {
  return minimum(astype(source_coordinate, int32), resize.input_size - 1);
}

Array resize_nearest(const Array& x, const AxisResize& resize) {
  return take(x, get_lower_index(make_output_indices(x, resize, float32) * resize.step, resize),
              resize.axis);
}

// Returns the input coordinate of each output sample. The first few may be negative.
Array compute_source_coordinates(const Array& x, const AxisResize& resize, bool align_corners) {
  const double pixel_center = align_corners ? 0 : 0.5;
  return fma(make_output_indices(x, resize, get_float_compute_dtype(x.dtype())) + pixel_center,
             resize.step, -pixel_center);
}

Array resize_axis_linear(const Array& x, const AxisResize& resize, bool align_corners) {
  const Array source_coordinate = maximum(compute_source_coordinates(x, resize, align_corners), 0);
  const Array lower_index = get_lower_index(source_coordinate, resize);
  const Array weight =
      reshape(source_coordinate - lower_index,
              Shape{resize.output_size} + Dims::filled(x.ndim() - resize.axis - 1, 1));
  return take(x, lower_index, resize.axis) * (1 - weight) +
         take(x, minimum(lower_index + 1, resize.input_size - 1), resize.axis) * weight;
}

Array resize_linear(const Array& input, const std::vector<AxisResize>& resizes, const Shape& shape,
                    bool align_corners) {
  const auto decomposition = [=](Arrays x) {
    for (const AxisResize& resize : resizes) x[0] = resize_axis_linear(x[0], resize, align_corners);
    return x;
  };
  // Gathers can be partitioned along any axis, the fused kernel only along batch and channels.
  const int64_t max_spatial_size = std::max(input.shape().slice(2, shape.size()).product(),
                                            shape.slice(2, shape.size()).product());
  const Capabilities& capabilities = input.device().capabilities();
  // The fused kernel computes in float32.
  if (resizes.empty() || input.dtype() == float64 ||
      max_spatial_size > kernels::get_max_binding_elements(capabilities, float32) / 2)
    return decomposition({input})[0];

  Arrays source_coordinates;
  Dims axes;
  int64_t upsampling_factor = 1;
  for (const AxisResize& resize : resizes) {
    source_coordinates.push_back(compute_source_coordinates(input, resize, align_corners));
    axes.push_back(resize.axis);
    upsampling_factor *= ceil_div(resize.output_size, resize.input_size);
  }
  const auto call_kernel = [=](kernels::PrimitivePtr kernel, const Array& x,
                               const Shape& output_shape) {
    Arrays inputs = source_coordinates;
    inputs.insert(inputs.begin(), x);
    return call_primitive("interpolate", std::move(kernel), inputs, {{float32, output_shape}});
  };
  return record_gradient(call_kernel(kernels::make_interpolate(axes), input, shape)[0], {input},
                         [=](const Array& g, const Array&) {
                           return is_tracked(g) || upsampling_factor > max_fused_upsampling_factor
                                      ? vjp(decomposition, {input}).pullback({g})
                                      : call_kernel(kernels::make_interpolate_gradient(axes), g,
                                                    input.shape());
                         });
}

void check_options(const Shape& shape, const InterpolateOptions& options) {
  if (shape.size() < 3 || shape.size() > 5)
    throw_error("interpolate: input must have rank 3, 4 or 5, got shape {}", shape);
  const char* linear_mode = std::array{"linear", "bilinear", "trilinear"}.at(shape.size() - 3);
  if (options.mode != "nearest" && options.mode != linear_mode) {
    throw_error("interpolate: for input.shape {}, mode must be 'nearest' or '{}', got '{}'", shape,
                linear_mode, options.mode);
  }
  if (options.mode == "nearest" && options.align_corners)
    throw_error("interpolate: align_corners is not supported with mode 'nearest'");
  if (options.size.empty() == options.scale_factor.empty())
    throw_error("interpolate: exactly one of size and scale_factor must be given");
}

}  // namespace

Array interpolate(const Array& input, const InterpolateOptions& options) {
  check_options(input.shape(), options);
  const bool is_nearest = options.mode == "nearest";
  if (!is_nearest) require_floating("interpolate", input);
  Shape shape = input.shape();
  std::vector<AxisResize> resizes;
  // Resize the last axis first: its gathers are the most expensive, so they get the smallest array.
  for (int axis = input.ndim() - 1; axis >= 2; --axis)
    shape[axis] = resizes.emplace_back(make_axis_resize(input.shape(), axis, options)).output_size;
  check_shape("interpolate", shape);
  if (is_nearest && std::ranges::all_of(resizes, is_integer_upsampling))
    return upsample_by_broadcast(input, {resizes.rbegin(), resizes.rend()}, shape);

  std::erase_if(resizes,
                [](const AxisResize& resize) { return resize.output_size == resize.input_size; });
  if (!is_nearest)
    return astype(resize_linear(input, resizes, shape, options.align_corners), input.dtype());
  Array x = input;
  for (const AxisResize& resize : resizes) x = resize_nearest(x, resize);
  return x;
}

}  // namespace treadle::nn
