// Lowering for an open device, bound to its pipeline cache.
#pragma once

#include "kernels/core/lowering_context.h"
#include "runtime/context.h"

namespace treadle::autotune {

// A LoweredOp whose kernels are bound to pipelines.
struct BoundOp {
  BoundOp(const kernels::LoweredOp& lowered, runtime::PipelineCache& pipelines)
      : launches(pipelines.bind(lowered.launches)), scratch_bytes(lowered.scratch_bytes) {}

  std::vector<runtime::Launch> launches;
  std::vector<int64_t> scratch_bytes;
};

// Returns the options for the target and the vendor libraries of `context`.
kernels::LoweringOptions make_lowering_options(runtime::Context& context, bool static_shapes);

// Returns a compiled launch with one thread for each index in [0, count), which runs `body`.
std::vector<runtime::Launch> compile_parallel_for(runtime::Context& context, std::string name,
                                                  int64_t count,
                                                  const std::function<void(lang::U32)>& body);

}  // namespace treadle::autotune
