// A pending result keeps its inputs alive. A program that collects many small results of large
// inputs without reading them would therefore run out of memory, so those are evaluated early.
#pragma once

#include "graph/node.h"

namespace treadle::graph {

// Registers a new pending `node` that was computed from `input_bytes`, if it is much smaller. When
// the device's memory use has grown, evaluates the registered nodes if that frees much of it.
void limit_retained_memory(const NodePtr& node, int64_t input_bytes);

}  // namespace treadle::graph
