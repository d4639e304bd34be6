// Softmax, layer norm and RMS norm kernels that keep a whole row in registers, and so load and
// store each element once. A row consists of `axes`; row statistics have size 1 on those axes.
#pragma once

#include "kernels/core/primitive.h"

namespace treadle::kernels {

// Whether a row over `axes` of `shape` fits in registers and can be loaded coalesced. These
// kernels compute in float32, so they do not support float64.
bool can_use_rowwise_kernel(DType dtype, const Shape& shape, const Dims& axes);

// x → y.
PrimitivePtr make_softmax(const Dims& axes, bool is_log);
// (gradient of y, y) → gradient of x.
PrimitivePtr make_softmax_backward(const Dims& axes, bool is_log);

// (x, epsilon broadcast to x's shape) → ((x - mean) * scale, mean, scale), where scale is
// 1 / sqrt(variance + epsilon). Without `subtract_mean`, the mean is zero (RMS norm).
PrimitivePtr make_normalize(const Dims& axes, bool subtract_mean);
// (gradient of the normalized output, that output, scale broadcast to its shape) → gradient of x.
PrimitivePtr make_normalize_backward(const Dims& axes, bool subtract_mean);

}  // namespace treadle::kernels
