#include "kernels/gemm/config.h"

#include <algorithm>
#include <cmath>

#include "kernels/gemm/mma_tile.h"

namespace treadle::kernels {
namespace {

struct SimtCandidate {
  int m, n, k;  // the tile shape
  int threads_m, threads_n, k_slices = 1;

  GemmConfig make_config() const {
    return {.block_m = m,
            .block_n = n,
            .thread_layout = {.threads_m = threads_m, .threads_n = threads_n, .k_slices = k_slices},
            .mainloop = {.block_k = k}};
  }
};

// In decreasing order of tile size. Small tiles use sliced-K to give every thread work.
constexpr auto simt_candidates = std::to_array<SimtCandidate>({
    {.m = 128, .n = 64, .k = 16, .threads_m = 16, .threads_n = 8},
    {.m = 128, .n = 128, .k = 32, .threads_m = 16, .threads_n = 16},
    {.m = 64, .n = 128, .k = 16, .threads_m = 16, .threads_n = 16},
    {.m = 128, .n = 64, .k = 32, .threads_m = 16, .threads_n = 16},
    {.m = 64, .n = 64, .k = 16, .threads_m = 8, .threads_n = 8},
    {.m = 64, .n = 64, .k = 32, .threads_m = 16, .threads_n = 16},
    {.m = 32, .n = 128, .k = 16, .threads_m = 8, .threads_n = 32},
    {.m = 128, .n = 32, .k = 16, .threads_m = 32, .threads_n = 8},
    {.m = 16, .n = 128, .k = 32, .threads_m = 4, .threads_n = 32, .k_slices = 2},
    {.m = 128, .n = 16, .k = 32, .threads_m = 32, .threads_n = 4, .k_slices = 2},
    {.m = 8, .n = 128, .k = 32, .threads_m = 2, .threads_n = 32, .k_slices = 4},
    {.m = 128, .n = 8, .k = 32, .threads_m = 32, .threads_n = 2, .k_slices = 4},
    {.m = 32, .n = 64, .k = 32, .threads_m = 8, .threads_n = 16, .k_slices = 2},
    {.m = 64, .n = 32, .k = 32, .threads_m = 16, .threads_n = 8, .k_slices = 2},
    {.m = 32, .n = 32, .k = 32, .threads_m = 8, .threads_n = 8, .k_slices = 4},
    {.m = 16, .n = 32, .k = 64, .threads_m = 4, .threads_n = 8, .k_slices = 8},
    {.m = 16, .n = 16, .k = 64, .threads_m = 4, .threads_n = 4, .k_slices = 16},
    {.m = 64, .n = 64, .k = 8, .threads_m = 16, .threads_n = 16},
    {.m = 128, .n = 32, .k = 4, .threads_m = 32, .threads_n = 8},
    {.m = 32, .n = 128, .k = 4, .threads_m = 8, .threads_n = 32},
});
// A software device (CPU) has few cores and slow barriers.
constexpr SimtCandidate software_candidate{
    .m = 32, .n = 32, .k = 32, .threads_m = 8, .threads_n = 8};

// For 64-bit accumulators, which take twice the registers and shared memory. The last one fits
// every device.
constexpr auto simt_candidates_64_bit = std::to_array<SimtCandidate>({
    {.m = 128, .n = 64, .k = 16, .threads_m = 16, .threads_n = 16},
    {.m = 64, .n = 64, .k = 16, .threads_m = 16, .threads_n = 16},
    {.m = 32, .n = 32, .k = 16, .threads_m = 8, .threads_n = 8},
});

struct MmaCandidate {
  int block_m, block_n, stage_count;
  bool is_register_staged = false;
};
constexpr std::array<MmaCandidate, 12> half_precision_candidates{{
    {.block_m = 128, .block_n = 128, .stage_count = 1},
    {.block_m = 128, .block_n = 64, .stage_count = 2},
    {.block_m = 128, .block_n = 256, .stage_count = 4},
    {.block_m = 256, .block_n = 128, .stage_count = 4},
    {.block_m = 128, .block_n = 128, .stage_count = 3},
    {.block_m = 64, .block_n = 256, .stage_count = 2},
    {.block_m = 64, .block_n = 128, .stage_count = 4},
    {.block_m = 128, .block_n = 64, .stage_count = 4},
    {.block_m = 64, .block_n = 64, .stage_count = 4},
    {.block_m = 128, .block_n = 128, .stage_count = 2, .is_register_staged = true},
    {.block_m = 128, .block_n = 64, .stage_count = 2, .is_register_staged = true},
    {.block_m = 64, .block_n = 64, .stage_count = 2, .is_register_staged = true},
}};
constexpr std::array<MmaCandidate, 10> bf16x3_candidates{{
    {.block_m = 128, .block_n = 128, .stage_count = 2},
    {.block_m = 64, .block_n = 128, .stage_count = 1},
    {.block_m = 64, .block_n = 128, .stage_count = 3},
    {.block_m = 128, .block_n = 64, .stage_count = 3},
    {.block_m = 128, .block_n = 64, .stage_count = 1},
    {.block_m = 64, .block_n = 64, .stage_count = 2},
    {.block_m = 64, .block_n = 64, .stage_count = 1},
    {.block_m = 128, .block_n = 128, .stage_count = 2, .is_register_staged = true},
    {.block_m = 128, .block_n = 64, .stage_count = 2, .is_register_staged = true},
    {.block_m = 64, .block_n = 64, .stage_count = 2, .is_register_staged = true},
}};

int get_multiprocessor_count(const TargetDescription& device) {
  return device.multiprocessor_count == 0 ? 128 : device.multiprocessor_count;
}

// Estimates cycle counts, which only have to rank configurations. The constants were fitted so that
// the top-ranked configuration is close to the fastest on an H100.
class GemmCostModel {
 public:
  GemmCostModel(const TargetDescription& device, const GemmShape& gemm_shape,
                const GemmConfig& config)
      : config_(config),
        tile_area_(config.block_m * config.block_n),
        k_per_split_(static_cast<double>(config.get_k_per_split(gemm_shape.k))),
        wave_count_(static_cast<double>(ceil_div(gemm_shape.get_tile_count(config) * config.split_k,
                                                 get_multiprocessor_count(device)))),
        reduction_cycles_(config.split_k *
                              static_cast<double>(gemm_shape.batch * gemm_shape.m * gemm_shape.n) /
                              150 +
                          12000) {
    reduction_cycles_ *= device.relative_launch_latency;  // split-K adds a launch
  }

