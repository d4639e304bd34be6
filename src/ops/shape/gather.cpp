#include "ops/shape/gather.h"

#include "kernels/movement/gather_scatter.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/nn/functional.h"
#include "treadle/reduction.h"

namespace treadle {
namespace ops {
namespace {

Array gather(std::string_view op, const Array& x, const Array& indices, int axis);

// WGSL has no 64-bit atomics. So this sorts by destination, sums each run of equal destinations by
// a segmented scan (Hillis and Steele), and gathers the last sum of each run.
Array scatter_add_by_sorting(std::string_view op, const Array& values, const Array& indices,
                             int axis, const Shape& shape) {
  const int64_t count = values.shape(axis);
  const Array wrapped_indices =
      where((indices < 0) & (indices >= -shape[axis]), indices + shape[axis], indices);
  const Array order = argsort(wrapped_indices, {axis});
  const Array destinations = take_along_axis(wrapped_indices, order, axis);
  const Array positions = broadcast_to(
      make_axis_iota("scatter", axis, values.ndim(), count, get_context(values)), values.shape());
  Array sums = take_along_axis(values, order, axis);
  for (int64_t distance = 1; distance < count; distance *= 2) {
    const Array sources = maximum(positions - distance, 0);
    const Array is_same_run =
        (positions >= distance) & (take_along_axis(destinations, sources, axis) == destinations);
    sums = sums + where(is_same_run, take_along_axis(sums, sources, axis), 0);
  }
  const Array run_ends =
      call_primitive(op, kernels::make_scatter(kernels::ScatterReduction::Max, axis),
                     {astype(positions, uint32) + 1, destinations}, {{uint32, shape}})[0];
  return where(run_ends == 0, 0, take_along_axis(sums, maximum(run_ends, 1) - 1, axis));
}

Array scatter_add(std::string_view op, const Array& values, const Array& indices, int axis,
                  const Shape& shape) {
  const Array sums =
      values.dtype() == float64 && values.size() != 0
          ? scatter_add_by_sorting(op, stop_gradient(values), indices, axis, shape)
          : call_primitive(op, kernels::make_scatter(kernels::ScatterReduction::Add, axis),
                           {values, indices},
                           {{get_float_compute_dtype(values.dtype()), shape}})[0];
  return record_gradient(sums, {values}, [=](const Array& g, const Array&) {
    return Arrays{gather(op, g, indices, axis)};
  });
}

// `x` and `indices` must have equal shapes except along `axis`.
Array gather(std::string_view op, const Array& x, const Array& indices, int axis) {
  if (x.shape()[axis] == 0 && indices.size() > 0)
    throw_error<IndexError>("{}: cannot index an axis of size 0 in shape {}", op, x.shape());
  check_index_range(op, x.shape(axis));
  const Array result = call_primitive(op, kernels::make_gather(axis), {x, indices},
                                      {{x.dtype(), indices.shape()}})[0];
  return record_gather_gradient(op, result, x, indices, axis);
}

}  // namespace

Array record_gather_gradient(std::string_view op, const Array& result, const Array& x,
                             const Array& indices, int axis) {
  return record_gradient(result, {x}, [=, shape = x.shape()](const Array& g, const Array&) {
    return Arrays{scatter_add(op, g, indices, axis, shape)};
  });
}

Array to_int32_indices(std::string_view op, const Array& indices) {
  if (!is_integer(indices.dtype()))
    throw_error<TypeError>("{}: indices must have an integer dtype, got {}", op, indices.dtype());
  if (can_cast(indices.dtype(), int32)) return astype(indices, int32);
  static const kernels::ElementwiseOp saturate_op(
      "to_index",
      [](std::span<const lang::Value> values, DType) -> lang::Value {
        const lang::Value index = values[0];
        if (index.get_type() == lang::Type::U32)
          return lang::convert<I32>(min(U32(index), INT32_MAX));
        const auto low_word = lang::convert<I32>(index);
        const Bool fits = lang::convert<lang::I64>(low_word) == lang::bitcast<lang::I64>(index) &&
                          (index.get_type() == lang::Type::I64 ? true : low_word >= 0);
        return select(fits, low_word, out_of_range_index);
      },
      std::array{int64}, int32);
  return map_elementwise(saturate_op, int32, {&indices, 1});
}

Array to_non_negative_indices(std::string_view op, const Array& indices) {
  const Array int32_indices = to_int32_indices(op, indices);
  return where(int32_indices < 0, out_of_range_index, int32_indices);
}

Array find_last_write_indices(const Array& indices, int64_t count) {
  const Array write_numbers =
      wrap_operand(graph::make_iota(uint32, indices.size(), get_context(indices))) + 1;
  return call_primitive("set", kernels::make_scatter(kernels::ScatterReduction::Max, 0),
                        {write_numbers, reshape(indices, write_numbers.shape())},
                        {{uint32, {count}}})[0];
}

}  // namespace ops

using namespace ops;

Array ops::gather_slices(std::string_view op, const Array& x, const Array& indices,
                         std::optional<int64_t> axis) {
  if (!axis) return gather_slices(op, reshape(x, {x.size()}), indices, 0);
  const int axis_index = normalize_axis(op, *axis, x.ndim());
  const Shape outer_shape = x.shape().slice(0, axis_index);
  const Shape inner_shape = x.shape().slice(axis_index + 1, x.ndim());
  const Shape shape = outer_shape + indices.shape() + inner_shape;
  check_shape(op, shape);
  const Array axis_indices = reshape(to_int32_indices(op, indices),
                                     Shape{indices.size()} + Dims::filled(inner_shape.size(), 1));
  return reshape(
      gather(op, x, broadcast_to(axis_indices, outer_shape + Shape{indices.size()} + inner_shape),
             axis_index),
      shape);
}

Array ops::gather_elements(std::string_view op, const Array& x, const Array& indices,
                           int64_t axis) {
  if (indices.ndim() != x.ndim())
    throw_error("{}: x and indices must have the same rank, got shapes {} and {}", op, x.shape(),
                indices.shape());
  const int axis_index = normalize_axis(op, axis, x.ndim());
  Shape input_shape = broadcast_shapes(op, with_unit_axes(x.shape(), {axis_index}),
                                       with_unit_axes(indices.shape(), {axis_index}));
  Shape output_shape = input_shape;
  input_shape[axis_index] = x.shape()[axis_index];
  output_shape[axis_index] = indices.shape()[axis_index];
  return gather(op, broadcast_to(x, input_shape),
                broadcast_to(to_int32_indices(op, indices), output_shape), axis_index);
}

Array take(const Array& x, const Array& indices, std::optional<int64_t> axis) {
  return gather_slices("take", x, indices, axis);
}

Array take_along_axis(const Array& x, const Array& indices, int64_t axis) {
  return gather_elements("take_along_axis", x, indices, axis);
}

Array index_add(const Array& x, int64_t axis, const Array& index, const Array& source) {
  require_floating("index_add", x);
  const int axis_index = normalize_axis("index_add", axis, x.ndim());
  if (index.ndim() != 1)
    throw_error("index_add: index must have rank 1, got shape {}", index.shape());
  Shape shape = x.shape();
  shape[axis_index] = index.size();
  if (broadcast_shapes("index_add", source.shape(), shape) != shape)
    throw_error("index_add: source.shape {} must broadcast to {}", source.shape(), shape);
  if (x.shape(axis_index) == 0 && shape.product() > 0)
    throw_error<IndexError>("index_add: cannot index an axis of size 0 in shape {}", x.shape());
  check_index_range("index_add", x.shape(axis_index));
  const Array axis_indices =
      reshape(to_int32_indices("index_add", index),
              Shape{index.size()} + Dims::filled(x.ndim() - axis_index - 1, 1));
  return astype(
      x + scatter_add("index_add",
                      broadcast_to(astype(source, get_float_compute_dtype(x.dtype())), shape),
                      broadcast_to(axis_indices, shape), axis_index, x.shape()),
      x.dtype());
}

Array nn::one_hot(const Array& tensor, int64_t num_classes) {
  if (num_classes < 1) throw_error("one_hot: num_classes must be positive, got {}", num_classes);
  check_shape("one_hot", tensor.shape() + Shape{num_classes});
  const Array classes = make_axis_iota("one_hot", 0, 1, num_classes, get_context(tensor));
  // The gather bounds-checks the labels.
  return astype(
      expand_dims(gather_slices("one_hot", classes, to_non_negative_indices("one_hot", tensor)),
                  -1) == classes,
      int64);
}

Array nn::embedding(const Array& input, const Array& weight) {
  if (weight.ndim() != 2)
    throw_error("embedding: weight must have rank 2, got shape {}", weight.shape());
  return gather_slices("embedding", weight, to_non_negative_indices("embedding", input), 0);
}

}  // namespace treadle
