// NumPy basic and advanced indexing, implemented with views, `take` and `update_slices`.
#include "ops/elementwise/elementwise.h"
#include "ops/shape/gather.h"
#include "ops/shape/view.h"

namespace treadle {

using namespace ops;

namespace {

AxisSlice resolve_slice(const Slice& slice, int axis, int64_t length) {
  if (slice.step == 0) throw_error("index: slice step must not be zero");
  const int64_t step = std::clamp(slice.step, -max_elements, max_elements);
  const int64_t min_bound = step > 0 ? 0 : -1;
  const int64_t max_bound = min_bound + length;
  const auto resolve_bound = [&](std::optional<int64_t> value, int64_t default_value) {
    return value ? std::clamp(*value < 0 ? *value + length : *value, min_bound, max_bound)
                 : default_value;
  };
  const int64_t start = resolve_bound(slice.start, step > 0 ? min_bound : max_bound);
  const int64_t stop = resolve_bound(slice.stop, step > 0 ? max_bound : min_bound);
  return {axis, start,
          ceil_div(std::max<int64_t>(step > 0 ? stop - start : start - stop, 0), std::abs(step)),
          step};
}

// An indexing expression resolved against a shape.
struct Selection {
  Selection(const Shape& input_shape, const std::vector<Index>& indices);

  std::vector<AxisSlice> slices;
  Shape shape;          // after `slices`, with new axes added and integer-indexed axes removed
  Dims array_axes;      // the axes of `shape` that an array indexes
  Arrays index_arrays;  // one for each of `array_axes`
  bool arrays_are_adjacent = true;
};

Selection::Selection(const Shape& input_shape, const std::vector<Index>& indices) {
  const auto count_entries = [&]<class T>(std::type_identity<T>) {
    return std::ranges::count_if(
        indices, [](const Index& index) { return std::holds_alternative<T>(index.value); });
  };
  const int64_t ellipsis_count = count_entries(std::type_identity<Ellipsis>{});
  const int64_t indexed_axis_count =
      std::ssize(indices) - ellipsis_count - count_entries(std::type_identity<NewAxis>{});
  if (ellipsis_count > 1) throw_error<IndexError>("index: at most one ellipsis is allowed");
  if (indexed_axis_count > input_shape.size())
    throw_error<IndexError>("index: too many indices ({}) for shape {}", indexed_axis_count,
                            input_shape);
  // If any index is an array, NumPy treats integer indices as arrays too.
  const bool has_arrays = count_entries(std::type_identity<Array>{}) > 0;

  int axis = 0;
  const Index* last_array = nullptr;
  const auto add_array = [&](const Index& index, int64_t length, const Array& array) {
    arrays_are_adjacent =
        arrays_are_adjacent && (last_array == nullptr || last_array + 1 == &index);
    last_array = &index;
    array_axes.push_back(shape.size());
    index_arrays.push_back(array);
    shape.push_back(length);
  };
  for (const Index& index : indices) {
    if (std::holds_alternative<NewAxis>(index.value)) {
      shape.push_back(1);
    } else if (std::holds_alternative<Ellipsis>(index.value)) {
      for (int64_t i = indexed_axis_count; i < input_shape.size(); ++i)
        shape.push_back(input_shape[axis++]);
    } else if (const auto* slice = std::get_if<Slice>(&index.value)) {
      shape.push_back(slices.emplace_back(resolve_slice(*slice, axis, input_shape[axis])).count);
      ++axis;
    } else if (const auto* array = std::get_if<Array>(&index.value)) {
      if (array->dtype() == bool_)
        throw_error<TypeError>(
            "index: a boolean mask would give a data-dependent shape; use where");
      add_array(index, input_shape[axis++], to_int32_indices("index", *array));
    } else {
      const int64_t element_index = std::get<int64_t>(index.value);
      const int64_t length = input_shape[axis];
      if (element_index < -length || element_index >= length)
        throw_error<IndexError>("index: {} is out of range for axis {} of shape {}", element_index,
                                axis, input_shape);
      slices.push_back({axis++, element_index < 0 ? element_index + length : element_index, 1});
      if (has_arrays) add_array(index, 1, make_constant(0, int32));
    }
  }
  shape = shape + input_shape.slice(axis, input_shape.size());
}

Array apply_selection(std::string_view op, const Array& x, const Selection& selection) {
  Array result = x;
  for (const AxisSlice& axis_slice : selection.slices) result = slice_axis(result, axis_slice);
  if (!selection.slices.empty()) result = forward_slice_updates(std::move(result));
  result = reshape(result, selection.shape);
  const Dims& axes = selection.array_axes;
  if (axes.empty()) return result;
  if (axes.size() == 1) return gather_slices(op, result, selection.index_arrays[0], axes[0]);

  // Combine the index arrays into one flat index over their merged axes.
  Array flat_indices = make_constant(0, int32);
  Array is_valid = true;
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t length = selection.shape[axes[i]];
    const Array& axis_indices = selection.index_arrays[i];
    flat_indices =
        flat_indices * length + where(axis_indices < 0, axis_indices + length, axis_indices);
    is_valid = is_valid & (axis_indices >= -length) & (axis_indices < length);
  }
  const int flat_axis = selection.arrays_are_adjacent ? static_cast<int>(axes[0]) : 0;
  Shape shape = select_dims(selection.shape, get_complement_axes(axes, result.ndim()));
  shape.insert(flat_axis, select_dims(selection.shape, axes).product());
  return gather_slices(
      op,
      reshape(moveaxis(result, axes, make_axis_range(flat_axis, flat_axis + axes.size())), shape),
      where(is_valid, flat_indices, out_of_range_index), flat_axis);
}

// Broadcasts `value` to `shape`. As in NumPy assignment, extra leading axes of size 1 are dropped.
Array broadcast_assigned_value(const Array& value, const Shape& shape, DType dtype) {
  Shape value_shape = value.shape();
  while (value_shape.size() > shape.size() && value_shape[0] == 1) value_shape.erase(0);
  if (broadcast_shapes("set", value_shape, shape) != shape)
    throw_error("set: value.shape {} must broadcast to the selected shape {}", value.shape(),
                shape);
  return broadcast_to(reshape(convert_checked(value, dtype), value_shape), shape);
}

Array set_masked(const Array& x, const Array& mask, const Array& value) {
  if (mask.ndim() > x.ndim() || mask.shape() != x.shape().slice(0, mask.ndim()))
    throw_error<IndexError>("set: mask.shape {} must be a prefix of the array's shape {}",
                            mask.shape(), x.shape());
  const Shape trailing_shape = x.shape().slice(mask.ndim(), x.ndim());
  return where(reshape(mask, mask.shape() + Dims::filled(trailing_shape.size(), 1)),
               broadcast_assigned_value(value, trailing_shape, x.dtype()), x);
}

}  // namespace

