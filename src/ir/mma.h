// NVIDIA tensor core intrinsics of the kernel language: `cp.async`, `ldmatrix` and `mma.sync`
// (sm_80 and later), and `wgmma` (sm_90). Shared memory addresses are in bytes, as in PTX.
#pragma once

#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::lang {

// Converts two floats to packed bfloat16, rounding toward zero and saturating to the largest finite
// value. The result for NaN is unspecified.
U32 truncate_to_bf16x2(F32 low, F32 high);

// Returns the byte address of `memory`, which is a multiple of 1024.
U32 get_shared_address(const Shared& memory);

// `cp.async`: copies the first `byte_count` bytes of the 16-byte vector `input[index]` to the
// shared memory `address`, and zero-fills the remaining bytes.
void copy_async(U32 address, const Pointer& input, U32 index, U32 byte_count);
// `cp.async.commit_group`: commits this thread's uncommitted copies as one group.
void commit_async_copies();
// `cp.async.wait_group`: waits until at most the `max_pending_groups` most recent groups are
// incomplete. A barrier must follow.
void wait_async_copies(int max_pending_groups);

// Stores the low (`half_index` 0) or high (1) 8 bytes of the 16-byte vector `memory[index]`.
void store_half_vector(const Shared& memory, U32 index, U32 half_index,
                       const std::array<U32, 2>& words);

// The four registers that hold one thread's elements of four 8 × 8 matrices.
using Fragment = std::array<U32, 4>;
// `ldmatrix.x4`: each thread of the subgroup supplies the `address` of one matrix row.
Fragment load_matrix(U32 address, bool transpose);

// The variant of an MMA instruction, encoded in the instruction's immediate.
struct MmaConfig {
  bool is_bfloat16;
  bool a_is_mn_major = false, b_is_mn_major = false;  // K-major if false
  std::uint8_t column_tile_index = 0;  // `mma.sync` only: which 8 accumulator columns it updates
};

// The `wgmma` descriptor of a matrix in shared memory with the 128-byte swizzle: rows are 128
// bytes, and 16-byte vector c of row r is stored at vector column c ^ (r % 8).
struct SmemDescriptor {
  U32 start_address;  // in units of 16 bytes
  int block_stride;   // in units of 16 bytes, between consecutive 64-element blocks of a row
};

// One thread's accumulator registers for a tile of 16 rows, initialized to zero. For every 8
// columns it holds two adjacent elements of row r, then the same two columns of row r + 8.
class Accumulator {
 public:
  explicit Accumulator(int column_count);

  Vars& get_elements() { return elements_; }

  // Synchronous m16n8k16 multiply-accumulate.
  void emit_mma_sync(const Fragment& a, U32 b_low, U32 b_high, MmaConfig config) const;

  // Asynchronous m64nNk16 multiply-accumulate by a warpgroup (four subgroups) on sm_90, where N is
  // `column_count`. No other instruction may access the accumulator between `fence_wgmma` and the
  // `wait_wgmma` that covers the issued instructions.
  void fence_wgmma() const;
  void issue_wgmma(const SmemDescriptor& a, const SmemDescriptor& b, MmaConfig config,
                   bool accumulate) const;
  void issue_wgmma(const Fragment& a, const SmemDescriptor& b, MmaConfig config,
                   bool accumulate) const;
  static void commit_wgmma();
  void wait_wgmma(int max_pending_groups) const;

 private:
  Value array_;
  Vars elements_;
};

}  // namespace treadle::lang
