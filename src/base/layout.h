// Strided layouts, which map the coordinates of a shape to indices in flat storage.
#pragma once

#include <optional>

#include "base/shape.h"

namespace treadle {

struct Layout {
  Shape shape;
  Dims strides;  // in elements; zero where broadcast, negative where flipped
  int64_t offset = 0;

  static Layout make_contiguous(const Shape& shape);

  // Whether row-major iteration yields the storage indices 0, 1, 2, ...
  bool is_contiguous() const;
  // The number of elements addressed, counting each broadcast axis as 1.
  int64_t get_unique_element_count() const;
  // The length and bounds of the half-open range of storage indices that contains every element.
  int64_t get_storage_span() const;
  int64_t get_storage_begin() const;
  int64_t get_storage_end() const { return get_storage_begin() + get_storage_span(); }
  // The axis of size other than 1 with the smallest nonzero |stride|, or else the last axis.
  int get_innermost_axis() const;

  // Keeps only `axes`, in the order given.
  Layout select_axes(const Dims& axes) const;
  Layout broadcast_to(const Shape& target) const;
  // Keeps `count` indices of `axis`, from `start` in increments of `step`.
  Layout slice_axis(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  // An equivalent layout of minimal rank: drops axes of size 1 and merges contiguous ones.
  Layout coalesce_axes() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// A view of a view: `outer` indexes the row-major order of `inner.shape`. Returns nullopt if
// strides cannot express the result, as when a transposed matrix is flattened.
std::optional<Layout> compose_layouts(const Layout& outer, const Layout& inner);

inline std::optional<Layout> reshape(const Layout& layout, const Shape& shape) {
  return compose_layouts(Layout::make_contiguous(shape), layout);
}

}  // namespace treadle
