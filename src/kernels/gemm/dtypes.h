// The precision contract between an operation and its GEMM, convolution or attention kernel.
#pragma once

#include "treadle/dtype.h"

namespace treadle::kernels {

struct GemmDTypes {
  // Represents every element of the operands exactly. An operand may be stored in another dtype:
  // the gradient of a float16 result is a float32 array, for example.
  DType input;
  DType accumulator;  // the dtype of the sums, which the kernel passes to its epilogue
  DType output;       // the dtype to which the operation rounds the sums

  // 16-bit MMA accumulates less accurately than float32 FMA, so it requires a 16-bit `output`.
  bool allows_half_precision_mma() const {
    return input == output && (input == float16 || input == bfloat16);
  }
  // The dtypes of the gradients' GEMMs, which multiply an operand by the gradient of the result.
  GemmDTypes get_gradient_dtypes() const {
    return input == output ? *this : GemmDTypes{accumulator, accumulator, accumulator};
  }

  friend bool operator==(const GemmDTypes&, const GemmDTypes&) = default;
};

}  // namespace treadle::kernels
