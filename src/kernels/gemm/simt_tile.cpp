#include "kernels/gemm/simt_tile.h"

#include <algorithm>

namespace treadle::kernels {

using namespace lang;

namespace {

// Copies tiles of one operand from global memory to shared memory through registers.
class TileLoader {
 public:
  TileLoader(const OperandTile& operand_tile, int block_mn, int block_k, const KRange& k_range,
             const Pointer& memory, int start)
      : is_mn_major_(operand_tile.operand.load_order.vector_major == Major::MN),
        k_end_(k_range.end),
        smem_tile_(memory, start, block_mn, block_k, operand_tile.operand.load_order),
        thread_loads_(ThreadLoad::partition_tile(operand_tile, block_mn, block_k)),
        is_active_thread_(block_mn * block_k / vector_width < workgroup_size()
                              ? thread_index() < block_mn * block_k / vector_width
                              : true) {}

  const PaddedSmemTile& get_smem_tile() const { return smem_tile_; }

  // `has_remainder` is true if the tile at `k_offset` may extend past the end of the K range.
  std::vector<Values> load_global(U32 k_offset, bool has_remainder) const {
    const std::optional<U32> k_end = has_remainder ? std::optional(k_end_) : std::nullopt;
    std::vector<Values> loaded_values;
    for (const ThreadLoad& thread_load : thread_loads_)
      loaded_values.push_back(thread_load.zero_out_of_bounds(
          thread_load.load_global(k_offset, k_end), k_offset, k_end));
    return loaded_values;
  }

  void store_shared(const std::vector<Values>& loaded_values) const {
    when(is_active_thread_, [&] {
      for (size_t i = 0; i < thread_loads_.size(); ++i) {
        const U32 mn = thread_loads_[i].tile_mn;
        const U32 k = thread_loads_[i].tile_k;
        if (is_mn_major_) {
          smem_tile_.get_memory().store(smem_tile_.get_vector_index(k, mn), loaded_values[i]);
          continue;
        }
        for (int component = 0; component < vector_width; ++component)
          smem_tile_.get_memory().store_component(
              smem_tile_.get_vector_index(k, component, mn / vector_width), mn % vector_width,
              loaded_values[i][component]);
      }
    });
  }

