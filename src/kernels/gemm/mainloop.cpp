#include "kernels/gemm/mainloop.h"

#include <utility>

#include "kernels/gemm/mma_tile.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// FMA on operand tiles that are staged in shared memory. Runs on every device.
class SimtGemmMainloop final : public GemmMainloop {
 public:
  SimtGemmMainloop(const GemmProblem& problem, const GemmConfig& config)
      : problem_(problem), config_(config) {}

  void prepare_operands(LoweringContext& /*context*/) override { problem_.prepare_operands(); }
  MmaPrecision get_precision() const override { return {}; }

  TilePtr emit(const WorkTile& work_tile, const Shared& shared_memory) const override {
    const GemmOperand a = problem_.make_a(work_tile.batch);
    const GemmOperand b = problem_.make_b(work_tile.batch);
    auto tile = std::make_unique<SimtTile>(config_.thread_layout, config_.block_m, config_.block_n,
                                           get_compute_type(problem_.dtypes.accumulator));
    const int block_k = config_.mainloop.block_k;
    accumulate_simt_tile(*tile, {a, work_tile.m_offset}, {b, work_tile.n_offset},
                         {.begin = work_tile.k_begin,
                          .end = work_tile.k_end,
                          .has_remainder = problem_.k % block_k != 0,
                          .is_single_iteration = config_.get_k_per_split(problem_.k) == block_k},
                         config_.mainloop, shared_memory);
    return tile;
  }

 private:
  const GemmProblem& problem_;
  const GemmConfig& config_;
};

// Emits the tensor core mainloop. `producer` appends the copies of operand `operand_index` (0 for
// A, 1 for B) into one pipeline stage, and `majors` gives each operand's contiguous dimension.
using OperandProducer = std::function<void(PendingCopies&, size_t operand_index, const SmemOperand&,
                                           U32 k_offset, const Bool& is_in_range)>;
TilePtr emit_mma_mainloop(const GemmConfig& config, MmaPrecision precision,
                          std::array<Major, 2> majors, const WorkTile& work_tile,
                          const Shared& shared_memory, const OperandProducer& producer) {
  const auto get_smem_operand = [&](size_t operand_index, U32 stage) -> SmemOperand {
    const U32 start =
        stage *
            SmemTile::get_vector_count(config.block_m + config.block_n, swizzle_width, precision) +
        operand_index * SmemTile::get_vector_count(config.block_m, swizzle_width, precision);
    const int block_mn = operand_index == 0 ? config.block_m : config.block_n;
    return {majors.at(operand_index) == Major::K
                ? SmemTile{&shared_memory, start, block_mn, swizzle_width}
                : SmemTile{&shared_memory, start, swizzle_width, block_mn},
            majors.at(operand_index)};
  };
  auto tile = std::make_unique<MmaTile>(config.block_n, precision);
  // With `stage_count >= 4` and 16-bit inputs, one `wgmma` group stays in flight across the
  // barrier.
  const bool keeps_mma_in_flight = precision.split_count == 1 && config.stage_count >= 4;
  MultistagePipeline{config.stage_count, keeps_mma_in_flight}.emit_mainloop(
      work_tile.k_begin, work_tile.k_end, swizzle_width,
      [&](PendingCopies& copies, U32 k_offset, U32 stage, const Bool& is_in_range) {
        for (size_t operand_index = 0; operand_index < 2; ++operand_index)
          producer(copies, operand_index, get_smem_operand(operand_index, stage), k_offset,
                   is_in_range);
      },
      [&](U32, U32 stage, PendingCopies& pending_copies) {
        tile->accumulate_matmul(get_smem_operand(0, stage), get_smem_operand(1, stage),
                                swizzle_width, pending_copies, keeps_mma_in_flight);
      });
  tile->wait_for_mma();
  if (config.uses_smem_epilogue()) barrier();
  return tile;
}

