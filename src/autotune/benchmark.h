// Checks and times the autotuning candidates of a fused op, on generated inputs.
#pragma once

#include "autotune/tuning_cache.h"
#include "kernels/core/fused_op.h"

namespace treadle::autotune {

struct CandidateResult {
  // Set if its outputs differ from those of the first candidate, or if no test input gives finite
  // outputs to compare.
  std::optional<std::string> rejection_reason;
  // One per launch. Empty if the candidate was rejected, or could not be run.
  std::vector<LaunchTiming> timings;
};

// Compares the outputs of each candidate with those of the first, without timing them.
std::vector<CandidateResult> check_candidates(const kernels::FusedOp& op, runtime::Context& context,
                                              bool static_shapes, size_t candidate_count);

// Also times the candidates that are not rejected.
std::vector<CandidateResult> time_candidates(const kernels::FusedOp& op, runtime::Context& context,
                                             bool static_shapes, size_t candidate_count);

}  // namespace treadle::autotune
