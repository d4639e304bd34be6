// Index computations that several kernel families share.
#pragma once

#include "kernels/core/element.h"
#include "treadle/lang/control.h"

namespace treadle::kernels {

// Divmod of a flat index: returns `index % extent` and sets `index` to `index / extent`.
U32 pop_coordinate(U32& index, int64_t extent);

// Binary search in the non-empty range [low, high). On exit, `low` and `high` both equal the first
// index for which `is_less` is false.
void emit_lower_bound(lang::Var<U32>& low, lang::Var<U32>& high,
                      const std::function<Bool(U32)>& is_less);

}  // namespace treadle::kernels