// Tensor cores, with `cp.async` copies from packed operands.
class AsyncCopyMainloop final : public GemmMainloop {
 public:
  AsyncCopyMainloop(GemmProblem& problem, const GemmConfig& config)
      : problem_(problem), packed_(problem.packed.value()), config_(config) {}

  void prepare_operands(LoweringContext& context) override {
    packed_.a.storage.emit_packing_kernel(context);
    packed_.b.storage.emit_packing_kernel(context);
    problem_.k = packed_.k;
    problem_.axes[2] = packed_.n_axes;
  }
  MmaPrecision get_precision() const override { return packed_.a.storage.get_precision(); }

  TilePtr emit(const WorkTile& work_tile, const Shared& shared_memory) const override {
    const auto copy_tile = [&](PendingCopies& copies, size_t operand_index,
                               const SmemOperand& smem_operand, U32 k_offset,
                               const Bool& is_in_range) {
      const PackedGemmOperand& operand = operand_index == 0 ? packed_.a : packed_.b;
      const auto [row, vector_column] = smem_operand.get_row_and_vector(
          operand_index == 0 ? work_tile.m_offset : work_tile.n_offset, k_offset);
      copies.add_async_copies(smem_operand.smem_tile, operand.storage,
                              operand.make_indexer(operand.storage, work_tile.batch), row,
                              vector_column, is_in_range);
    };
    return emit_mma_mainloop(config_, get_precision(), {packed_.a.major, packed_.b.major},
                             work_tile, shared_memory, copy_tile);
  }

 private:
  GemmProblem& problem_;
  PackedGemmProblem& packed_;
  const GemmConfig& config_;
};

// Tensor cores, with operands that are loaded and converted in registers. Needs no packing kernel.
class RegisterStagedMainloop final : public GemmMainloop {
 public:
  RegisterStagedMainloop(const GemmProblem& problem, const GemmConfig& config)
      : problem_(problem), config_(config) {}

  void prepare_operands(LoweringContext& /*context*/) override { problem_.prepare_operands(); }
  MmaPrecision get_precision() const override { return problem_.precision.value(); }

  TilePtr emit(const WorkTile& work_tile, const Shared& shared_memory) const override {
    const std::array operands{problem_.make_a(work_tile.batch), problem_.make_b(work_tile.batch)};
    const std::optional<U32> k_end =
        problem_.k % swizzle_width != 0 ? std::optional(work_tile.k_end) : std::nullopt;
    const auto copy_tile = [&](PendingCopies& copies, size_t operand_index,
                               const SmemOperand& smem_operand, U32 k_offset,
                               const Bool& is_in_range) {
      const U32 mn_offset = operand_index == 0 ? work_tile.m_offset : work_tile.n_offset;
      // Past the end of K, reload an earlier tile. The values are never used.
      copies.copy_via_registers(smem_operand.smem_tile, {operands.at(operand_index), mn_offset},
                                get_precision(),
                                select(is_in_range, k_offset, k_offset - swizzle_width), k_end);
    };
    return emit_mma_mainloop(
        config_, get_precision(),
        {operands[0].load_order.vector_major, operands[1].load_order.vector_major}, work_tile,
        shared_memory, copy_tile);
  }

 private:
  const GemmProblem& problem_;
  const GemmConfig& config_;
};

}  // namespace

std::unique_ptr<GemmMainloop> make_gemm_mainloop(GemmProblem& problem, const GemmConfig& config) {
  switch (config.mainloop_kind) {
    case GemmMainloopKind::Simt: return std::make_unique<SimtGemmMainloop>(problem, config);
    case GemmMainloopKind::MmaAsyncCopy:
      return std::make_unique<AsyncCopyMainloop>(problem, config);
    case GemmMainloopKind::MmaRegisterStaged:
      return std::make_unique<RegisterStagedMainloop>(problem, config);
  }
  std::unreachable();
}

}  // namespace treadle::kernels