 private:
  bool is_mn_major_;
  U32 k_end_;
  PaddedSmemTile smem_tile_;
  std::vector<ThreadLoad> thread_loads_;
  Bool is_active_thread_;
};

// Software-pipelined K loop. `emit_compute` receives the iteration's K offset. Double buffering in
// shared memory would save one of the two barriers, but the lower occupancy costs more.
void emit_pipelined_k_loop(std::span<const TileLoader> loaders, const KRange& k_range,
                           const MainloopConfig& mainloop_config,
                           const std::function<void(U32)>& emit_compute) {
  const auto emit_tile_load = [&](U32 k_offset, bool has_remainder, const Body& overlapped_work) {
    std::vector<std::vector<Values>> loaded_values;
    for (const TileLoader& loader : loaders)
      loaded_values.push_back(loader.load_global(k_offset, has_remainder));
    overlapped_work();
    for (size_t i = 0; i < loaders.size(); ++i) loaders[i].store_shared(loaded_values[i]);
    barrier();
  };
  const auto emit_iteration = [&](U32 k_offset) {
    emit_compute(k_offset);
    barrier();
  };

  // The last K tile is processed first, so that the only bounds check is outside the loop.
  const U32 last_k_offset = (k_range.end - 1) / mainloop_config.block_k * mainloop_config.block_k;
  emit_tile_load(last_k_offset, k_range.has_remainder, [] {});
  if (k_range.is_single_iteration) return emit_iteration(last_k_offset);

  const bool peel_last = mainloop_config.peel_last_iteration != 0;
  const auto get_previous_offset = [&](U32 k_offset) {
    return select(k_offset == k_range.begin, last_k_offset, k_offset - mainloop_config.block_k);
  };
  for (const U32 k_offset :
       range(k_range.begin, peel_last ? last_k_offset : k_range.end, mainloop_config.block_k)) {
    // Without peeling, the final iteration loads the tile at k = 0, whose values are never used.
    emit_tile_load(peel_last ? k_offset : select(k_offset == last_k_offset, 0, k_offset), false,
                   [&] { emit_iteration(get_previous_offset(k_offset)); });
  }
  if (peel_last) emit_iteration(get_previous_offset(last_k_offset));
}

}  // namespace

// Four consecutive threads form a 2 × 2 block. NVIDIA's shared memory serves a vector load twice as
// fast when adjacent threads read the same address, and this layout gives that for both operands.
U32 ThreadLayout::get_thread_row() const {
  return thread_index() / 2 % 2 + thread_index() / (2 * threads_n) % (threads_m / 2) * 2;
}
U32 ThreadLayout::get_thread_column() const {
  return thread_index() % 2 + thread_index() / 4 % (threads_n / 2) * 2;
}
U32 ThreadLayout::get_slice_index() const {
  return k_slices == 1 ? 0 : thread_index() / (threads_m * threads_n);
}

PaddedSmemTile::PaddedSmemTile(const Pointer& memory, U32 start, int block_mn, int block_k,
                               GemmOperand::LoadOrder load_order)
    : memory_(memory), start_(start), pitch_(block_mn / vector_width) {
  const bool threads_are_k_major = load_order.thread_major == Major::K;
  if (threads_are_k_major && load_order.vector_major == Major::MN) ++pitch_;
  k_group_pitch_ = vector_width * pitch_;
  if (threads_are_k_major && load_order.vector_major == Major::K)
    k_group_pitch_ += std::max(32 / block_k, 1);
}

U32 PaddedSmemTile::get_vector_index(U32 k, U32 mn_vector) const {
  return start_ + k * pitch_ + k / vector_width * (k_group_pitch_ - vector_width * pitch_) +
         mn_vector;
}

U32 PaddedSmemTile::get_vector_index(U32 k_group, int k_offset, U32 mn_vector) const {
  return start_ + k_group * k_group_pitch_ + mn_vector +
         (k_offset / vector_width * k_group_pitch_ + k_offset % vector_width * pitch_);
}

PaddedSmemTile PaddedSmemTile::make_k_subview(U32 k_group) const {
  PaddedSmemTile subview = *this;
  subview.start_ = get_vector_index(k_group, 0, 0);
  return subview;
}

SimtTile::SimtTile(const ThreadLayout& thread_layout, int block_m, int block_n, Type type)
    : Tile({block_m, block_n, block_m / thread_layout.threads_m, block_n / thread_layout.threads_n,
            vector_width}),
      thread_layout_(thread_layout),
      accumulators_(Values(static_cast<size_t>(get_rows_per_thread()) * get_columns_per_thread(),
                           make_constant(type, 0))) {}

U32 SimtTile::get_row_index(int i) const {
  return thread_layout_.get_thread_row() * vector_width +
         (i / vector_width * thread_layout_.threads_m * vector_width + i % vector_width);
}
U32 SimtTile::get_column_index(int j) const {
  return thread_layout_.get_thread_column() * vector_width +
         (j / vector_width * thread_layout_.threads_n * vector_width + j % vector_width);
}

void SimtTile::multiply_accumulate(const PaddedSmemTile& a_tile, const PaddedSmemTile& b_tile,
                                   int block_k) {
  const int k_per_slice = block_k / thread_layout_.k_slices;
  // A software device (CPU) gains nothing from unrolling, and compiles unrolled code slowly.
  const int unroll_count = target().is_software ? vector_width : k_per_slice;
  for (const U32 k_group : range(0, k_per_slice / vector_width, unroll_count / vector_width)) {
    const auto load_fragment = [&](const PaddedSmemTile& smem_tile, int k, U32 mn_vector,
                                   int thread_count, int element_count) {
      Values values;
      for (int i = 0; i < element_count / vector_width; ++i) {
        const Values loaded = smem_tile.get_memory().load(
            smem_tile.get_vector_index(
                thread_layout_.get_slice_index() * (k_per_slice / vector_width) + k_group, k,
                mn_vector) +
            i * thread_count);
        values.insert(values.end(), loaded.begin(), loaded.end());
      }
      return values;
    };
    for (int k = 0; k < unroll_count; ++k) {
      const Values a = load_fragment(a_tile, k, thread_layout_.get_thread_row(),
                                     thread_layout_.threads_m, get_rows_per_thread());
      const Values b = load_fragment(b_tile, k, thread_layout_.get_thread_column(),
                                     thread_layout_.threads_n, get_columns_per_thread());
      for (int i = 0; i < get_rows_per_thread(); ++i) {
        for (int j = 0; j < get_columns_per_thread(); ++j)
          at(i, j) = lang::multiply_add(a[i], b[j], get_value(i, j));
      }
    }
  }
}

std::vector<Tile::Subtile> SimtTile::get_subtiles() {
  std::vector<Subtile> subtiles;
  for (int i = 0; i < get_rows_per_thread(); i += vector_width) {
    for (int j = 0; j < get_columns_per_thread(); j += vector_width) {
      Values subtile_values;
      for (int n = 0; n < vector_width * vector_width; ++n)
        subtile_values.push_back(get_value(i + n / vector_width, j + n % vector_width));
      subtiles.push_back({get_row_index(i), get_column_index(j), subtile_values});
    }
  }
  return subtiles;
}

int get_simt_smem_vector_count(int block_m, int block_n, const MainloopConfig& mainloop_config) {
  return (block_m == 0 ? 0 : PaddedSmemTile::get_vector_count(block_m, mainloop_config.block_k)) +
         PaddedSmemTile::get_vector_count(block_n, mainloop_config.block_k);
}

void accumulate_simt_tile(SimtTile& tile, const OperandTile& a_tile, const OperandTile& b_tile,
                          const KRange& k_range, const MainloopConfig& mainloop_config,
                          const Pointer& shared_memory) {
  const int block_k = mainloop_config.block_k;
  const std::array loaders{
      TileLoader(a_tile, tile.get_row_count(), block_k, k_range, shared_memory, 0),
      TileLoader(b_tile, tile.get_column_count(), block_k, k_range, shared_memory,
                 PaddedSmemTile::get_vector_count(tile.get_row_count(), block_k))};
  emit_pipelined_k_loop(loaders, k_range, mainloop_config, [&](U32) {
    tile.multiply_accumulate(loaders[0].get_smem_tile(), loaders[1].get_smem_tile(), block_k);
  });
}

void accumulate_simt_tile(SimtTile& tile, const PaddedSmemTile& a_tile, const OperandTile& b_tile,
                          const KRange& k_range, const MainloopConfig& mainloop_config,
                          const Pointer& shared_memory) {
  const std::array loaders{TileLoader(b_tile, tile.get_column_count(), mainloop_config.block_k,
                                      k_range, shared_memory, 0)};
  emit_pipelined_k_loop(loaders, k_range, mainloop_config, [&](U32 k_offset) {
    tile.multiply_accumulate(a_tile.make_k_subview((k_offset - k_range.begin) / vector_width),
                             loaders[0].get_smem_tile(), mainloop_config.block_k);
  });
}

}  // namespace treadle::kernels
