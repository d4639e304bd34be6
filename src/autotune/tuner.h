// The autotuner selects one of a kernel family's configurations: from the tuning cache, by timing
// the candidates if the deadline allows, or else the family's default. A selection is fixed for
// the life of the process, so that results are reproducible bit for bit.
#pragma once

#include <chrono>

#include "autotune/tuning_cache.h"
#include "kernels/core/fused_op.h"

namespace treadle::runtime {
class Context;
}

namespace treadle::autotune {

using Clock = std::chrono::steady_clock;

struct TuningPolicy {
  bool static_shapes = false;
  Clock::time_point deadline{};  // no measurement starts after it
};

// Requires a prior call of `op.renumber_slots`. The caller must hold no lock.
kernels::LoweredOp lower_tuned(const kernels::FusedOp& op, runtime::Context& context,
                               const TuningPolicy& policy);

std::vector<LaunchTiming> get_recorded_timings(runtime::Context& context);

}  // namespace treadle::autotune
