// Shape and axis validation and broadcasting. `op` is the operation's name, for error messages.
#pragma once

#include <string_view>

#include "base/integer.h"
#include "treadle/shape.h"

namespace treadle {

// Exceeds any device's memory, and is far enough below 2^63 that sums of sizes cannot overflow.
inline constexpr int64_t max_elements = int64_t{1} << 40;
// Indices are int32, in arrays and in kernels.
inline constexpr int64_t max_indexable_elements = INT32_MAX;

// Throws if a size is negative, or if the product of the nonzero sizes exceeds `max_elements`.
void check_shape(std::string_view op, const Shape& shape);
// Throws MemoryError if `count` exceeds `max_indexable_elements`.
void check_index_range(std::string_view op, int64_t count);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

int normalize_axis(std::string_view op, int64_t axis, int rank);

// Returns `axes` as non-negative indices, in the order given. Throws if an axis is repeated.
Dims normalize_axes(std::string_view op, const Axes& axes, int rank);

// The axes in [`first`, `last`).
Dims make_axis_range(int first, int last);

// The axes in [0, `rank`) that are not in `axes`.
Dims get_complement_axes(const Dims& axes, int rank);

// The entries of `dims` at `indices`.
Dims select_dims(const Dims& dims, const Dims& indices);

Dims operator+(Dims prefix, const Dims& suffix);

}  // namespace treadle
