// The multistage mainloop for tensor cores. A circular buffer of stages in shared memory is filled
// several iterations ahead of the MMAs, by `cp.async` from a PackedOperand or through registers.
#pragma once

#include "ir/mma.h"
#include "kernels/gemm/packed_operand.h"

namespace treadle::kernels {

// The number of 16-bit elements that the 128-byte swizzle spans. Rows are stored in such blocks.
inline constexpr int swizzle_width = 64;

// A swizzled shared memory tile of `row_count` × `width` elements for each split term. Either
// dimension can be K.
struct SmemTile {
  const lang::Shared* memory;  // an array of 16-byte vectors
  U32 start;
  int row_count, width;

  static int get_vector_count(int row_count, int width, MmaPrecision precision) {
    return row_count * width / copy_vector_elements * precision.split_count;
  }

  // `vector_column` and the result are in units of 16-byte vectors.
  U32 get_vector_index(int split_index, U32 row, U32 vector_column) const;
  U32 get_address(U32 index) const { return get_shared_address(*memory) + 16 * index; }
  // `row` must be a multiple of 8.
  lang::SmemDescriptor make_descriptor(int split_index, U32 row, U32 vector_column) const;
};

// One thread's copies into shared memory tiles, recorded so that they can be issued between MMAs.
class PendingCopies {
 public:
  // Copies the tile that starts at (`first_row`, `first_vector_column`) of `packed_operand`, or
  // zero-fills `smem_tile` if `predicate` is false.
  void add_async_copies(const SmemTile& smem_tile, const PackedOperand& packed_operand,
                        const PackedOperand::MatrixIndexer& indexer, U32 first_row,
                        U32 first_vector_column, const Bool& predicate = true);
  // Loads from any operand immediately, and converts to `precision` when the store is issued. This
  // avoids the packing kernel, but every workgroup repeats the conversion. The rows of `smem_tile`
  // are contiguous along the operand's `vector_major`.
  void copy_via_registers(const SmemTile& smem_tile, const OperandTile& operand_tile,
                          MmaPrecision precision, U32 k_offset, const std::optional<U32>& k_end);

  // Issues the copies that are due once the fraction `progress` of an iteration's MMAs is issued.
  void issue_interleaved(double progress);
  void issue_all() { issue_interleaved(1); }

 private:
  std::vector<lang::Body> copies_;
  size_t issued_count_ = 0;
  bool is_register_staged_ = false;
};

struct MultistagePipeline {
  int stage_count;
  // An iteration's MMAs may complete during the next one, so its stage is refilled one iteration
  // later.
  bool keeps_mma_in_flight;

  // For each `offset` in [`begin`, `end`), `producer` records the copies into a stage and
  // `consumer` reads that stage. `consumer` may issue any of `pending_copies`, which belong to a
  // later iteration. Copies issued before the mainloop complete together with the first stage.
  using Producer =
      std::function<void(PendingCopies&, U32 offset, U32 stage, const Bool& is_in_range)>;
  using Consumer = std::function<void(U32 offset, U32 stage, PendingCopies& pending_copies)>;
  void emit_mainloop(U32 begin, U32 end, int stride, const Producer& producer,
                     const Consumer& consumer) const;
};

}  // namespace treadle::kernels
