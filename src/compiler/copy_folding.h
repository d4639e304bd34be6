// Folds nested region copies (concat, stack, pad and slice assignment) into the outermost one, so
// that a chain of n of them writes one buffer and not n.
#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "kernels/core/fused_op.h"

namespace treadle::graph {

class CopyFolding {
 public:
  explicit CopyFolding(const Graph& graph);

  // Whether this Call or Result writes directly into the buffer of a later region copy.
  bool is_folded(const Node& node) const { return destinations_.contains(node.id); }

  // Takes the inputs of each region copy, in topological order. Returns the op that writes them and
  // those of the copies folded into `call`, without its outputs, or nullopt if `call` is folded.
  std::optional<kernels::FusedOp> add_copy(const Node& call,
                                           std::vector<kernels::InputExpr> inputs);

 private:
  struct Destination {
    int call_id;                  // of the outermost copy
    std::vector<Layout> regions;  // of a Call's inputs, in that copy's result
  };
  struct Writes {
    std::vector<kernels::InputExpr> inputs;
    std::vector<Layout> regions;
  };

  std::unordered_map<int, Destination> destinations_;  // by the id of a folded node
  std::unordered_map<int, Writes> writes_;             // by the id of an outermost copy
};

}  // namespace treadle::graph
