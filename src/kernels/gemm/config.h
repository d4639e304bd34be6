// GEMM tile configurations (tile shape, split-K, pipeline stages), ranked by a cost model.
#pragma once

#include "kernels/gemm/packed_operand.h"
#include "kernels/gemm/simt_tile.h"

namespace treadle::kernels {

// Selects the implementation of GemmMainloop.
enum class GemmMainloopKind : int {  // NOLINT(performance-enum-size): configuration fields are ints
  Simt,
  MmaAsyncCopy,
  MmaRegisterStaged,
};

struct GemmConfig {
  GemmMainloopKind mainloop_kind = GemmMainloopKind::Simt;
  int block_m, block_n;  // shape of the output tile
  ThreadLayout thread_layout;
  MainloopConfig mainloop;
  int split_k = 1;  // number of workgroups that partition K
  // If nonzero, the epilogue goes through shared memory with this many elements per thread. That
  // coalesces stores to rows that cannot be vectorized, and emits an expensive epilogue as a loop.
  int smem_epilogue_width = 0;
  int stage_count = 0;   // stages of the tensor core pipeline
  int uses_library = 0;  // calls the vendor library if it is installed

  auto list_fields() const {
    return std::to_array<ConfigField>({{"mainloop_kind", static_cast<int>(mainloop_kind)},
                                       {"block_m", block_m},
                                       {"block_n", block_n},
                                       {"threads_m", thread_layout.threads_m},
                                       {"threads_n", thread_layout.threads_n},
                                       {"k_slices", thread_layout.k_slices},
                                       {"block_k", mainloop.block_k},
                                       {"peel_last_iteration", mainloop.peel_last_iteration},
                                       {"split_k", split_k},
                                       {"smem_epilogue_width", smem_epilogue_width},
                                       {"stage_count", stage_count},
                                       {"uses_library", uses_library}});
  }

  bool uses_tensor_cores() const { return mainloop_kind != GemmMainloopKind::Simt; }
  bool is_register_staged() const { return mainloop_kind == GemmMainloopKind::MmaRegisterStaged; }
  bool uses_smem_epilogue() const { return thread_layout.k_slices > 1 || smem_epilogue_width != 0; }
  // In vectors of four accumulators. The epilogue reuses the mainloop's shared memory.
  int get_smem_vector_count(MmaPrecision precision) const;
  int64_t get_k_per_split(int64_t k) const {
    return round_up(ceil_div(k, split_k), mainloop.block_k);
  }
};

struct GemmShape {
  int64_t batch, m, n, k;

  int64_t get_tile_count(const GemmConfig& config) const {
    return batch * ceil_div(m, config.block_m) * ceil_div(n, config.block_n);
  }
};

struct EpilogueTraits {
  bool is_vectorized;
  // If unrolled over all of a thread's MMA accumulators, the epilogue would be bound by instruction
  // fetch.
  bool is_expensive;
};

// Describes how a problem can run on tensor cores.
struct MmaOptions {
  MmaPrecision precision;
  std::optional<int64_t> packed_k{};      // k after padding; set if both operands can be packed
  std::array<double, 2> packing_bytes{};  // memory traffic of packing A and B
};

// Returns the candidate configurations in increasing order of estimated cost.
std::vector<GemmConfig> list_gemm_configs(const TargetDescription& device,
                                          const GemmShape& gemm_shape, DType accumulator,
                                          EpilogueTraits epilogue,
                                          const std::optional<MmaOptions>& mma_options);

// Returns how many workgroups of `config` can be resident on one multiprocessor.
int estimate_occupancy(const TargetDescription& device, const GemmConfig& config,
                       MmaPrecision precision);

}  // namespace treadle::kernels
