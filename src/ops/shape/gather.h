// Gather and scatter by index arrays.
#pragma once

#include "ops/core/array_state.h"

namespace treadle::ops {

// An index that is out of range for every axis. A failed check passes it to `take`, which reports
// the IndexError.
inline constexpr int64_t out_of_range_index = INT32_MIN;

// Converts an array of any integer dtype to int32 indices. An index outside int32 becomes one that
// is out of range for every axis.
Array to_int32_indices(std::string_view op, const Array& indices);

// As above, but maps negative indices to `out_of_range_index`. For class labels and token ids.
Array to_non_negative_indices(std::string_view op, const Array& indices);

// `take` and `take_along_axis`, with errors that name `op`, which needs static lifetime.
Array gather_slices(std::string_view op, const Array& x, const Array& indices,
                    std::optional<int64_t> axis = {});
Array gather_elements(std::string_view op, const Array& x, const Array& indices, int64_t axis);

// Records the gradient (a scatter-add) of `result`, which holds `x` gathered at `indices`.
Array record_gather_gradient(std::string_view op, const Array& result, const Array& x,
                             const Array& indices, int axis);

// For each i in [0, count), returns 1 + the largest j with indices[j] == i, or 0 if there is none.
Array find_last_write_indices(const Array& indices, int64_t count);

}  // namespace treadle::ops
