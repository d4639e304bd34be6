// Tiled GEMM with split-K and a fused epilogue, on SIMT cores or tensor cores. Operands are given
// by their loaders, so matmul and implicit-GEMM convolution share the kernel.
#pragma once

#include "kernels/gemm/packed_operand.h"
#include "kernels/gemm/simt_tile.h"

namespace treadle::kernels {

struct PackedGemmOperand {
  PackedOperand storage;
  Major major;  // the contiguous dimension
  // Called while the kernel is being built.
  std::function<PackedOperand::MatrixIndexer(const PackedOperand&, U32 batch)> make_indexer;
};

// The vectorized axis is the last of `k_axes` if `major` is Major::K, else the last of `mn_axes`.
PackedGemmOperand make_packed_operand(const InputExpr& input, MmaPrecision precision, Major major,
                                      const Dims& batch_axes, const Dims& mn_axes,
                                      const Dims& k_axes);

// A GemmProblem over packed operands. Packing may pad `k` and permute `n_axes`.
struct PackedGemmProblem {
  PackedGemmOperand a, b;
  int64_t k;
  Dims n_axes;
};

struct GemmProblem {
  std::string name;
  std::string variant;  // part of the tuning key: properties other than the shape
  GemmDTypes dtypes;
  int64_t k;
  // Return the operands of one batch index. Called while the kernel is being built.
  std::function<GemmOperand(U32 batch)> make_a, make_b;
  const OutputExpr& output;
  std::array<Dims, 3> axes;             // the batch, M and N axes of `output`
  lang::Body prepare_operands = [] {};  // emits the launches that `make_a` and `make_b` depend on
  std::optional<MmaPrecision> precision{};  // set if tensor cores can be used
  std::optional<PackedGemmProblem> packed{};
  std::optional<runtime::LibraryGemm> library_call{};
};

// Selects a configuration for `problem` and emits its launches.
void emit_gemm(LoweringContext& context, GemmProblem problem);

// (..., m, k) and (..., k, n), with equal batch shapes → (..., m, n).
PrimitivePtr make_matmul(const GemmDTypes& dtypes);

}  // namespace treadle::kernels
