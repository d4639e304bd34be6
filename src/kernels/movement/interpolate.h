// Linear interpolation along several axes in one pass.
#pragma once

#include "kernels/core/primitive.h"

namespace treadle::kernels {

// (x of shape (batch, channels, ...), one vector of ascending source coordinates per entry of
// `axes`) → x sampled at those coordinates, in float32. Coordinates are clamped to the axis.
PrimitivePtr make_interpolate(const Dims& axes);

// (output gradient, the same coordinates) → gradient of x. One thread sums all contributions to an
// input pixel, so this is efficient only for small upsampling factors.
PrimitivePtr make_interpolate_gradient(const Dims& axes);

}  // namespace treadle::kernels