Array Array::operator[](const Index& index) const { return (*this)[std::vector{index}]; }
Array Array::operator[](std::initializer_list<Index> indices) const {
  return (*this)[std::vector(indices)];
}
Array Array::operator[](const std::vector<Index>& indices) const {
  return apply_selection("index", *this, {shape(), indices});
}

void Array::set(const std::vector<Index>& indices, const Array& value) & {
  if (const Array* mask = indices.size() == 1 ? std::get_if<Array>(&indices[0].value) : nullptr;
      mask != nullptr && mask->dtype() == bool_) {
    *this = set_masked(*this, *mask, value);
    return;
  }
  // Applying the selection to an iota gives the flat index of each destination element.
  const Selection selection(shape(), indices);
  const Array target_indices = apply_selection(
      "set", reshape(wrap_operand(graph::make_iota(int32, size(), get_context(*this))), shape()),
      selection);
  const Array values = broadcast_assigned_value(value, target_indices.shape(), dtype());
  if (selection.array_axes.empty() || values.size() == 0) {
    *this = update_slices(*this, {{values, get_layout(target_indices)}});
    return;
  }
  check_index_range("set", std::max(size(), values.size()));
  // For duplicate indices, the last write takes effect.
  const Array last_write_indices =
      reshape(find_last_write_indices(target_indices, size()), shape());
  *this = where(last_write_indices == 0, *this, take(values, maximum(last_write_indices, 1) - 1));
}

}  // namespace treadle
