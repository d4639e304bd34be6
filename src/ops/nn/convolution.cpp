// Convolution, transposed convolution and their gradients. Two primitives suffice, the forward
// convolution and the filter gradient, because the gradients of each are again one of the two.
#include "ops/nn/convolution.h"

#include "kernels/conv/convolution.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/padding.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/reduction.h"

namespace treadle {

using namespace ops;
using kernels::GemmDTypes;
using kernels::Window;
using kernels::WindowAxis;

namespace {

// Keeps every index into a padded, input-dilated image within 32 bits.
constexpr int64_t max_window_parameter = 1 << 24;

Shape get_spatial_size(const Array& image) {
  return image.shape().slice(image.ndim() - 2, image.ndim());
}

// The window of the transposed convolution: stride and input dilation are swapped.
Window reverse_for_transpose(const Window& window) {
  const auto reverse_axis = [](const WindowAxis& window_axis) {
    return WindowAxis{window_axis.kernel_size, window_axis.input_dilation,
                      window_axis.get_dilated_size() - 1 - window_axis.padding,
                      window_axis.dilation, window_axis.stride};
  };
  return {reverse_axis(window.height), reverse_axis(window.width)};
}
Array reverse_for_transpose(const Array& filters) {
  return flip(permute_dims(filters, {0, 2, 1, 3, 4}), {3, 4});
}

Array convolve_transposed(const Array& image, const Array& filters, const Window& window,
                          const Shape& output_size, const GemmDTypes& dtypes) {
  return convolve(image, reverse_for_transpose(filters), reverse_for_transpose(window), output_size,
                  dtypes);
}

Array convolve_direct(const Array& image, const Array& filters, const Window& window,
                      const Shape& output_size, const GemmDTypes& dtypes) {
  const bool is_depthwise = filters.shape(2) == 1 && should_use_stencil(window, filters.shape(1));
  const Array channels_last_filters = permute_dims(filters, {0, 1, 3, 4, 2});
  const Shape shape = Shape{image.shape(0), filters.shape(0), filters.shape(1)} + output_size;
  return call_primitive(
      "conv2d",
      is_depthwise ? kernels::make_depthwise_convolution(dtypes, window)
                   : kernels::make_convolution(dtypes, window),
      {is_depthwise ? ensure_contiguous_rows(image) : image, channels_last_filters},
      {{dtypes.accumulator, shape}})[0];
}

// Polyphase decomposition of one axis. With input dilation, an output reads only every
// `input_dilation`-th tap, and its phase determines which. With the outputs in blocks of
// `input_dilation`, each phase is a convolution without input dilation.
struct PolyphaseAxis {
  PolyphaseAxis(const WindowAxis& window_axis, int64_t output_count)
      : period(window_axis.input_dilation) {
    const int64_t phase_offset = period - 1 - window_axis.padding;
    crop_offset = (phase_offset % period + period) % period;
    block_count = ceil_div(crop_offset + output_count, period);
    // Phase a has the taps a, a + period, ... and the index period - 1 - a in its block.
    const int64_t long_phase_count = window_axis.kernel_size % period;
    const auto add_group = [&](int64_t first_phase, int64_t phase_count, int64_t tap_count) {
      if (phase_count > 0 && tap_count > 0)
        groups.push_back(
            {first_phase, phase_count, {tap_count, 1, (crop_offset - phase_offset) / period}});
    };
    add_group(0, long_phase_count, window_axis.kernel_size / period + 1);
    add_group(long_phase_count, period - long_phase_count, window_axis.kernel_size / period);
  }

