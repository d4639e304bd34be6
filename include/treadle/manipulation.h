// Shape manipulation: views, concatenation, padding, gather and scatter.
#pragma once

#include "treadle/array.h"

namespace treadle {

// Views, which copy nothing. One size given to `reshape` may be -1.
Array reshape(const Array& x, const Shape& shape);
Array permute_dims(const Array& x, const Dims& axes);
Array matrix_transpose(const Array& x);
Array moveaxis(const Array& x, const Axes& source, const Axes& destination);
Array expand_dims(const Array& x, std::int64_t axis = 0);
Array squeeze(const Array& x, const Axes& axis);
Array broadcast_to(const Array& x, const Shape& shape);
Arrays broadcast_arrays(const Arrays& arrays);
Array flip(const Array& x, const Axes& axis = {});
Arrays unstack(const Array& x, std::int64_t axis = 0);

// Returns a row-major contiguous copy of `x`, so that a view or a constant gets its own buffer.
Array copy(const Array& x);

// With `std::nullopt` for the axis, these work on the flattened array.
Array concat(const Arrays& arrays, std::optional<std::int64_t> axis = 0);
Array repeat(const Array& x, std::int64_t repeats, std::optional<std::int64_t> axis = {});
Array take(const Array& x, const Array& indices, std::optional<std::int64_t> axis = {});

Array stack(const Arrays& arrays, std::int64_t axis = 0);
Array roll(const Array& x, const Dims& shift, const Axes& axis = {});
Array tile(const Array& x, const Dims& repetitions);
Array take_along_axis(const Array& x, const Array& indices, std::int64_t axis = -1);

// Adds the slices of `source` along `axis` to `x` at `index`. Duplicate indices accumulate.
Array index_add(const Array& x, std::int64_t axis, const Array& index, const Array& source);

// Pads `x` with `constant_values`. `pad_width` has one entry per axis, or one for all axes.
struct PadWidth {
  std::int64_t before, after;
};
Array pad(const Array& x, const std::vector<PadWidth>& pad_width, Scalar constant_values = 0);

}  // namespace treadle
