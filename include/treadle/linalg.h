// Matrix multiplication and tensor contraction. Half-precision inputs accumulate in float32;
// transposed operands are not copied.
#pragma once

#include "treadle/array.h"

namespace treadle {

// Vectors, matrices, and batches of matrices that broadcast.
Array matmul(const Array& x1, const Array& x2);

Array vecdot(const Array& x1, const Array& x2, std::int64_t axis = -1);

// Contracts the last `axes` axes of x1 with the first of x2, or the axes listed for each.
Array tensordot(const Array& x1, const Array& x2, std::int64_t axes = 2);
Array tensordot(const Array& x1, const Array& x2, const Dims& axes1, const Dims& axes2);

}  // namespace treadle
