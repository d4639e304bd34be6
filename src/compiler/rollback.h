// The rollback kernel keeps state valid without a host wait. It runs after a step, and if one of
// the step's error flags is set, it copies the previous contents over the updated state.
#pragma once

#include "runtime/fwd.h"
#include "runtime/launch.h"

namespace treadle::graph {

// An output of a plan that updates state.
struct StateUpdate {
  int output_index;
  runtime::BufferPtr previous;  // valid and of the output's size, or else null
};

struct RollbackCopy {
  int source_slot, destination_slot;
  int64_t byte_count;
};

// Returns the launches that make `copies` if any of `flags` is set. `flags` is not empty.
std::vector<runtime::Launch> make_rollback_launches(runtime::Context& context,
                                                    std::span<const RollbackCopy> copies,
                                                    std::span<const uint32_t> flags);

}  // namespace treadle::graph
