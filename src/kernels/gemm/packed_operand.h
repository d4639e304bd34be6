// Operand packing for tensor cores, which need 16-bit elements in aligned 16-byte vectors along one
// axis. An array that already has this layout is read in place. Any other input, including its
// fused prologue, is first written to a workspace by a packing kernel.
//
// BF16x3: a float32 is split into three bfloat16 terms whose sum equals it to within 1e-40. They
// have the exponent range of float32, so they need no scaling, and six of the nine products of
// terms give full float32 precision.
#pragma once

#include "kernels/core/lowering_context.h"
#include "kernels/gemm/dtypes.h"
#include "kernels/gemm/tile.h"

namespace treadle::kernels {

// The number of 16-bit elements in one 16-byte `cp.async` vector.
inline constexpr int copy_vector_elements = 8;

struct MmaPrecision {
  DType dtype = float32;
  // Terms per value: 1 for 16-bit inputs, 3 for BF16x3, 0 without tensor cores.
  int split_count = 0;

  int get_mma_count() const { return split_count * (split_count + 1) / 2; }
  double get_speedup(const TargetDescription& device) const {
    return split_count == 0 ? 1 : static_cast<double>(device.tensor_core_speedup) / get_mma_count();
  }
};

// Returns the precision in which tensor cores can run a GEMM of `dtypes`, or nullopt if they cannot
// or are not faster than FMA.
std::optional<MmaPrecision> select_mma_precision(const TargetDescription& device,
                                                 const GemmDTypes& dtypes);

// Packs term `split_index` of `low` and of `high` into one word. Term 0 is the most significant.
U32 pack_split_term(F32 low, F32 high, MmaPrecision precision, int split_index);

class PackedOperand {
 public:
  PackedOperand(const InputExpr& input, MmaPrecision precision, int vector_axis);

  MmaPrecision get_precision() const { return precision_; }
  bool fits_binding_limit(const TargetDescription& device) const;
  bool is_in_place() const { return axis_order_.empty(); }
  // Returns the memory traffic of `emit_packing_kernel`.
  double get_packing_bytes() const;
  // Must be called before the launch that reads this operand.
  void emit_packing_kernel(LoweringContext& context);
  const std::vector<int>& get_slots() const { return slots_; }  // one buffer per split term

  // The index of a vector in each term's buffer, and how many of its bytes are in bounds.
  struct CopySource {
    U32 index, byte_count;
  };
  // Call while building a kernel. The last coordinate of `indexing` counts vectors, and its last
  // axis is `vector_axis`. The caller keeps the other coordinates in range, or copies zero bytes.
  using Indexer = std::function<CopySource(const Index&)>;
  Indexer make_indexer(const Indexing& indexing) const;

  // An indexer for matrix `batch`. Out-of-range coordinates have a `byte_count` of 0.
  using MatrixIndexer = std::function<CopySource(U32 row, U32 vector_column)>;
  MatrixIndexer make_matrix_indexer(const Dims& batch_axes, const Dims& row_axes,
                                    const Dims& vector_axes, U32 batch) const;

 private:
  InputExpr input_;
  MmaPrecision precision_;
  int vector_axis_;
  Dims axis_order_;       // memory order of the packed axes; empty if the input is read in place
  Layout vector_layout_;  // in units of vectors, over the axes of `input_`
  std::vector<int> slots_;
};

}  // namespace treadle::kernels
