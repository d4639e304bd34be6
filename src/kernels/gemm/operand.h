// GEMM operands, and the partition of a tile's global loads among the threads of a workgroup.
#pragma once

#include "kernels/core/access.h"

namespace treadle::kernels {

// The contiguous dimension of an operand: M (for A) or N (for B), or K.
enum class Major : std::uint8_t { MN, K };

// Operand A (m × k) or B (n × k). `mn` is the index along M or N.
struct GemmOperand {
  // The dimensions along which vector elements and consecutive threads are laid out. Both follow
  // from the operand's memory layout.
  struct LoadOrder {
    Major vector_major, thread_major;
  };

  LoadOrder load_order;
  // Loads one vector. Its first element must be in bounds and aligned to `vector_width`.
  std::function<Values(U32 mn, U32 k)> load;
  int64_t mn_extent;
};

// Adapts `input` to a GEMM operand. `batch` is the flat index over `batch_axes`.
GemmOperand::LoadOrder get_load_order(const InputExpr& input, const Dims& k_axes);
GemmOperand make_operand(const InputExpr& input, const Dims& batch_axes, const Dims& mn_axes,
                         const Dims& k_axes, U32 batch);

// An operand, with the M or N offset of the workgroup's tile.
struct OperandTile {
  const GemmOperand& operand;
  U32 mn_offset;
};

// One vector that this thread loads from each operand tile.
class ThreadLoad {
 public:
  // Returns this thread's loads of a `block_mn` × `block_k` tile. If the tile has fewer vectors
  // than the workgroup has threads, some threads duplicate loads.
  static std::vector<ThreadLoad> partition_tile(const OperandTile& operand_tile, int block_mn,
                                                int block_k);

  // Coordinates within the tile: in vectors along `vector_major`, in elements along the other.
  U32 tile_mn, tile_k;

  // Loads from the tile at `k_offset`. If `k_end` is set, the tile may extend past it, and the
  // index is clamped.
  Values load_global(U32 k_offset, const std::optional<U32>& k_end) const;
  // Zeroes the elements at k >= `k_end`. Both operands need it, since 0 × garbage can be NaN.
  Values zero_out_of_bounds(Values loaded, U32 k_offset, const std::optional<U32>& k_end) const;

 private:
  ThreadLoad(const GemmOperand& operand, U32 mn_index, U32 k_index, U32 global_mn)
      : tile_mn(mn_index), tile_k(k_index), operand_(&operand), global_mn_(global_mn) {}

  int get_k_width() const {
    return operand_->load_order.vector_major == Major::K ? vector_width : 1;
  }

  const GemmOperand* operand_;
  U32 global_mn_;
};

}  // namespace treadle::kernels