  // Phases with the same tap count, computed by one convolution as additional output channels.
  struct PhaseGroup {
    int64_t first_phase, phase_count;
    WindowAxis window_axis;
  };
  int64_t period, crop_offset, block_count;
  std::vector<PhaseGroup> groups;
};

Array convolve_polyphase(const Array& image, const Array& filters, const Window& window,
                         const Shape& output_size, const GemmDTypes& dtypes) {
  const PolyphaseAxis phases_y(window.height, output_size[0]);
  const PolyphaseAxis phases_x(window.width, output_size[1]);
  const Shape leading_shape{image.shape(0), filters.shape(0), filters.shape(1)};
  const Shape blocked_shape = leading_shape + Shape{phases_y.block_count, phases_y.period,
                                                    phases_x.block_count, phases_x.period};
  check_shape("conv2d", blocked_shape);
  const Dims strides = Layout::make_contiguous(filters.shape()).strides;

  std::vector<SliceUpdate> updates;
  for (const PolyphaseAxis::PhaseGroup& y : phases_y.groups) {
    for (const PolyphaseAxis::PhaseGroup& x : phases_x.groups) {
      const Shape phase_filter_shape{filters.shape(2), y.window_axis.kernel_size,
                                     x.window_axis.kernel_size};
      const Layout phase_filter_layout{
          leading_shape.slice(1, 3) + Shape{y.phase_count, x.phase_count} + phase_filter_shape,
          {strides[0], strides[1], strides[3], 1, strides[2], strides[3] * phases_y.period,
           phases_x.period},
          y.first_phase * strides[3] + x.first_phase};
      const Array stacked_filters =
          reshape(make_view(filters, phase_filter_layout),
                  Shape{leading_shape[1], leading_shape[2] * y.phase_count * x.phase_count} +
                      phase_filter_shape);
      const Array result = convolve_direct(image, stacked_filters, {y.window_axis, x.window_axis},
                                           {phases_y.block_count, phases_x.block_count}, dtypes);
      updates.push_back(
          {permute_dims(
               reshape(result, leading_shape + Shape{y.phase_count, x.phase_count,
                                                     phases_y.block_count, phases_x.block_count}),
               {0, 1, 2, 5, 3, 6, 4}),
           Layout::make_contiguous(blocked_shape)
               .slice_axis(4, phases_y.period - 1 - y.first_phase, y.phase_count, -1)
               .slice_axis(6, phases_x.period - 1 - x.first_phase, x.phase_count, -1)});
    }
  }
  const Array uncropped =
      reshape(update_slices(make_constant(0, dtypes.accumulator, blocked_shape, get_context(image)),
                            updates),
              leading_shape + Shape{phases_y.block_count * phases_y.period,
                                    phases_x.block_count * phases_x.period});
  return slice_axis(slice_axis(uncropped, {3, phases_y.crop_offset, output_size[0]}),
                    {4, phases_x.crop_offset, output_size[1]});
}

// For one input channel per group: a sum over a strided window view, which fuses to one reduction.
Array compute_depthwise_filter_gradient(const Array& image, const Array& gradient,
                                        const Window& window, const GemmDTypes& dtypes) {
  const Shape& shape = gradient.shape();
  const auto get_pad_width = [&](const WindowAxis& window_axis, int axis) {
    return PadWidth{
        window_axis.padding,
        std::max<int64_t>((shape[axis] - 1) * window_axis.stride + window_axis.get_dilated_size() -
                              window_axis.padding - image.shape(axis),
                          0)};
  };
  const Array padded =
      pad(image, {{}, {}, {}, get_pad_width(window.height, 3), get_pad_width(window.width, 4)});
  const Dims strides = Layout::make_contiguous(padded.shape()).strides;
  const auto& [axis_y, axis_x] = window;
  const Layout windows{
      {shape[1], 1, axis_y.kernel_size, axis_x.kernel_size, shape[0], shape[3], shape[4]},
      {strides[1], 0, strides[3] * axis_y.dilation, axis_x.dilation, strides[0],
       strides[3] * axis_y.stride, axis_x.stride}};
  const Array weights = reshape(permute_dims(gradient, {1, 2, 0, 3, 4}),
                                {shape[1], shape[2], 1, 1, shape[0], shape[3], shape[4]});
  return expand_dims(
      sum(astype(make_view(padded, windows), dtypes.accumulator) * weights, {{4, 5, 6}}), 2);
}

Array compute_filter_gradient(const Array& image, const Array& gradient, const Window& window,
                              const GemmDTypes& dtypes) {
  // An input-dilated image is mostly zeros; the transposed window skips them by its stride.
  if (window.height.input_dilation * window.width.input_dilation >
      window.height.stride * window.width.stride)
    return reverse_for_transpose(
        compute_filter_gradient(gradient, image, reverse_for_transpose(window), dtypes));
  const auto is_dense = [](const WindowAxis& window_axis) {
    return window_axis.input_dilation == 1 && window_axis.padding >= 0;
  };
  const bool is_depthwise = image.shape(2) == 1 && gradient.shape(2) <= 2 &&
                            is_dense(window.height) && is_dense(window.width) &&
                            gradient.size() <= max_elements / window.get_tap_count();
  const Shape shape{image.shape(1), gradient.shape(2), image.shape(2), window.height.kernel_size,
                    window.width.kernel_size};
  const Array result = is_depthwise
                           ? compute_depthwise_filter_gradient(
                                 stop_gradient(image), stop_gradient(gradient), window, dtypes)
                           : call_primitive("conv2d", kernels::make_filter_gradient(dtypes, window),
                                            {image, gradient}, {{dtypes.accumulator, shape}})[0];
  return record_gradient(result, {image, gradient}, [=](const Array& g, const Array&) {
    const GemmDTypes gradient_dtypes = dtypes.get_gradient_dtypes();
    return Arrays{
        convolve_transposed(gradient, g, window, get_spatial_size(image), gradient_dtypes),
        convolve(image, g, window, get_spatial_size(gradient), gradient_dtypes)};
  });
}

// Validates the arguments of a convolution, and reshapes them to have an explicit group axis.
class GroupedConvolution {
 public:
  // If `is_transposed`, axis 0 of `weight` is the input channels.
  GroupedConvolution(std::string_view op, const Array& input, const Array& weight,
                     const std::optional<Array>& bias, int64_t groups, bool is_transposed)
      : op_(op), bias_(bias), is_batched_(input.ndim() == 4) {
    require_floating(op, input);
    require_floating(op, weight);
    if (input.ndim() != 3 && input.ndim() != 4)
      throw_error("{}: input must have rank 3 or 4, got shape {}", op, input.shape());
    if (weight.ndim() != 4)
      throw_error("{}: weight must have rank 4, got shape {}", op, weight.shape());
    if (groups < 1 || groups > max_elements || weight.shape(0) % groups != 0)
      throw_error("{}: groups ({}) must be a positive divisor of weight.shape[0] ({})", op, groups,
                  weight.shape(0));
    const int64_t channels = is_transposed ? weight.shape(0) : weight.shape(1) * groups;
    if (input.shape(-3) != channels)
      throw_error("{}: input must have {} channels for weight.shape {} and groups={}, got shape {}",
                  op, channels, weight.shape(), groups, input.shape());
    const Array converted_input = cast_to_weight_dtype(input, weight);
    dtype = result_type(converted_input.dtype(), weight.dtype());
    if (bias) dtype = result_type(dtype, bias->dtype());
    filters = reshape(astype(weight, dtype),
                      Shape{groups, weight.shape(0) / groups} + weight.shape().slice(1, 4));
    image = split_groups(astype(converted_input, dtype));
  }

