#include "kernels/attention/mainloop.h"

#include <algorithm>

#include "kernels/gemm/mma_tile.h"

namespace treadle::kernels {
namespace {

using namespace lang;

Dims get_batch_axes(const InputExpr& input) { return make_axis_range(0, input.shape.size() - 2); }
Dims get_sequence_axis(const InputExpr& input) { return {input.shape.size() - 2}; }
Dims get_head_dim_axis(const InputExpr& input) { return {input.shape.size() - 1}; }

int get_operand_smem_vector_count(const AttentionConfig& config) {
  return std::max(get_simt_smem_vector_count(config.block_m, config.block_n, config.mainloop),
                  get_simt_smem_vector_count(0, config.block_head_dim, config.mainloop));
}

// Every matmul reloads both operands into shared memory, and the weights (P or dS) are staged
// there.
class SimtMainloop final : public AttentionMainloop {
 public:
  SimtMainloop(const AttentionConfig& config, const AttentionOperands& operands,
               const BlockCoord& block_coord)
      : config_(config),
        operands_(operands),
        block_coord_(block_coord),
        operand_smem_(Type::F32, get_operand_smem_vector_count(config), vector_width),
        weight_smem_(Type::F32, PaddedSmemTile::get_vector_count(config.block_m, config.block_n),
                     vector_width) {}

  TilePtr make_accumulator() override {
    return std::make_unique<SimtTile>(config_.thread_layout, config_.block_m,
                                      config_.block_head_dim, Type::F32);
  }

  void for_each_block(U32 begin, U32 end, const std::function<void(U32)>& body) override {
    for (const U32 column_offset : range(begin, end, config_.block_n))
      body(column_offset_ = column_offset);
  }

  TilePtr compute_dot_products(size_t operand_index) override {
    const auto make_sequence_operand = [&](const InputExpr& input) {
      return make_operand(input, get_batch_axes(input), get_sequence_axis(input),
                          get_head_dim_axis(input), block_coord_.batch);
    };
    const GemmOperand a_operand = make_sequence_operand(*operands_.resident[operand_index]);
    const GemmOperand b_operand = make_sequence_operand(*operands_.streamed[operand_index]);
    const int64_t head_dim = operands_.resident[operand_index]->shape[-1];
    auto tile = std::make_unique<SimtTile>(config_.thread_layout, config_.block_m, config_.block_n,
                                           Type::F32);
    accumulate_simt_tile(*tile, {a_operand, block_coord_.row_offset}, {b_operand, column_offset_},
                         {0, add_size_argument(head_dim), head_dim % config_.mainloop.block_k != 0,
                          head_dim <= config_.mainloop.block_k},
                         config_.mainloop, operand_smem_);
    return tile;
  }

  void accumulate_weighted(Tile& accumulator, const std::vector<F32>& weights,
                           size_t operand_index) override {
    const PaddedSmemTile weight_tile(weight_smem_, 0, config_.block_m, config_.block_n,
                                     {Major::K, Major::K});
    const int columns_per_thread = config_.block_n / config_.thread_layout.threads_n;
    for (int i = 0; i < accumulator.get_rows_per_thread(); i += vector_width) {
      for (int j = 0; j < columns_per_thread; ++j) {
        Values column_values;
        for (int k = 0; k < vector_width; ++k)
          column_values.push_back(weights[(i + k) * columns_per_thread + j]);
        const U32 k_group = config_.thread_layout.get_thread_column() +
                            j / vector_width * config_.thread_layout.threads_n;
        weight_smem_.store(weight_tile.get_vector_index(k_group, j % vector_width,
                                                        config_.thread_layout.get_thread_row()) +
                               i / vector_width * config_.thread_layout.threads_m,
                           column_values);
      }
    }
    const InputExpr& input = *operands_.streamed[operand_index];
    const GemmOperand b_operand =
        make_operand(input, get_batch_axes(input), get_head_dim_axis(input),
                     get_sequence_axis(input), block_coord_.batch);
    const int64_t sequence_length = input.shape[-2];
    const bool has_remainder = sequence_length % config_.block_n != 0;
    const U32 k_end =
        has_remainder ? min(column_offset_ + config_.block_n, add_size_argument(sequence_length))
                      : column_offset_ + config_.block_n;
    // If this operand's head dimension is smaller than `head_dim_offset`, recompute its last tile.
    const U32 head_dim_offset = min(
        block_coord_.head_dim_offset,
        add_size_argument((input.shape[-1] - 1) / config_.block_head_dim * config_.block_head_dim));
    accumulate_simt_tile(
        static_cast<SimtTile&>(accumulator), weight_tile, {b_operand, head_dim_offset},
        {column_offset_, k_end, has_remainder, sequence_length <= config_.mainloop.block_k},
        config_.mainloop, operand_smem_);
  }

