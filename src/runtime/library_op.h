// The operations that a back end may hand to a vendor library.
#pragma once

#include <array>
#include <variant>

#include "base/layout.h"
#include "treadle/dtype.h"

namespace treadle::runtime {

// A strided batched GEMM, A (m x k) times B (k x n), with a contiguous output.
struct LibraryGemm {
  struct Matrix {
    bool is_transposed;  // column-major instead of row-major
    int64_t leading_dimension, batch_stride;
  };
  DType dtype;  // of A, B and the output; accumulation is in float32
  int64_t batch_count, m, n, k;
  Matrix a, b;

  double count_flops() const {
    return 2 * static_cast<double>(batch_count * m * n) * static_cast<double>(k);
  }
};

// Unmasked attention. With fewer key heads than query heads (grouped-query attention), consecutive
// query heads share one key head.
struct LibraryAttention {
  static constexpr int64_t alignment = 16;  // in bytes, of each row of `head_dim` elements

  DType dtype;
  // Q, K, V and the output, each of shape (batch, heads, sequence length, head_dim).
  std::array<Layout, 4> layouts;
};

// An operation for a vendor library (cuBLASLt, cuDNN). Its launch binds the inputs, the output and
// a workspace, in that order. Scalars, such as attention's scale, are launch parameters.
using LibraryOp = std::variant<LibraryGemm, LibraryAttention>;
inline constexpr int64_t library_workspace_bytes = 8 << 20;

}  // namespace treadle::runtime
