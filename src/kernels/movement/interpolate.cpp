// Each thread computes one pixel of several planes, which share the tap indices and weights.
#include "kernels/movement/interpolate.h"

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// The two input indices between which a sample lies along one axis.
struct LinearTaps {
  U32 lower, upper;
  F32 upper_weight;
};

LinearTaps compute_linear_taps(const InputExpr& source_coordinates, U32 sample, int64_t extent) {
  const F32 source_coordinate =
      max(F32(Reader(source_coordinates, make_axis_indexing(1))({sample})[0]), 0);
  const U32 last_index = add_size_argument(extent - 1);
  const U32 lower = min(convert<U32>(source_coordinate), last_index);
  return {lower, min(lower + 1, last_index), source_coordinate - convert<F32>(lower)};
}

// Loads one pixel of several planes. The index is (plane, one coordinate per spatial axis).
using PixelLoader = std::function<Values(Index)>;
// Resamples along `axes[step]`, loading the result of the previous steps with `load_inner`.
using StepFunction = std::function<Values(const PixelLoader& load_inner, Index index, int step)>;

int get_planes_per_thread(const Shape& shape) {
  return shape[0] * shape[1] >= vector_width ? vector_width : 1;
}

void emit_interpolation_kernel(LoweringContext& context, const char* name, int step_count,
                               const StepFunction& apply_step) {
  const Shape& shape = context.outputs[0].shape;
  const int64_t plane_count = shape[0] * shape[1];
  const int width = get_planes_per_thread(shape);
  Indexing indexing{{{0, 1}, width}};
  for (int axis = 2; axis < shape.size(); ++axis) indexing.push_back({{axis}});

  context.emit_parallel_for(
      name, ceil_div(plane_count, width) * (shape.product() / plane_count), [&](U32 flat_index) {
        Index index(indexing.size(), 0);
        for (int axis = shape.size() - 1; axis >= 2; --axis)
          index[axis - 1] = pop_coordinate(flat_index, shape[axis]);
        index[0] = flat_index * width;
        PixelLoader load_pixels = Reader(context.inputs[0], indexing);
        for (int step = 0; step < step_count; ++step)
          load_pixels = [&apply_step, load_inner = load_pixels, step](Index pixel_index) {
            return apply_step(load_inner, std::move(pixel_index), step);
          };
        Writer(context.outputs[0], indexing)(index, load_pixels(index));
      });
}

void lower_interpolate(LoweringContext& context, const Dims& axes) {
  emit_interpolation_kernel(context, "interpolate", axes.size(),
                            [&](const PixelLoader& load_inner, Index index, int step) {
                              U32& axis_index = index[axes[step] - 1];
                              const auto [lower, upper, upper_weight] =
                                  compute_linear_taps(context.inputs[1 + step], axis_index,
                                                      context.inputs[0].shape[axes[step]]);
                              axis_index = lower;
                              Values values = load_inner(index);
                              axis_index = upper;
                              const Values upper_values = load_inner(index);
                              for (size_t i = 0; i < values.size(); ++i)
                                values[i] = F32(values[i]) * opaque(1 - upper_weight) +
                                            F32(upper_values[i]) * upper_weight;
                              return values;
                            });
}

// For each input index i in [0, extent], finds the first sample whose lower tap is at least i.
InputExpr emit_first_sample_search(LoweringContext& context, const InputExpr& source_coordinates,
                                   int64_t extent) {
  const LoweringContext::Scratch first_samples = context.allocate_scratch(uint32, {extent + 1});
  context.emit_parallel_for("interpolate_search", extent + 1, [&](U32 input_index) {
    Var<U32> low(0);
    Var<U32> high(add_size_argument(source_coordinates.shape[0]));
    emit_lower_bound(low, high, [&](U32 probe) {
      return compute_linear_taps(source_coordinates, probe, extent).lower < input_index;
    });
    Writer(first_samples.output, make_axis_indexing(1))({input_index}, {*low});
  });
  return first_samples.input;
}

void lower_interpolate_gradient(LoweringContext& context, const Dims& axes) {
  const Shape& shape = context.outputs[0].shape;
  std::vector<InputExpr> first_samples;
  for (int step = 0; step < axes.size(); ++step)
    first_samples.push_back(
        emit_first_sample_search(context, context.inputs[1 + step], shape[axes[step]]));

  emit_interpolation_kernel(
      context, "interpolate_gradient", axes.size(),
      [&](const PixelLoader& load_inner, Index index, int step) {
        const auto load_first_sample = [&](U32 input_index) {
          return U32(Reader(first_samples[step], make_axis_indexing(1))({input_index})[0]);
        };
        const U32 pixel = index[axes[step] - 1];
        Vars sums(Values(get_planes_per_thread(shape), F32(0)));
        for (const U32 sample :
             range(load_first_sample(max(pixel, 1) - 1), load_first_sample(pixel + 1))) {
          const auto [lower, upper, upper_weight] =
              compute_linear_taps(context.inputs[1 + step], sample, shape[axes[step]]);
          const F32 weight =
              select(lower == upper, 1, select(lower == pixel, 1 - upper_weight, upper_weight));
          index[axes[step] - 1] = sample;
          const Values gradients = load_inner(index);
          for (size_t i = 0; i < gradients.size(); ++i)
            sums[i] = multiply_add(gradients[i], weight, *sums[i]);
        }
        return *sums;
      });
}

}  // namespace

PrimitivePtr make_interpolate(const Dims& axes) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "01,_->01", .name = "interpolate"},
                        lower_interpolate, axes);
}

PrimitivePtr make_interpolate_gradient(const Dims& axes) {
  return make_primitive({.reuses_inputs = true,
                         .extra_buffer_count = axes.size(),
                         .axis_labels = "01,_->01",
                         .name = "interpolate"},
                        lower_interpolate_gradient, axes);
}

}  // namespace treadle::kernels
