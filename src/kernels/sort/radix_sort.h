// Stable LSD radix sort of long rows, with one pass per byte of the dtype.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

// Two coordinates: the flat row index, and the index along the last axis.
inline Indexing make_row_indexing(const Shape& shape, int width = 1) {
  return {{make_axis_range(0, shape.size() - 1)}, {{shape.size() - 1}, width}};
}

// Emits all launches of the primitive that `make_sort` returns.
void emit_radix_sort(LoweringContext& context, bool descending);

}  // namespace treadle::kernels
