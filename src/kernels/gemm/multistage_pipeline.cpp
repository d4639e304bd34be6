#include "kernels/gemm/multistage_pipeline.h"

namespace treadle::kernels {

using namespace lang;

namespace {

constexpr int swizzle_vector_count = swizzle_width / copy_vector_elements;

}  // namespace

U32 SmemTile::get_vector_index(int split_index, U32 row, U32 vector_column) const {
  return start + (vector_column / swizzle_vector_count * row_count + row) * swizzle_vector_count +
         (vector_column ^ row) % swizzle_vector_count +
         row_count * width / copy_vector_elements * split_index;
}

SmemDescriptor SmemTile::make_descriptor(int split_index, U32 row, U32 vector_column) const {
  return {get_vector_index(split_index, 0, vector_column) + row * swizzle_vector_count +
              get_shared_address(*memory) / 16,
          row_count * swizzle_vector_count};
}

// Eight consecutive threads copy one 128-byte row of a swizzle block.
void PendingCopies::add_async_copies(const SmemTile& smem_tile, const PackedOperand& packed_operand,
                                     const PackedOperand::MatrixIndexer& indexer, U32 first_row,
                                     U32 first_vector_column, const Bool& predicate) {
  const U32 row = thread_index() / swizzle_vector_count;
  const U32 vector_column = thread_index() % swizzle_vector_count;
  for (int row_offset = 0; row_offset < smem_tile.row_count;
       row_offset += workgroup_size() / swizzle_vector_count) {
    for (int block_index = 0; block_index < smem_tile.width / swizzle_width; ++block_index) {
      for (int split_index = 0; split_index < packed_operand.get_precision().split_count;
           ++split_index) {
        copies_.emplace_back([=, slot = packed_operand.get_slots()[split_index]] {
          const auto [index, byte_count] =
              indexer(first_row + row + row_offset,
                      first_vector_column + vector_column + block_index * swizzle_vector_count);
          copy_async(smem_tile.get_address(
                         smem_tile.get_vector_index(split_index, row, vector_column) +
                         (block_index * smem_tile.row_count + row_offset) * swizzle_vector_count),
                     Pointer::make_input(slot, Type::U32, 4), index,
                     select(predicate, byte_count, 0));
        });
      }
    }
  }
}

void PendingCopies::copy_via_registers(const SmemTile& smem_tile, const OperandTile& operand_tile,
                                       MmaPrecision precision, U32 k_offset,
                                       const std::optional<U32>& k_end) {
  is_register_staged_ = true;
  const bool is_k_major = operand_tile.operand.load_order.vector_major == Major::K;
  for (const ThreadLoad& thread_load : ThreadLoad::partition_tile(
           operand_tile, is_k_major ? smem_tile.row_count : smem_tile.width, swizzle_width)) {
    copies_.emplace_back([=, loaded = thread_load.load_global(k_offset, k_end)] {
      const Values values = thread_load.zero_out_of_bounds(loaded, k_offset, k_end);
      const U32 row = is_k_major ? thread_load.tile_mn : thread_load.tile_k;
      const U32 half_vector_column = is_k_major ? thread_load.tile_k : thread_load.tile_mn;
      for (int split_index = 0; split_index < precision.split_count; ++split_index) {
        store_half_vector(
            *smem_tile.memory, smem_tile.get_vector_index(split_index, row, half_vector_column / 2),
            half_vector_column % 2,
            {pack_split_term(F32(values[0]), F32(values[1]), precision, split_index),
             pack_split_term(F32(values[2]), F32(values[3]), precision, split_index)});
      }
    });
  }
}

// Copies overlap the MMAs. `cp.async` copies are issued in the first half of the iteration, so that
// they complete in time; register-staged stores in the last two thirds, after their loads complete.
void PendingCopies::issue_interleaved(double progress) {
  const double due_fraction = is_register_staged_ ? (3 * progress - 1) / 2 : 2 * progress;
  while (issued_count_ < copies_.size() &&
         static_cast<double>(issued_count_) < due_fraction * static_cast<double>(copies_.size()))
    copies_[issued_count_++]();
}

void MultistagePipeline::emit_mainloop(U32 begin, U32 end, int stride, const Producer& producer,
                                       const Consumer& consumer) const {
  const int prefetch_distance = stage_count - (keeps_mma_in_flight ? 2 : 1);
  const auto get_stage = [&](U32 offset) {
    return stage_count == 1 ? 0 : (offset - begin) / stride % stage_count;
  };
  const auto make_copies = [&](U32 offset) {
    PendingCopies copies;
    producer(copies, offset, get_stage(offset), offset < end);
    return copies;
  };
  for (int i = 0; i < prefetch_distance; ++i) {
    make_copies(begin + i * stride).issue_all();
    commit_async_copies();
  }
  for (const U32 offset : range(begin, end, stride)) {
    if (prefetch_distance == 0) {
      // With a single stage, other workgroups on the multiprocessor hide the copy latency.
      barrier();
      make_copies(offset).issue_all();
      commit_async_copies();
    }
    wait_async_copies(std::max(prefetch_distance - 1, 0));
    // Register-staged global loads are emitted here. Any earlier, `wait_async_copies` would wait
    // for them; after the barrier, the compiler would sink them to their first use.
    PendingCopies pending_copies =
        prefetch_distance == 0 ? PendingCopies() : make_copies(offset + prefetch_distance * stride);
    barrier();
    consumer(offset, get_stage(offset), pending_copies);
    pending_copies.issue_all();
    commit_async_copies();
  }
  wait_async_copies(0);
}

}  // namespace treadle::kernels
