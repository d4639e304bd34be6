// The SIMT (FMA) accumulator tile and its mainloop, for every device. Each iteration stages a tile
// of both operands in shared memory, and each thread accumulates outer products in registers.
#pragma once

#include "kernels/gemm/tile.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {

// The 2D layout of a workgroup's threads. Each thread holds 4 × 4 subtiles strided over the tile.
struct ThreadLayout {
  int threads_m, threads_n;  // both even
  int k_slices = 1;  // sliced-K: replicas of the layout, each of which takes part of `block_k`

  int get_thread_count() const { return threads_m * threads_n * k_slices; }
  U32 get_thread_row() const;
  U32 get_thread_column() const;
  U32 get_slice_index() const;
};

// A shared memory tile of `block_k` rows of `block_mn` values, padded to reduce bank conflicts on
// stores.
class PaddedSmemTile {
 public:
  // Returns an upper bound on the tile's size, in vectors.
  static int get_vector_count(int block_mn, int block_k) {
    return block_k * (block_mn / vector_width + 1);
  }

  PaddedSmemTile(const lang::Pointer& memory, U32 start, int block_mn, int block_k,
                 GemmOperand::LoadOrder load_order);

  // Returns the index of vector `mn_vector` in row `k`.
  U32 get_vector_index(U32 k, U32 mn_vector) const;
  // The same for k = 4 * `k_group` + `k_offset`, which avoids a division in the kernel.
  U32 get_vector_index(U32 k_group, int k_offset, U32 mn_vector) const;
  const lang::Pointer& get_memory() const { return memory_; }
  // Returns a view of the rows from k = 4 * `k_group` on.
  PaddedSmemTile make_k_subview(U32 k_group) const;

 private:
  lang::Pointer memory_;
  U32 start_;
  int pitch_;          // vectors between consecutive rows
  int k_group_pitch_;  // vectors between consecutive groups of four rows
};

class SimtTile final : public Tile {
 public:
  // The accumulators are initialized to zero.
  SimtTile(const ThreadLayout& thread_layout, int block_m, int block_n, lang::Type type);

  lang::Var<Value>& at(int i, int j) override {
    return accumulators_[i * get_columns_per_thread() + j];
  }
  U32 get_row_index(int i) const override;
  U32 get_column_index(int j) const override;
  uint32_t get_row_thread_mask() const override {
    return 1 + (thread_layout_.threads_n / 2 - 1) * 4;
  }
  std::vector<Subtile> get_subtiles() override;

  // Accumulates the outer products of the first `block_k` rows of `a_tile` and `b_tile`.
  void multiply_accumulate(const PaddedSmemTile& a_tile, const PaddedSmemTile& b_tile, int block_k);

 private:
  ThreadLayout thread_layout_;
  lang::Vars accumulators_;
};

// Settings of the K loop.
struct MainloopConfig {
  int block_k;                  // K extent of one iteration
  int peel_last_iteration = 0;  // the last iteration is emitted separately, without global loads
};

// Returns the shared memory that `accumulate_simt_tile` needs, in vectors. `block_m` is 0 if
// operand A is already in shared memory.
int get_simt_smem_vector_count(int block_m, int block_n, const MainloopConfig& mainloop_config);

// The range [`begin`, `end`) of K. `begin` must be a multiple of `block_k`.
struct KRange {
  U32 begin, end;
  bool has_remainder;  // `end` may not be a multiple of `block_k`
  // Must be set if k < `block_k`, unless `peel_last_iteration` is set.
  bool is_single_iteration = false;
};

// Adds A × B over `k_range` to `tile`. The global loads of iteration i + 1 overlap the FMAs of
// iteration i. Every thread must call it; `shared_memory` can be reused afterwards.
void accumulate_simt_tile(SimtTile& tile, const OperandTile& a_tile, const OperandTile& b_tile,
                          const KRange& k_range, const MainloopConfig& mainloop_config,
                          const lang::Pointer& shared_memory);
// The same with operand A already in shared memory; row 0 of `a_tile` is k = `k_range.begin`.
void accumulate_simt_tile(SimtTile& tile, const PaddedSmemTile& a_tile, const OperandTile& b_tile,
                          const KRange& k_range, const MainloopConfig& mainloop_config,
                          const lang::Pointer& shared_memory);

}  // namespace treadle::kernels