  Array split_groups(const Array& x) const {
    return reshape(
        x, Shape{is_batched_ ? x.shape(0) : 1, filters.shape(0), x.shape(-3) / filters.shape(0)} +
               get_spatial_size(x));
  }
  Shape merge_group_axes(const Shape& shape) const {
    return (is_batched_ ? Shape{shape[0]} : Shape{}) +
           Shape{shape[1] * shape[2], shape[3], shape[4]};
  }
  nn::Size2d get_kernel_size() const { return {filters.shape(3), filters.shape(4)}; }

  Array finalize_output(const Array& grouped) const {
    const Array y = reshape(grouped, merge_group_axes(grouped.shape()));
    if (!bias_) return astype(y, dtype);
    if (bias_->shape() != Shape{y.shape(-3)})
      throw_error("{}: bias must have shape ({},), got {}", op_, y.shape(-3), bias_->shape());
    return astype(y + reshape(*bias_, {y.shape(-3), 1, 1}), dtype);
  }

  DType dtype;
  Array image, filters;

 private:
  std::string_view op_;
  std::optional<Array> bias_;
  bool is_batched_;
};

Array compute_convolution(std::string_view op, const Array& input, const Array& weight,
                          const nn::Conv2dOptions& options) {
  const auto [padded, padding] = resolve_padding(op, input, weight, options);
  const GroupedConvolution grouped_conv(op, padded, weight, options.bias, options.groups, false);
  const Window window =
      make_window(op, grouped_conv.get_kernel_size(), options.stride, padding, options.dilation);
  return grouped_conv.finalize_output(convolve(grouped_conv.image, grouped_conv.filters, window,
                                               compute_output_size(op, window, padded.shape()),
                                               make_gemm_dtypes(grouped_conv.dtype)));
}

}  // namespace

Array ops::ensure_contiguous_rows(const Array& image) {
  return image.shape(-1) == 1 || get_layout(image).get_innermost_axis() == image.ndim() - 1
             ? image
             : materialize(image);
}

Window ops::make_window(std::string_view op, nn::Size2d kernel_size, nn::Size2d stride,
                        nn::Size2d padding, nn::Size2d dilation) {
  const auto check_range = [&](const char* parameter_name, nn::Size2d value, int64_t min_value) {
    if (std::min(value.height, value.width) < min_value ||
        std::max(value.height, value.width) > max_window_parameter) {
      throw_error("{}: {} must be in [{}, {}], got ({}, {})", op, parameter_name, min_value,
                  max_window_parameter, value.height, value.width);
    }
  };
  check_range("kernel_size", kernel_size, 1);
  check_range("stride", stride, 1);
  check_range("padding", padding, 0);
  check_range("dilation", dilation, 1);
  return {{kernel_size.height, stride.height, padding.height, dilation.height},
          {kernel_size.width, stride.width, padding.width, dilation.width}};
}

Shape ops::compute_output_size(std::string_view op, const Window& window, const Shape& input_shape,
                               bool ceil_mode) {
  const auto count_outputs = [&](const WindowAxis& window_axis, int64_t input_count) {
    const int64_t max_start = input_count + 2 * window_axis.padding -
                              window_axis.get_dilated_size() +
                              (ceil_mode ? window_axis.stride - 1 : 0);
    if (max_start < 0 || input_count == 0)
      throw_error(
          "{}: the dilated kernel size ({}, {}) does not fit input.shape {} with its padding", op,
          window.height.get_dilated_size(), window.width.get_dilated_size(), input_shape);
    // A window must not start in the trailing padding.
    const int64_t last_output = max_start / window_axis.stride;
    return ceil_mode && last_output * window_axis.stride >= input_count + window_axis.padding
               ? last_output
               : last_output + 1;
  };
  return {count_outputs(window.height, input_shape[-2]),
          count_outputs(window.width, input_shape[-1])};
}

Array ops::convolve(const Array& image, const Array& filters, const Window& window,
                    const Shape& output_size, const GemmDTypes& dtypes) {
  const auto has_unit_steps = [](const WindowAxis& window_axis) {
    return window_axis.stride == 1 && window_axis.dilation == 1;
  };
  const bool uses_polyphase = window.height.input_dilation * window.width.input_dilation > 1 &&
                              has_unit_steps(window.height) && has_unit_steps(window.width) &&
                              filters.shape(2) > 1;
  const Array result = (uses_polyphase ? convolve_polyphase : convolve_direct)(
      stop_gradient(image), stop_gradient(filters), window, output_size, dtypes);
  return record_gradient(result, {image, filters}, [=](const Array& g, const Array&) {
    const GemmDTypes gradient_dtypes = dtypes.get_gradient_dtypes();
    return Arrays{convolve_transposed(g, filters, window, get_spatial_size(image), gradient_dtypes),
                  compute_filter_gradient(image, g, window, gradient_dtypes)};
  });
}

Array nn::conv2d(const Array& input, const Array& weight, const Conv2dOptions& options) {
  return compute_convolution("conv2d", input, weight, options);
}

Array nn::conv1d(const Array& input, const Array& weight, const Conv1dOptions& options) {
  if (input.ndim() != 2 && input.ndim() != 3)
    throw_error("conv1d: input must have rank 2 or 3, got shape {}", input.shape());
  if (weight.ndim() != 3)
    throw_error("conv1d: weight must have rank 3, got shape {}", weight.shape());
  const Conv2dOptions options_2d{
      options.bias,
      {1, options.stride},
      options.padding.is_same ? Padding2d("same") : Padding2d(0, options.padding.size),
      {1, options.dilation},
      options.groups};
  return squeeze(
      compute_convolution("conv1d", expand_dims(input, -2), expand_dims(weight, -2), options_2d),
      -2);
}

Array nn::conv_transpose2d(const Array& input, const Array& weight,
                           const ConvTranspose2dOptions& options) {
  const GroupedConvolution grouped_conv("conv_transpose2d", input, weight, options.bias,
                                        options.groups, true);
  const Window window = make_window("conv_transpose2d", grouped_conv.get_kernel_size(),
                                    options.stride, options.padding, options.dilation);
  const auto count_outputs = [&](const WindowAxis& window_axis, int64_t input_count,
                                 int64_t output_padding) {
    if (output_padding < 0 || output_padding >= std::max(window_axis.stride, window_axis.dilation))
      throw_error(
          "conv_transpose2d: output_padding ({}) must be in [0, max(stride, dilation)) = [0, {})",
          output_padding, std::max(window_axis.stride, window_axis.dilation));
    const int64_t count = (input_count - 1) * window_axis.stride - 2 * window_axis.padding +
                          window_axis.get_dilated_size() + output_padding;
    if (count < 1 || input_count == 0)
      throw_error("conv_transpose2d: the output would be empty for input.shape {}", input.shape());
    return count;
  };
  const Shape output_size{
      count_outputs(window.height, input.shape(-2), options.output_padding.height),
      count_outputs(window.width, input.shape(-1), options.output_padding.width)};
  return grouped_conv.finalize_output(convolve_transposed(grouped_conv.image, grouped_conv.filters,
                                                          window, output_size,
                                                          make_gemm_dtypes(grouped_conv.dtype)));
}

nn::LayerGradients nn::conv2d_backward(const Array& grad_output, const Array& input,
                                       const Array& weight, const Conv2dOptions& options) {
  require_floating("conv2d_backward", grad_output);
  if (options.padding.is_same) {
    const auto [padded, padding] = resolve_padding("conv2d_backward", input, weight, options);
    Conv2dOptions resolved_options = options;
    resolved_options.padding = padding;
    LayerGradients gradients = conv2d_backward(grad_output, padded, weight, resolved_options);
    gradients.input =
        gradients.input[{ellipsis, Slice{0, input.shape(-2)}, Slice{0, input.shape(-1)}}];
    return gradients;
  }
  const GroupedConvolution grouped_conv("conv2d_backward", input, weight, std::nullopt,
                                        options.groups, false);
  const Window window = make_window("conv2d_backward", grouped_conv.get_kernel_size(),
                                    options.stride, options.padding, options.dilation);
  const Shape expected = grouped_conv.merge_group_axes(
      Shape{grouped_conv.image.shape(0)} + grouped_conv.filters.shape().slice(0, 2) +
      compute_output_size("conv2d_backward", window, input.shape()));
  if (grad_output.shape() != expected)
    throw_error("conv2d_backward: grad_output.shape {} must equal the output shape {}",
                grad_output.shape(), expected);
  const Array converted_gradient = cast_to_weight_dtype(grad_output, weight);
  const Array g = grouped_conv.split_groups(
      grouped_conv.dtype == float64 ? astype(converted_gradient, float64) : converted_gradient);
  const GemmDTypes dtypes = make_gemm_dtypes(result_type(grouped_conv.dtype, g.dtype()));
  return {
      astype(reshape(convolve_transposed(g, grouped_conv.filters, window, get_spatial_size(input),
                                         dtypes),
                     input.shape()),
             input.dtype()),
      astype(
          reshape(compute_filter_gradient(grouped_conv.image, g, window, dtypes), weight.shape()),
          weight.dtype()),
      astype(reshape(sum(g, {{0, 3, 4}, dtypes.accumulator}), {weight.shape(0)}), weight.dtype())};
}

}  // namespace treadle
