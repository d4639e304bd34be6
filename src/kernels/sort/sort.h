// A stable sort along the last axis.
#pragma once

#include "kernels/core/primitive.h"

namespace treadle::kernels {

// x → (sorted values, their int32 indices in x). Outputs with a shorter last axis receive the first
// k of each row (top-k). NaN is the largest value.
PrimitivePtr make_sort(bool descending);

}  // namespace treadle::kernels
