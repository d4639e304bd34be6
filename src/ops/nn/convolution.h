// Window validation and output shape rules shared by convolution and pooling.
#pragma once

#include "kernels/conv/window.h"
#include "ops/linalg/gemm_dtypes.h"
#include "treadle/nn/functional.h"

namespace treadle::ops {

// Throws if `kernel_size`, `stride` or `dilation` is not positive, or `padding` is negative.
kernels::Window make_window(std::string_view op, nn::Size2d kernel_size, nn::Size2d stride,
                            nn::Size2d padding, nn::Size2d dilation);

// Returns the output (height, width). With `ceil_mode`, the last window may extend past the input.
Shape compute_output_size(std::string_view op, const kernels::Window& window,
                          const Shape& input_shape, bool ceil_mode = false);

// Returns `image`, copied if its last axis is not the fastest-varying one. Otherwise every tap of a
// stencil kernel would be a strided load.
Array ensure_contiguous_rows(const Array& image);

// Convolves `image` (batch, groups, in_channels, height, width) with `filters` (groups,
// out_channels, in_channels, height, width). The result has `dtypes.accumulator` and spatial
// `output_size`.
Array convolve(const Array& image, const Array& filters, const kernels::Window& window,
               const Shape& output_size, const kernels::GemmDTypes& dtypes);

}  // namespace treadle::ops