 private:
  AttentionConfig config_;
  const AttentionOperands& operands_;
  BlockCoord block_coord_;
  Shared operand_smem_, weight_smem_;
  U32 column_offset_ = 0;
};

int get_smem_tile_width(const AttentionOperands& operands) {
  return static_cast<int>(round_up(
      std::max(operands.streamed[0]->shape[-1], operands.streamed[1]->shape[-1]), swizzle_width));
}

// Resident operands stay in shared memory, streamed operands go through a MultistagePipeline, and
// the weights (P or dS) stay in registers. One workgroup covers the whole head dimension.
class MmaMainloop final : public AttentionMainloop {
 public:
  MmaMainloop(const AttentionConfig& config, const AttentionOperands& operands,
              const BlockCoord& block_coord)
      : config_(config),
        operands_(operands),
        block_coord_(block_coord),
        precision_(operands.packed[0].get_precision()),
        smem_tile_width_(get_smem_tile_width(operands)),
        shared_memory_(Type::U32, get_attention_smem_bytes(config, operands, precision_) / 16,
                       vector_width) {}

  TilePtr make_accumulator() override {
    auto accumulator = std::make_unique<MmaTile>(config_.block_head_dim, precision_);
    accumulators_.push_back(accumulator.get());
    return accumulator;
  }

  void for_each_block(U32 begin, U32 end, const std::function<void(U32)>& body) override {
    const size_t resident_count = operands_.resident.size();
    const auto add_copies = [&](PendingCopies& copies, const SmemTile& smem_tile,
                                size_t operand_index, U32 first_row, const Bool& is_in_range) {
      const InputExpr& reference_input = *operands_.resident[0];
      const PackedOperand& packed_operand = operands_.packed[operand_index];
      copies.add_async_copies(smem_tile, packed_operand,
                              packed_operand.make_matrix_indexer(get_batch_axes(reference_input),
                                                                 get_sequence_axis(reference_input),
                                                                 get_head_dim_axis(reference_input),
                                                                 block_coord_.batch),
                              first_row, 0, is_in_range);
    };
    PendingCopies resident_copies;
    for (size_t operand_index = 0; operand_index < resident_count; ++operand_index)
      add_copies(resident_copies, get_resident_tile(operand_index), operand_index,
                 block_coord_.row_offset, true);
    resident_copies.issue_all();
    for (size_t operand_index = 0; operand_index < resident_count; ++operand_index)
      a_operands_.emplace_back(SmemOperand{get_resident_tile(operand_index), Major::K});
    // With one 16-bit resident operand there are enough registers to hold it, which halves the
    // shared memory reads of Q × K^T.
    if (resident_count == 1 && precision_.split_count == 1) {
      commit_async_copies();
      wait_async_copies(0);
      barrier();
      a_operands_[0] = MmaTile::make_a_fragments(SmemOperand{get_resident_tile(0), Major::K},
                                                 precision_, get_padded_head_dim(0));
    }

    MultistagePipeline{config_.stage_count, keeps_mma_in_flight()}.emit_mainloop(
        begin, end, config_.block_n,
        [&](PendingCopies& copies, U32 column_offset, U32 stage, const Bool& is_in_range) {
          for (size_t operand_index = 0; operand_index < 2; ++operand_index)
            add_copies(copies, get_streamed_tile(operand_index, stage),
                       resident_count + operand_index, column_offset, is_in_range);
        },
        [&](U32 column_offset, U32 stage, PendingCopies& pending_copies) {
          stage_ = stage;
          pending_copies_ = &pending_copies;
          body(column_offset);
        });
    wait_for_mma();
  }

