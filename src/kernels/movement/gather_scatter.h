// Gather and scatter along one axis, with bounds-checked indices.
#pragma once

#include "kernels/core/primitive.h"

namespace treadle::kernels {

// Indices are int32, and a negative index counts from the end. An out-of-bounds index sets the
// device's error flag.

// With a `table_range`, the table is that range of a longer axis, and indices outside the range are
// skipped.

// (x, indices with x's shape except along `axis`) → the elements of x at those indices along
// `axis`. An out-of-bounds index yields NaN for floating-point dtypes.
PrimitivePtr make_gather(int axis, const AxisRange& table_range = {});

enum class ScatterReduction : std::uint8_t {
  Add,  // float32
  Max,  // uint32
};
// (values, indices of the same shape) → a zero-initialized array into which each value is reduced
// atomically at its index along `axis`.
PrimitivePtr make_scatter(ScatterReduction kind, int axis, const AxisRange& table_range = {});

}  // namespace treadle::kernels
