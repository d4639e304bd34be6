// A plan is a flat list of launches with its buffer assignment. Running it reads no graph.
#pragma once

#include "compiler/index_checks.h"
#include "compiler/rollback.h"

namespace treadle::graph {

struct Plan {
  // Buffer slots number the inputs, then the outputs, then the scratch buffers. Scalar slots
  // number `scalars`.
  std::vector<runtime::Launch> launches;
  std::vector<int> inputs, outputs, scalars;  // node ids
  std::vector<int64_t> byte_counts;           // of the outputs, then the scratch buffers
  IndexChecks index_checks;

  // Takes the inputs' buffers and the scalars' bits, and returns the outputs' buffers. If an index
  // check that any of `updates` depends on fails, all of them keep their previous contents. If one
  // cannot, or the failure is already known, it waits for the checks and throws IndexError instead.
  std::vector<runtime::BufferPtr> run(runtime::Context& context,
                                      std::vector<runtime::BufferPtr> buffers,
                                      std::span<const uint64_t> scalar_bits,
                                      std::span<const StateUpdate> updates = {}) const;
  // Compiles what `run` may launch, with updates of these outputs, so that it can run under a lock.
  void compile(runtime::Context& context, std::span<const int> updated_outputs = {}) const;
};

}  // namespace treadle::graph
