// Operations that copy arrays into a new one: concat, stack, pad, roll, tile and repeat.
#include <numeric>

#include "graph/slice_update.h"
#include "kernels/core/map.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"

namespace treadle {

using namespace ops;

Array ops::materialize(const Array& x) {
  return call_primitive("copy", kernels::make_region_copy({Layout::make_contiguous(x.shape())}),
                        {x}, {{x.dtype(), x.shape()}})[0];
}

Array ops::update_slices(const Array& base, const std::vector<SliceUpdate>& updates) {
  const Shape& shape = base.shape();
  Arrays inputs{base};
  std::vector<Layout> regions{Layout::make_contiguous(shape)};
  int64_t updated_count = 0;
  for (const auto& [values, region] : updates) {
    if (values.size() == 0) continue;
    inputs.push_back(values);
    regions.push_back(region);
    updated_count += values.size();
  }
  if (updated_count == 0) return base;
  const int first_input = updated_count == base.size() ? 1 : 0;
  if (first_input == 1 && inputs.size() == 2 && regions[1].is_contiguous())
    return reshape(inputs[1], shape);

  const Array result =
      first_input == 0 && inputs.size() == 2
          ? wrap_operand(
                graph::make_slice_update(get_operand(base), get_operand(inputs[1]), regions[1]))
          : call_primitive(
                "concat", kernels::make_region_copy({regions.begin() + first_input, regions.end()}),
                {inputs.begin() + first_input, inputs.end()}, {{base.dtype(), shape}})[0];
  return record_gradient(result, inputs, [regions](const Array& g, const Array&) {
    std::vector<SliceUpdate> zero_updates;
    Arrays gradients{g};
    for (const Layout& region : std::span(regions).subspan(1)) {
      zero_updates.push_back({make_constant(0, g.dtype(), region.shape), region});
      gradients.push_back(read_region(g, region));
    }
    gradients[0] = update_slices(g, zero_updates);
    return gradients;
  });
}

namespace {

// Reshapes `x` to (outer, axis, inner), so that an axis can be added even at `max_rank`.
Array collapse_around_axis(const Array& x, int axis) {
  const Shape& shape = x.shape();
  return reshape(
      x, {shape.slice(0, axis).product(), shape[axis], shape.slice(axis + 1, x.ndim()).product()});
}

// Repeats each element of `axis` (`repeat_axis` = 2) or the entire axis (`repeat_axis` = 1).
Array repeat_along_axis(std::string_view op, const Array& x, int axis, int64_t repeat_count,
                        int repeat_axis) {
  if (repeat_count < 0) throw_error("{}: the repeat count must be >= 0, got {}", op, repeat_count);
  if (repeat_count == 1) return x;
  const Array expanded = expand_dims(collapse_around_axis(x, axis), repeat_axis);
  Shape broadcast_shape = expanded.shape();
  broadcast_shape[repeat_axis] = repeat_count;
  check_shape(op, broadcast_shape);
  Shape shape = x.shape();
  shape[axis] *= repeat_count;
  return reshape(broadcast_to(expanded, broadcast_shape), shape);
}

// Concatenates by an elementwise select among slices of `slice_length` indices. With rows this
// short, `update_slices` would write each cache line from several launches.
Array concat_by_select(const Arrays& arrays, int axis, int64_t slice_length, const Shape& shape,
                       DType dtype) {
  const Array slice_indices =
      make_axis_iota("concat", 1, 3, shape[axis] / slice_length, get_context(arrays[0]));
  Array result = make_constant(0, dtype);
  int64_t slice_count = 0;
  for (const Array& x : arrays) {
    for (int64_t start = 0; start < x.shape(axis); start += slice_length) {
      const Array slice =
          reshape(slice_axis(convert_checked(x, dtype), {axis, start, slice_length}),
                  {shape.slice(0, axis).product(), 1, -1});
      result = slice_count == 0 ? slice : where(slice_indices == slice_count, slice, result);
      ++slice_count;
    }
  }
  return reshape(result, shape);
}

}  // namespace

Array concat(const Arrays& arrays, std::optional<int64_t> axis) {
  if (arrays.empty()) throw_error("concat: arrays must not be empty");
  if (!axis) {
    Arrays flattened;
    for (const Array& x : arrays) flattened.push_back(reshape(x, {x.size()}));
    return concat(flattened, 0);
  }
  const Shape& first_shape = arrays[0].shape();
  if (first_shape.empty()) throw_error("concat: arrays must have rank >= 1, got rank 0");
  const int axis_index = normalize_axis("concat", *axis, first_shape.size());
  Shape shape = first_shape;
  shape[axis_index] = 0;
  for (const Array& x : arrays) {
    if (x.ndim() != first_shape.size() ||
        with_unit_axes(x.shape(), {axis_index}) != with_unit_axes(first_shape, {axis_index})) {
      throw_error("concat: shapes must be equal except along axis {}, got {} and {}", axis_index,
                  first_shape, x.shape());
    }
    shape[axis_index] += x.shape()[axis_index];
  }
  check_shape("concat", shape);

  const DType dtype = promote_dtypes("concat", arrays);
  int64_t slice_length = 0;
  for (const Array& x : arrays) slice_length = std::gcd(slice_length, x.shape(axis_index));
  const bool has_short_rows =
      shape.slice(axis_index, shape.size()).product() <= 32 && shape.product() >= 1 << 16;
  if (has_short_rows && shape[axis_index] <= 4 * slice_length)
    return concat_by_select(arrays, axis_index, slice_length, shape, dtype);

  std::vector<SliceUpdate> updates;
  int64_t start = 0;
  for (const Array& x : arrays) {
    updates.push_back({convert_checked(x, dtype), Layout::make_contiguous(shape).slice_axis(
                                                      axis_index, start, x.shape()[axis_index])});
    start += x.shape()[axis_index];
  }
  return update_slices(make_constant(0, dtype, shape, get_context(arrays[0])), updates);
}

Array stack(const Arrays& arrays, int64_t axis) {
  if (arrays.empty()) throw_error("stack: arrays must not be empty");
  const int axis_index = normalize_axis("stack", axis, arrays[0].ndim() + 1);
  const DType dtype = promote_dtypes("stack", arrays);
  Arrays expanded_arrays;
  for (const Array& x : arrays) {
    require_same_shape("stack", arrays[0], x);
    expanded_arrays.push_back(expand_dims(convert_checked(x, dtype), axis_index));
  }
  return concat(expanded_arrays, axis_index);
}

Array pad(const Array& x, const std::vector<PadWidth>& pad_width, Scalar constant_values) {
  if (pad_width.size() != 1 && std::ssize(pad_width) != x.ndim())
    throw_error("pad: pad_width must have 1 or {} entries for shape {}, got {}", x.ndim(),
                x.shape(), pad_width.size());
  const auto get_pad_width = [&](int axis) { return pad_width[pad_width.size() == 1 ? 0 : axis]; };
  Shape shape = x.shape();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    check_shape("pad", {get_pad_width(axis).before});
    check_shape("pad", {get_pad_width(axis).after});
    shape[axis] += get_pad_width(axis).before + get_pad_width(axis).after;
  }
  check_shape("pad", shape);

