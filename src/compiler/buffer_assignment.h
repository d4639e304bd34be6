// Buffer assignment by liveness: temporaries with disjoint lifetimes share a scratch buffer.
#pragma once

#include "compiler/plan.h"
#include "compiler/value.h"

namespace treadle::graph {

// Sets `plan.launches` and `plan.byte_counts`, given `plan.inputs` and `plan.outputs`.
void assign_buffers(Plan& plan, std::span<const ValueLaunch> launches,
                    const ValueMap<int64_t>& byte_counts);

}  // namespace treadle::graph
