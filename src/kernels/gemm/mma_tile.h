// Tensor core accumulator tile. Each warpgroup (128 threads) holds 64 rows. On sm_90 it issues
// `wgmma` with operands in shared memory; elsewhere each subgroup issues `ldmatrix` and `mma.sync`.
#pragma once

#include <variant>

#include "kernels/gemm/multistage_pipeline.h"

namespace treadle::kernels {

inline constexpr int warpgroup_rows = 64;
inline constexpr int warpgroup_size = 128;

// A shared memory tile used as an MMA operand. `major` is the dimension that is contiguous in a
// row.
struct SmemOperand {
  SmemTile smem_tile;
  Major major;

  // Returns the row and the vector column of element (`mn`, `k`).
  std::pair<U32, U32> get_row_and_vector(U32 mn, U32 k) const {
    return major == Major::K ? std::pair(mn, k / copy_vector_elements)
                             : std::pair(k, mn / copy_vector_elements);
  }
};

class MmaTile final : public Tile {
 public:
  // `column_count` is a multiple of 16, at most 256. With `swaps_operands`, split terms are
  // accumulated in the order of the transposed matmul, so that both round identically.
  MmaTile(int column_count, MmaPrecision precision, bool swaps_operands = false);

  lang::Var<Value>& at(int i, int j) override {
    return accumulator_.get_elements()[j / 2 * 4 + 2 * i + j % 2];
  }
  U32 get_row_index(int i) const override;
  U32 get_column_index(int j) const override;
  uint32_t get_row_thread_mask() const override { return 3; }
  std::vector<Subtile> get_subtiles() override;

  // Operand A may be in registers: for each split term, one fragment per 16 elements of K.
  using Fragments = std::vector<lang::Fragment>;
  using OperandA = std::variant<SmemOperand, Fragments>;
  static Fragments make_a_fragments(const SmemOperand& smem_operand, MmaPrecision precision,
                                    int k_extent);
  // Converts this thread's `elements` of an MmaTile, in row-major order.
  static Fragments make_a_fragments(const std::vector<F32>& elements, MmaPrecision precision);

  // Both functions interleave `pending_copies` with the MMAs. `k_extent` is a multiple of 16.
  void assign_matmul(const OperandA& a_operand, const SmemOperand& b_operand, int k_extent,
                     PendingCopies& pending_copies);
  // With `keeps_mma_in_flight`, the MMAs may still be running until the next call returns, or until
  // `wait_for_mma`.
  void accumulate_matmul(const OperandA& a_operand, const SmemOperand& b_operand, int k_extent,
                         PendingCopies& pending_copies, bool keeps_mma_in_flight = false);
  void wait_for_mma() const;

 private:
  void emit_mma(const lang::Accumulator& accumulator, bool accumulate, const OperandA& a_operand,
                const SmemOperand& b_operand, int k_extent, PendingCopies& pending_copies,
                int max_pending_groups) const;

  MmaPrecision precision_;
  bool swaps_operands_;
  lang::Accumulator accumulator_;
};

}  // namespace treadle::kernels