  // Only the borders are filled, so that no element is written twice.
  const Array fill = make_constant(constant_values, x.dtype(), {}, get_context(x));
  std::vector<SliceUpdate> updates;
  Layout interior = Layout::make_contiguous(shape);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto [before, after] = get_pad_width(axis);
    for (const Layout& border : {interior.slice_axis(axis, 0, before),
                                 interior.slice_axis(axis, shape[axis] - after, after)}) {
      updates.push_back({broadcast_to(fill, border.shape), border});
    }
    interior = interior.slice_axis(axis, before, x.shape()[axis]);
  }
  updates.push_back({x, interior});
  return update_slices(broadcast_to(fill, shape), updates);
}

Array roll(const Array& x, const Dims& shift, const Axes& axis) {
  if (!axis.explicit_axes) {
    if (shift.size() != 1)
      throw_error("roll: shift must have one value if axis is not given, got {}", shift);
    return reshape(roll(reshape(x, {x.size()}), shift, 0), x.shape());
  }
  const Dims& axes = *axis.explicit_axes;
  if (shift.size() != 1 && shift.size() != axes.size())
    throw_error("roll: shift {} must have one value, or one per entry of axis {}", shift, axes);
  Array result = x;
  for (int i = 0; i < axes.size(); ++i) {
    const int axis_index = normalize_axis("roll", axes[i], x.ndim());
    const int64_t length = x.shape()[axis_index];
    if (length == 0) continue;
    const int64_t wrapped_count = (shift[shift.size() == 1 ? 0 : i] % length + length) % length;
    result = concat({slice_axis(result, {axis_index, length - wrapped_count, wrapped_count}),
                     slice_axis(result, {axis_index, 0, length - wrapped_count})},
                    axis_index);
  }
  return result;
}

Array tile(const Array& x, const Dims& repetitions) {
  const int rank = std::max(x.ndim(), repetitions.size());
  const Dims counts = Dims::filled(rank - repetitions.size(), 1) + repetitions;
  Array result = reshape(x, Dims::filled(rank - x.ndim(), 1) + x.shape());
  for (int axis = rank - 1; axis >= 0; --axis)
    result = repeat_along_axis("tile", result, axis, counts[axis], 1);
  return result;
}

Array repeat(const Array& x, int64_t repeats, std::optional<int64_t> axis) {
  if (!axis) return repeat(reshape(x, {x.size()}), repeats, 0);
  return repeat_along_axis("repeat", x, normalize_axis("repeat", *axis, x.ndim()), repeats, 2);
}

}  // namespace treadle
