#include "kernels/attention/config.h"

#include <algorithm>

#include "base/check.h"
#include "kernels/gemm/mma_tile.h"
#include "kernels/library/library_call.h"

namespace treadle::kernels {
namespace {

AttentionOperands get_attention_operands(const LoweringContext& context, AttentionPass pass) {
  const std::span<const InputExpr> inputs = context.inputs;
  std::vector query_inputs{&inputs[0]};
  if (pass != AttentionPass::Forward) query_inputs.push_back(&inputs[inputs.size() - 2]);
  const std::vector key_inputs{&inputs[1], &inputs[2]};
  return pass == AttentionPass::KeyGradients ? AttentionOperands{key_inputs, query_inputs, true}
                                             : AttentionOperands{query_inputs, key_inputs, false};
}

std::vector<AttentionConfig> list_simt_configs(const TargetDescription& device, AttentionPass pass,
                                               int64_t head_dim, int64_t row_count) {
  const int block_head_dim =
      round_up_to_power_of_two(head_dim, 32, pass == AttentionPass::Forward ? 128 : 64);
  const auto make_config = [&](int block_m, int block_n, int head_dim_extent,
                               ThreadLayout thread_layout) {
    return AttentionConfig{
        .block_m = block_m,
        .block_n = block_n,
        .block_head_dim = head_dim_extent,
        .thread_layout = thread_layout,
        .mainloop = {.block_k = 16, .peel_last_iteration = device.is_software ? 0 : 1}};
  };
  const AttentionConfig smallest_config =
      make_config(32, 32, std::min(block_head_dim, 64), {.threads_m = 8, .threads_n = 8});
  if (device.is_software) return {smallest_config};

  // Low register use matters more than tile size: each thread holds 16 or 32 scores.
  const int large_block_head_dim = std::max(block_head_dim, 64);
  std::vector<AttentionConfig> configs{
      make_config(64, 32, block_head_dim, {.threads_m = 16, .threads_n = 8}),
      make_config(32, 64, large_block_head_dim, {.threads_m = 8, .threads_n = 16}),
      make_config(64, 64, large_block_head_dim, {.threads_m = 16, .threads_n = 16}),
      make_config(64, 128, large_block_head_dim, {.threads_m = 16, .threads_n = 16}),
      make_config(128, 32, block_head_dim, {.threads_m = 32, .threads_n = 8}),
      smallest_config,
  };
  if (block_head_dim == 128 || (block_head_dim == 64 && row_count <= saturation_thread_count / 16))
    std::swap(configs[0], configs[1]);
  return configs;
}

std::vector<AttentionConfig> list_mma_configs(AttentionPass pass, MmaPrecision precision,
                                              int64_t head_dim, int64_t row_count,
                                              int64_t sequence_length) {
  const auto block_head_dim = static_cast<int>(round_up(head_dim, 16));
  std::vector<AttentionConfig> configs;
  const auto add_config = [&](int block_m, int block_n, int stage_count) {
    // Accumulators, scores and their split terms, plus 48 registers for addressing.
    const int score_tile_count = pass == AttentionPass::Forward ? 1 : 2;
    const int register_count =
        ((pass == AttentionPass::KeyGradients ? 2 : 1) + precision.split_count / 3) *
            block_head_dim / 2 +
        block_n * (2 * score_tile_count + precision.split_count + (stage_count > 2 ? 1 : 0)) / 4 +
        48;
    const int thread_count = block_m / warpgroup_rows * warpgroup_size;
    if (register_count <= 256 || block_n == 32)
      configs.push_back(
          {.block_m = block_m,
           .block_n = block_n,
           .block_head_dim = block_head_dim,
           .thread_layout = {.threads_m = thread_count / 4, .threads_n = 4},
           .mainloop = {.block_k = swizzle_width},
           .stage_count = stage_count,
           .occupancy =
               std::max(65536 / thread_count / static_cast<int>(round_up(register_count, 8)), 1)});
  };
  const bool prefers_large_tiles = row_count >= int64_t{128} * 128 && sequence_length > 64;
  for (const int block_n : {64, 32}) {
    for (const int block_m : {prefers_large_tiles ? 128 : 64, prefers_large_tiles ? 64 : 128}) {
      add_config(block_m, block_n, 2);
      add_config(block_m, block_n, precision.split_count == 1 ? 3 : 1);
      if (block_n == 64) add_config(block_m, 128, 2);
      if (block_n == 64 && precision.split_count == 1) add_config(block_m, 128, 3);
    }
  }
  return configs;
}

// Returns the MMA precision if tensor cores can run all three passes. The result depends only on
// the query, key and value, so it is the same in each pass.
std::optional<MmaPrecision> find_supported_precision(const LoweringContext& context,
                                                     const GemmDTypes& dtypes) {
  const std::span<const InputExpr> inputs = context.inputs.first(3);
  const std::optional<MmaPrecision> precision = select_mma_precision(context.get_target(), dtypes);
  if (!precision) return std::nullopt;
  const int64_t head_dim = std::max(inputs[1].shape[-1], inputs[2].shape[-1]);
  const AttentionConfig smallest_config{.block_m = warpgroup_rows,
                                        .block_n = 32,
                                        .block_head_dim = 0,
                                        .thread_layout = {},
                                        .mainloop = {},
                                        .stage_count = precision->split_count == 1 ? 2 : 1};
  const AttentionOperands largest_operands{
      {&inputs[1], &inputs[2]}, {&inputs[1], &inputs[2]}, true};
  const auto fits_binding_limit = [&](const InputExpr& input) {
    return PackedOperand(input, *precision, input.shape.size() - 1)
        .fits_binding_limit(context.get_target());
  };
  const bool is_supported =
      head_dim <= 256 &&
      get_attention_smem_bytes(smallest_config, largest_operands, *precision) <=
          context.get_target().workgroup_memory &&
      std::ranges::all_of(inputs, fits_binding_limit);
  return is_supported ? precision : std::nullopt;
}

// Short sequences underfill the tiles, and do not amortize the BF16x3 packing kernel.
bool should_use_mma(const LoweringContext& context, MmaPrecision precision) {
  const int64_t query_count = context.inputs[0].shape[-2];
  const int64_t key_count = context.inputs[1].shape[-2];
  return context.inputs[0].shape[-1] >= 16 &&
         (precision.split_count == 1 ? query_count * key_count >= 4096
                                     : std::min(query_count, key_count) >= 192);
}

}  // namespace

std::optional<AttentionPlan> select_attention_plan(LoweringContext& context, const char* name,
                                                   AttentionPass pass, const GemmDTypes& dtypes,
                                                   bool is_causal) {
  AttentionOperands operands = get_attention_operands(context, pass);
  const Shape& resident_shape = operands.resident[0]->shape;
  const int64_t streamed_length = operands.streamed[0]->shape[-2];
  const int64_t row_count = resident_shape.product() / resident_shape[-1];
  const int64_t key_head_dim = resident_shape[-1];
  const int64_t value_head_dim = context.inputs[2].shape[-1];
  const int64_t head_dim = std::max(pass == AttentionPass::Forward ? 0 : key_head_dim,
                                    pass == AttentionPass::QueryGradient ? 0 : value_head_dim);
  const auto total_k = static_cast<double>(
      key_head_dim + value_head_dim + (pass == AttentionPass::Forward ? 0 : key_head_dim) +
      (pass == AttentionPass::KeyGradients ? value_head_dim : 0));
  const double flops = (is_causal ? 1 : 2) * static_cast<double>(row_count) *
                       static_cast<double>(streamed_length) * total_k;

  // The backward passes subtract the forward pass's row maximum from recomputed scores, so all
  // three passes must round scores identically. The tuner therefore never chooses between SIMT and
  // MMA.
  const std::optional<MmaPrecision> supported_precision = find_supported_precision(context, dtypes);
  const MmaPrecision precision =
      supported_precision && should_use_mma(context, *supported_precision) ? *supported_precision
                                                                           : MmaPrecision{};
  const bool uses_tensor_cores = precision.split_count != 0;
  std::vector<AttentionConfig> configs =
      uses_tensor_cores ? list_mma_configs(pass, precision, head_dim, row_count, resident_shape[-2])
                        : list_simt_configs(context.get_target(), pass, head_dim, row_count);
  std::erase_if(configs, [&](const AttentionConfig& config) {
    const int reduction_bytes = context.get_target().subgroup_size >= 32
                                    ? 0
                                    : 8 * config.block_m * config.thread_layout.threads_n;
    return get_attention_smem_bytes(config, operands, precision) + reduction_bytes >
           context.get_target().workgroup_memory;
  });
  std::string kernel_name =
      uses_tensor_cores ? fmt::format("{} {}x{}", name, precision.dtype, precision.split_count)
                        : name;
  // cuDNN compiles a kernel for each shape, which is amortized only by a plan that is replayed.
  const auto library_call =
      pass == AttentionPass::Forward && !is_causal && context.has_static_shapes()
          ? match_library_attention(context, dtypes, flops)
          : std::nullopt;
  if (library_call) add_library_candidate(kernel_name, configs);
  AttentionConfig config = context.select_config(
      kernel_name, {row_count, streamed_length, key_head_dim, head_dim, is_causal ? 1 : 0},
      configs);
  if (library_call && config.uses_library != 0 &&
      context.emit_library_call(name, *library_call, flops))
    return std::nullopt;

  if (uses_tensor_cores) {
    for (const auto& operand_group : {operands.resident, operands.streamed}) {
      for (const InputExpr* input : operand_group)
        operands.packed.emplace_back(*input, precision, resident_shape.size() - 1)
            .emit_packing_kernel(context);
    }
    config.occupancy =
        std::min(config.occupancy, context.get_target().workgroup_memory /
                                       get_attention_smem_bytes(config, operands, precision));
  }
  return AttentionPlan{std::move(operands), config, head_dim, flops,
                       precision.get_speedup(context.get_target())};
}

}  // namespace treadle::kernels
