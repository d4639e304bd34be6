// Prefix sum (scan), sort and top-k.
#include "kernels/reduce/scan.h"
#include "kernels/sort/sort.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduction/reduction.h"
#include "ops/shape/gather.h"
#include "ops/shape/view.h"
#include "treadle/reduction.h"

namespace treadle {

using namespace ops;

namespace {

Array compute_prefix_sum(const Array& x, int axis) {
  const Array sums = call_primitive("cumulative_sum", kernels::make_scan(axis), {x},
                                    {{get_accumulator_dtype(x.dtype()), x.shape()}})[0];
  return record_gradient(sums, {x}, [axis](const Array& g, const Array&) {
    return Arrays{flip(compute_prefix_sum(flip(g, axis), axis), axis)};
  });
}

TopK sort_axis(std::string_view op, const Array& x, int64_t axis, bool descending,
               std::optional<int64_t> count = {}) {
  const int axis_index = normalize_axis(op, axis, x.ndim());
  check_index_range(op, x.shape(axis_index));
  const Array rows = moveaxis(x, axis_index, -1);
  Shape shape = rows.shape();
  shape[-1] = count.value_or(shape[-1]);
  const Arrays results = call_primitive(op, kernels::make_sort(descending), {rows},
                                        {{x.dtype(), shape}, {int32, shape}});
  const Array indices = moveaxis(results[1], -1, axis_index);
  return {
      record_gather_gradient("sort", moveaxis(results[0], -1, axis_index), x, indices, axis_index),
      astype(indices, int64)};
}

}  // namespace

Array cumulative_sum(const Array& x, const CumulativeOptions& options) {
  if (!options.axis && x.ndim() != 1)
    throw_error("cumulative_sum: axis is required unless x has rank 1, got shape {}", x.shape());
  const int axis = normalize_axis("cumulative_sum", options.axis.value_or(0), x.ndim());
  const DType dtype = options.dtype.value_or(get_default_sum_dtype(x.dtype()));
  const Array input =
      !options.dtype && can_sum_in_32_bits(x.dtype(), x.shape(axis)) ? x : astype(x, dtype);
  Array sums = astype(
      compute_prefix_sum(input.dtype() == bool_ ? astype(input, int32) : input, axis), dtype);
  if (!options.include_initial) return sums;
  return concat({make_constant(0, dtype, with_unit_axes(x.shape(), {axis}), get_context(x)), sums},
                axis);
}

Array argsort(const Array& x, const SortOptions& options) {
  return sort_axis("argsort", x, options.axis, options.descending).indices;
}

Array sort(const Array& x, const SortOptions& options) {
  return sort_axis("sort", x, options.axis, options.descending).values;
}

TopK topk(const Array& x, int64_t k, const TopKOptions& options) {
  const int axis = normalize_axis("topk", options.axis, x.ndim());
  if (k < 0 || k > x.shape()[axis])
    throw_error("topk: k ({}) must be in [0, {}] for axis {} of shape {}", k, x.shape(axis), axis,
                x.shape());
  if (k != 1 || !options.largest) return sort_axis("topk", x, axis, options.largest, k);
  const Array indices = argmax(x, {axis, true});
  return {take_along_axis(x, indices, axis), indices};
}

}  // namespace treadle