  TilePtr compute_dot_products(size_t operand_index) override {
    auto tile = std::make_unique<MmaTile>(config_.block_n, precision_, operands_.is_transposed);
    tile->assign_matmul(a_operands_[operand_index],
                        {get_streamed_tile(operand_index, stage_), Major::K},
                        get_padded_head_dim(operand_index), *pending_copies_);
    wait_for_mma();
    return tile;
  }

  void accumulate_weighted(Tile& accumulator, const std::vector<F32>& weights,
                           size_t operand_index) override {
    static_cast<MmaTile&>(accumulator)
        .accumulate_matmul(MmaTile::make_a_fragments(weights, precision_),
                           {get_streamed_tile(operand_index, stage_), Major::MN}, config_.block_n,
                           *pending_copies_, keeps_mma_in_flight());
  }

 private:
  // With `stage_count >= 3` and 16-bit inputs, the last `wgmma` of iteration i (P × V) stays in
  // flight while iteration i + 1 issues its first (Q × K^T).
  bool keeps_mma_in_flight() const {
    return precision_.split_count == 1 && config_.stage_count >= 3;
  }
  void wait_for_mma() const {
    if (!keeps_mma_in_flight()) return;
    for (const MmaTile* accumulator : accumulators_) accumulator->wait_for_mma();
  }

  int get_padded_head_dim(size_t operand_index) const {
    return static_cast<int>(round_up(operands_.resident[operand_index]->shape[-1], 16));
  }
  SmemTile get_resident_tile(size_t operand_index) const {
    return {
        &shared_memory_,
        operand_index * SmemTile::get_vector_count(config_.block_m, smem_tile_width_, precision_),
        config_.block_m, smem_tile_width_};
  }
  SmemTile get_streamed_tile(size_t operand_index, U32 stage) const {
    const int vector_count =
        SmemTile::get_vector_count(config_.block_n, smem_tile_width_, precision_);
    return {&shared_memory_,
            get_resident_tile(operands_.resident.size()).start + stage * (2 * vector_count) +
                operand_index * vector_count,
            config_.block_n, smem_tile_width_};
  }

  AttentionConfig config_;
  const AttentionOperands& operands_;
  BlockCoord block_coord_;
  MmaPrecision precision_;
  int smem_tile_width_;
  Shared shared_memory_;
  std::vector<MmaTile::OperandA> a_operands_;
  std::vector<const MmaTile*> accumulators_;
  U32 stage_ = 0;
  PendingCopies* pending_copies_ = nullptr;
};

}  // namespace

std::unique_ptr<AttentionMainloop> make_attention_mainloop(const AttentionConfig& config,
                                                           const AttentionOperands& operands,
                                                           const BlockCoord& block_coord) {
  if (!config.uses_tensor_cores())
    return std::make_unique<SimtMainloop>(config, operands, block_coord);
  return std::make_unique<MmaMainloop>(config, operands, block_coord);
}

int get_attention_smem_bytes(const AttentionConfig& config, const AttentionOperands& operands,
                             MmaPrecision precision) {
  if (!config.uses_tensor_cores())
    return 16 * (get_operand_smem_vector_count(config) +
                 PaddedSmemTile::get_vector_count(config.block_m, config.block_n));
  const int row_count = static_cast<int>(operands.resident.size()) * config.block_m +
                        2 * config.stage_count * config.block_n;
  return 16 * SmemTile::get_vector_count(row_count, get_smem_tile_width(operands), precision);
}

}  // namespace treadle::kernels