  double estimate_simt_cycles() const {
    const double accumulators_per_thread =
        tile_area_ / config_.thread_layout.threads_m / config_.thread_layout.threads_n;
    const double thread_count = config_.thread_layout.get_thread_count();
    const double throughput_cycles =
        k_per_split_ * (tile_area_ / 128 * (1 + 1 / accumulators_per_thread) +
                        (config_.block_m + config_.block_n) / 8.0) +
        tile_area_ * config_.thread_layout.k_slices / 3;
    const double latency_cycles = 120 * (k_per_split_ / config_.mainloop.block_k + 2) +
                                  throughput_cycles * 100 / thread_count;
    return combine_cycles(throughput_cycles, latency_cycles,
                          std::floor(65536 / (thread_count * (accumulators_per_thread + 24))));
  }

  double estimate_mma_cycles(const MmaOptions& mma_options, int occupancy) const {
    const double load_cycles =
        (config_.block_m + config_.block_n) * (config_.is_register_staged()
                                                   ? 0.08 * mma_options.precision.split_count + 0.04
                                                   : mma_options.precision.split_count / 20.0);
    const double mma_cycles =
        mma_options.precision.get_mma_count() * config_.block_m * (config_.block_n + 16) / 2048.0;
    const double throughput_cycles =
        k_per_split_ * std::max(load_cycles, mma_cycles) + tile_area_ / 8;
    // With BF16x3 and a single warpgroup, no MMA overlaps the addition of an iteration's partial
    // sum.
    const double iteration_latency =
        config_.stage_count == 1
            ? 1500
            : (config_.block_m == warpgroup_rows && mma_options.precision.split_count > 1 ? 400
                                                                                          : 200);
    const double latency_cycles = k_per_split_ / swizzle_width * iteration_latency + 2500 +
                                  48 * tile_area_ / config_.thread_layout.get_thread_count();
    double packing_cycles = 0;
    for (const double bytes : mma_options.packing_bytes)
      packing_cycles += bytes == 0 || config_.is_register_staged() ? 0 : 2500 + bytes / 1500;
    return combine_cycles(throughput_cycles, latency_cycles, occupancy) + packing_cycles;
  }

