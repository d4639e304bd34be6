// Selects the tile configuration of each flash attention pass.
#pragma once

#include "kernels/attention/mainloop.h"

namespace treadle::kernels {

enum class AttentionPass : std::uint8_t { Forward, QueryGradient, KeyGradients };

struct AttentionPlan {
  AttentionOperands operands;
  AttentionConfig config;
  int64_t head_dim;  // the largest head dimension among the outputs
  double flops, speedup;
};

// Selects the configuration and emits the packing kernels that it needs. Returns nullopt if a
// library call was emitted for the whole op.
std::optional<AttentionPlan> select_attention_plan(LoweringContext& context, const char* name,
                                                   AttentionPass pass, const GemmDTypes& dtypes,
                                                   bool is_causal);

}  // namespace treadle::kernels
