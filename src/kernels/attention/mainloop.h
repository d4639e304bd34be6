// Flash attention's mainloop, for SIMT cores and tensor cores. A workgroup holds `block_m` rows of
// the resident operands and iterates over the streamed operands, `block_n` positions at a time.
#pragma once

#include "kernels/gemm/packed_operand.h"
#include "kernels/gemm/simt_tile.h"

namespace treadle::kernels {

struct AttentionConfig {
  int block_m, block_n;  // shape of the score tile
  int block_head_dim;    // extent of the output's head dimension in one workgroup
  ThreadLayout thread_layout;
  MainloopConfig mainloop;
  int stage_count = 0;   // stages of the tensor core pipeline; 0 selects the SIMT mainloop
  int occupancy = 1;     // workgroups per multiprocessor, for `__launch_bounds__`
  int uses_library = 0;  // calls the vendor library if it is installed

  auto list_fields() const {
    return std::to_array<ConfigField>({{"block_m", block_m},
                                       {"block_n", block_n},
                                       {"block_head_dim", block_head_dim},
                                       {"threads_m", thread_layout.threads_m},
                                       {"threads_n", thread_layout.threads_n},
                                       {"k_slices", thread_layout.k_slices},
                                       {"block_k", mainloop.block_k},
                                       {"peel_last_iteration", mainloop.peel_last_iteration},
                                       {"stage_count", stage_count},
                                       {"occupancy", occupancy},
                                       {"uses_library", uses_library}});
  }

  bool uses_tensor_cores() const { return stage_count != 0; }
};

// Q, K, V and dO, each of shape (batch..., sequence_length, head_dim).
struct AttentionOperands {
  std::vector<const InputExpr*> resident, streamed;
  bool is_transposed;                   // K and V are resident; Q and dO are streamed
  std::vector<PackedOperand> packed{};  // for tensor cores: `resident`, then `streamed`
};

// The coordinates of a workgroup's output tile.
struct BlockCoord {
  U32 batch, row_offset, head_dim_offset;
};

class AttentionMainloop {
 public:
  AttentionMainloop() = default;
  AttentionMainloop(const AttentionMainloop&) = delete;
  AttentionMainloop& operator=(const AttentionMainloop&) = delete;
  virtual ~AttentionMainloop() = default;

  // Returns a zero-initialized tile of `block_m` × `block_head_dim`.
  virtual TilePtr make_accumulator() = 0;
  // Calls `body` with the offset of each column block in [`begin`, `end`). The two functions below
  // may be called only from `body`.
  virtual void for_each_block(U32 begin, U32 end, const std::function<void(U32)>& body) = 0;

  // Returns resident[operand_index] × streamed[operand_index]^T for the current block.
  virtual TilePtr compute_dot_products(size_t operand_index) = 0;
  // Adds `weights` × streamed[operand_index] to `accumulator`. `weights` holds this thread's
  // elements of a `block_m` × `block_n` tile, in row-major order.
  virtual void accumulate_weighted(Tile& accumulator, const std::vector<F32>& weights,
                                   size_t operand_index) = 0;
};

// Call while building a kernel.
std::unique_ptr<AttentionMainloop> make_attention_mainloop(const AttentionConfig& config,
                                                           const AttentionOperands& operands,
                                                           const BlockCoord& block_coord);

// `precision` is that of the packed operands, and is ignored for the SIMT mainloop.
int get_attention_smem_bytes(const AttentionConfig& config, const AttentionOperands& operands,
                             MmaPrecision precision);

}  // namespace treadle::kernels
