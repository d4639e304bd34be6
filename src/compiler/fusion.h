// Vertical fusion turns a graph into fused ops. An elementwise node is inlined into its consumers
// (producer fusion), unless it is an output or would be recomputed too often. A node that must be
// materialized becomes, where possible, an epilogue of the op that computes its input.
#pragma once

#include "compiler/index_checks.h"
#include "kernels/core/fused_op.h"

namespace treadle::graph {

// A snapshot of a graph after fusion, which can be planned without the graph lock.
struct FusedGraph {
  std::vector<NodePtr> nodes;                   // by id; only their immutable members may be read
  std::vector<int> inputs, outputs, constants;  // node ids
  std::vector<kernels::FusedOp> ops;            // in topological order; their slots are node ids
  IndexChecks index_checks;
  std::unordered_map<int, uint32_t> error_flags;  // by the id of a node that checks indices
};

// Releases the graph lock.
FusedGraph fuse(Graph&& graph);

}  // namespace treadle::graph
