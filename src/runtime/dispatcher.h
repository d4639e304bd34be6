// Binds launches to their buffers and scalars, and submits them to a back end as commands.
#pragma once

#include "runtime/buffer.h"
#include "runtime/launch.h"

namespace treadle::runtime {

// What a run that checks indices needs in addition to its launches.
struct IndexCheckOptions {
  uint32_t first_flag = 0;  // added to the `bits` of each parameter in `error_flag_slot`
  std::span<const Launch> rollback_launches{};  // submitted together with the others, after them
};

class Dispatcher {
 public:
  // The pipelines must be compiled. `buffers` and `scalars` are indexed by slot.
  void dispatch(Backend& backend, std::span<const Launch> launches,
                std::span<const BufferPtr> buffers, std::span<const uint64_t> scalars,
                const IndexCheckOptions& checks, const DeviceErrorFlags& error_flags);

 private:
  // Scratch storage for `dispatch`, reused to avoid allocations.
  std::vector<Command> commands_;
  std::vector<Binding> bindings_;
  std::vector<uint32_t> parameter_words_;
};

}  // namespace treadle::runtime
