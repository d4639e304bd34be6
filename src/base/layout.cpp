#include "base/layout.h"

#include <cstdlib>

namespace treadle {

Layout Layout::make_contiguous(const Shape& shape) {
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return layout;
}

bool Layout::is_contiguous() const {
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return offset == 0;
}

int64_t Layout::get_unique_element_count() const {
  int64_t count = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 0) count *= shape[axis];
  }
  return count;
}

int64_t Layout::get_storage_span() const {
  int64_t span = 1;
  for (int axis = 0; axis < shape.size(); ++axis)
    span += (shape[axis] - 1) * std::abs(strides[axis]);
  return span;
}

int64_t Layout::get_storage_begin() const {
  int64_t min_index = offset;
  for (int axis = 0; axis < shape.size(); ++axis)
    min_index += (shape[axis] - 1) * std::min<int64_t>(strides[axis], 0);
  return min_index;
}

int Layout::get_innermost_axis() const {
  int innermost_axis = shape.size() - 1;
  int64_t min_stride = INT64_MAX;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = std::abs(strides[axis]);
    if (shape[axis] == 1 || stride == 0 || stride > min_stride) continue;
    innermost_axis = axis;
    min_stride = stride;
  }
  return innermost_axis;
}

Layout Layout::select_axes(const Dims& axes) const {
  return {select_dims(shape, axes), select_dims(strides, axes), offset};
}

Layout Layout::broadcast_to(const Shape& target) const {
  Layout result{target, Dims::filled(target.size(), 0), offset};
  for (int axis = -shape.size(); axis < 0; ++axis) {
    if (shape[axis] == target[axis]) result.strides[axis] = strides[axis];
  }
  return result;
}

Layout Layout::slice_axis(int axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  result.shape[axis] = count;
  return result;
}

Layout Layout::coalesce_axes() const {
  Layout result{{}, {}, offset};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!result.shape.empty() && result.strides[-1] == strides[axis] * shape[axis]) {
      result.shape[-1] *= shape[axis];
      result.strides[-1] = strides[axis];
    } else {
      result.shape.push_back(shape[axis]);
      result.strides.push_back(strides[axis]);
    }
  }
  return result;
}

std::optional<Layout> compose_layouts(const Layout& outer, const Layout& inner) {
  Layout result{outer.shape, Dims::filled(outer.shape.size(), 0), inner.offset};
  if (outer.shape.product() == 0) return result;

  // Write the offset and each stride of `outer` as mixed-radix numbers whose radices are the sizes
  // of `inner`. Each digit then advances one axis of `inner`, provided that no digit carries.
  const Layout base = inner.coalesce_axes();
  Dims min_index = Dims::filled(base.shape.size(), 0);
  Dims max_index = min_index;
  const auto advance = [&](int64_t distance, int64_t min_steps, int64_t max_steps) {
    int64_t stride = 0;
    for (int axis = base.shape.size() - 1; axis >= 0; --axis) {
      const int64_t digit = distance % base.shape[axis];
      distance /= base.shape[axis];
      stride += digit * base.strides[axis];
      min_index[axis] += digit * min_steps;
      max_index[axis] += digit * max_steps;
    }
    return stride;
  };

  result.offset += advance(outer.offset, 1, 1);
  for (int axis = 0; axis < outer.shape.size(); ++axis) {
    const int64_t steps = outer.shape[axis] - 1;
    const int64_t stride = outer.strides[axis];
    if (steps == 0) continue;
    result.strides[axis] = stride < 0 ? -advance(-stride, -steps, 0) : advance(stride, 0, steps);
  }
  for (int axis = 0; axis < base.shape.size(); ++axis) {
    if (min_index[axis] < 0 || max_index[axis] >= base.shape[axis]) return std::nullopt;
  }
  return result;
}

}  // namespace treadle
