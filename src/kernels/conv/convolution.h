// Convolution and its gradients as implicit GEMM: the image operand's loader does the im2col
// indexing. Images are (batch, groups, channels, height, width), and filters are
// (groups, output channels, height, width, channels).
#pragma once

#include "kernels/conv/window.h"
#include "kernels/gemm/dtypes.h"

namespace treadle::kernels {

// (image, filters) → image. With `input_dilation`, this also computes the input gradient (dgrad).
PrimitivePtr make_convolution(const GemmDTypes& dtypes, const Window& window);

// The same for one input channel per group, where GEMM tiles would be mostly padding.
PrimitivePtr make_depthwise_convolution(const GemmDTypes& dtypes, const Window& window);

// (image, output gradient) → filter gradient (wgrad), as (groups, output channels, channels,
// height, width).
PrimitivePtr make_filter_gradient(const GemmDTypes& dtypes, const Window& window);

}  // namespace treadle::kernels
