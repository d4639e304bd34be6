// Selects the input, accumulator and output dtypes of a matmul, convolution or attention.
#pragma once

#include "kernels/gemm/dtypes.h"
#include "ops/core/array_state.h"

namespace treadle::ops {

// For operands that `dtype` represents exactly, and a result that is rounded to `dtype`.
inline kernels::GemmDTypes make_gemm_dtypes(DType dtype) {
  return {.input = dtype, .accumulator = get_accumulator_dtype(dtype), .output = dtype};
}

}  // namespace treadle::ops
