// Internal view and copy operations that other operations are built from.
#pragma once

#include "autograd/tape.h"
#include "treadle/manipulation.h"

namespace treadle::ops {

// Applies `index_layout` to the row-major flattening of `x`. Copies only if strides cannot express
// the result. Records no gradient.
Array make_view(const Array& x, const Layout& index_layout);

// Returns a row-major copy that is a fusion barrier. Records no gradient.
Array materialize(const Array& x);

// Returns `view` with the same value and gradient, but if it is a small part of an array with
// pending slice updates, without depending on the whole array. See graph/slice_update.h.
Array forward_slice_updates(Array view);

// A differentiable `make_view`. No two elements of `region` may coincide.
Array read_region(const Array& x, const Layout& region);

Array slice_axis(const Array& x, const AxisSlice& slice);

// Returns the int32 indices [0, count), shaped to broadcast along `axis` of a rank-`rank` array.
Array make_axis_iota(std::string_view op, int axis, int rank, int64_t count,
                     runtime::Context* context);

// Returns `shape` with each of `axes` set to 1.
Shape with_unit_axes(Shape shape, const Dims& axes);

struct SliceUpdate {
  Array values;   // of the region's shape
  Layout region;  // in the result's row-major order
};

// Returns `base` with `updates` applied. Their regions must not overlap.
Array update_slices(const Array& base, const std::vector<SliceUpdate>& updates);

}  // namespace treadle::ops