 private:
  // The `occupancy` workgroups on one multiprocessor hide each other's `latency_cycles`.
  double combine_cycles(double throughput_cycles, double latency_cycles, double occupancy) const {
    return wave_count_ * throughput_cycles + std::ceil(wave_count_ / occupancy) * latency_cycles +
           (config_.split_k == 1 ? 0 : reduction_cycles_);
  }

  GemmConfig config_;
  double tile_area_, k_per_split_, wave_count_, reduction_cycles_;
};

// Returns `config` with the smallest valid `split_k`, and with values that fill 1 to 4 waves.
std::vector<GemmConfig> list_split_k_variants(const TargetDescription& device,
                                              const GemmShape& gemm_shape, DType accumulator,
                                              const GemmConfig& config) {
  // A sequential float32 sum of 2^14 terms still has about six significant digits.
  const int64_t min_split_k = ceil_div(gemm_shape.k, 1 << 14);
  const int64_t max_split_k = std::max<int64_t>(
      std::min<int64_t>(device.max_binding_bytes, 1 << 28) /
          (get_byte_count(accumulator) * gemm_shape.batch * gemm_shape.m * gemm_shape.n),
      1);
  std::vector<GemmConfig> variants;
  const auto add_variant = [&](int64_t split_k) {
    GemmConfig& variant = variants.emplace_back(config);
    variant.split_k =
        static_cast<int>(std::clamp(split_k, std::min(min_split_k, max_split_k), max_split_k));
    variant.split_k =
        static_cast<int>(ceil_div(gemm_shape.k, variant.get_k_per_split(gemm_shape.k)));
  };
  add_variant(1);
  for (const int64_t wave_count : {1, 2, 3, 4}) {
    if (wave_count == 3 && !config.uses_tensor_cores())
      continue;  // several SIMT workgroups are already resident on each multiprocessor
    const int64_t split_k =
        std::min(wave_count * get_multiprocessor_count(device) / gemm_shape.get_tile_count(config),
                 gemm_shape.k / (int64_t{4} * config.mainloop.block_k));
    if (split_k > variants.back().split_k) add_variant(split_k);
  }
  return variants;
}

using RankedConfigs = std::vector<std::pair<double, GemmConfig>>;

void keep_lowest_cost(RankedConfigs& ranked, size_t count) {
  std::ranges::stable_sort(ranked, {}, &RankedConfigs::value_type::first);
  ranked.resize(std::min(ranked.size(), count));
}

}  // namespace

int GemmConfig::get_smem_vector_count(MmaPrecision precision) const {
  return std::max(
      !uses_tensor_cores()
          ? get_simt_smem_vector_count(block_m, block_n, mainloop)
          : stage_count * SmemTile::get_vector_count(block_m + block_n, swizzle_width, precision),
      uses_smem_epilogue() ? thread_layout.k_slices * block_m * block_n / vector_width : 0);
}

int estimate_occupancy(const TargetDescription& device, const GemmConfig& config,
                       MmaPrecision precision) {
  const int register_count = config.block_n / (precision.split_count == 1 ? 2 : 1) + 40 +
                             (config.is_register_staged() ? 1 : 0) *
                                 (config.block_m + config.block_n) * swizzle_width /
                                 config.thread_layout.get_thread_count() * 3 / 2;
  return std::max(std::min(device.workgroup_memory / (16 * config.get_smem_vector_count(precision)),
                           65536 / (register_count * config.thread_layout.get_thread_count())),
                  1);
}

std::vector<GemmConfig> list_gemm_configs(const TargetDescription& device,
                                          const GemmShape& gemm_shape, DType accumulator,
                                          EpilogueTraits epilogue,
                                          const std::optional<MmaOptions>& mma_options) {
  const MmaPrecision precision = mma_options ? mma_options->precision : MmaPrecision{};
  const auto fits_shared_memory = [&](const GemmConfig& config) {
    return get_byte_count(accumulator) * vector_width * config.get_smem_vector_count(precision) <=
           device.workgroup_memory;
  };
  const bool is_64_bit = get_byte_count(accumulator) == 8;
  RankedConfigs ranked;
  if (device.is_software)
    ranked.emplace_back(
        0, list_split_k_variants(
               device, gemm_shape, accumulator,
               (is_64_bit ? simt_candidates_64_bit.back() : software_candidate).make_config())[0]);
  for (const SimtCandidate& candidate :
       is_64_bit ? std::span<const SimtCandidate>(simt_candidates_64_bit) : simt_candidates) {
    GemmConfig config = candidate.make_config();
    // For large k the stores are negligible, and the shared memory is better spent on occupancy.
    config.smem_epilogue_width =
        !epilogue.is_vectorized && (gemm_shape.k <= 256 || config.thread_layout.k_slices > 1) ? 1
                                                                                              : 0;
    // Configurations with block_k < 16 are only for problems that take a single iteration.
    if (config.mainloop.block_k < std::min<int64_t>(gemm_shape.k, 16) ||
        !fits_shared_memory(config))
      continue;
    for (const GemmConfig& variant : list_split_k_variants(device, gemm_shape, accumulator, config))
      ranked.emplace_back(GemmCostModel(device, gemm_shape, variant).estimate_simt_cycles(),
                          variant);
  }
  if (mma_options) {
    keep_lowest_cost(ranked, 6);
    for (const auto& [block_m, block_n, stage_count, is_register_staged] :
         precision.split_count == 1 ? std::span<const MmaCandidate>(half_precision_candidates)
                                    : bf16x3_candidates) {
      const GemmConfig config{
          .mainloop_kind = is_register_staged ? GemmMainloopKind::MmaRegisterStaged
                                              : GemmMainloopKind::MmaAsyncCopy,
          .block_m = block_m,
          .block_n = block_n,
          .thread_layout = {.threads_m = block_m / warpgroup_rows * warpgroup_size / 4,
                            .threads_n = 4},
          .mainloop = {.block_k = swizzle_width},
          .smem_epilogue_width = epilogue.is_vectorized ? 0 : 1,
          .stage_count = stage_count};
      if (!fits_shared_memory(config) || (!is_register_staged && !mma_options->packed_k)) continue;
      GemmShape padded_shape = gemm_shape;
      if (!is_register_staged) padded_shape.k = *mma_options->packed_k;
      for (GemmConfig variant : list_split_k_variants(device, padded_shape, accumulator, config)) {
        if (epilogue.is_expensive && variant.split_k == 1 && variant.smem_epilogue_width == 0)
          variant.smem_epilogue_width = vector_width;
        if (!fits_shared_memory(variant)) continue;
        ranked.emplace_back(
            GemmCostModel(device, padded_shape, variant)
                .estimate_mma_cycles(*mma_options, estimate_occupancy(device, variant, precision)),
            variant);
      }
    }
  }
  keep_lowest_cost(ranked, 14);
  std::vector<GemmConfig> configs;
  for (const auto& [cycles, config] : ranked) configs.push_back(config);
  return configs;
}

}  // namespace treadle::kernels
