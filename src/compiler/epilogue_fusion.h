// Epilogue fusion, which follows producer fusion: assigns each materialized node to the fused op
// that stores it.
#pragma once

#include "graph/graph.h"
#include "kernels/core/fused_op.h"

namespace treadle::graph {

class EpilogueFusion {
 public:
  explicit EpilogueFusion(const Graph& graph)
      : graph_(graph), producers_(graph.size()), last_readers_(graph.size(), -1) {}

  // Whether one kernel may have `node_count` expression nodes and bind `buffer_count` buffers.
  bool is_within_limits(size_t node_count, int buffer_count) const;

  // `op` has the primitive and the inputs of `call`, and no outputs yet.
  void add_call(const Node& call, kernels::FusedOp op);
  void add_result(const Node& result);
  void add_map(int id, const kernels::InputExpr& expression);

  // Returns the fused ops in topological order, after dead store elimination.
  std::vector<kernels::FusedOp> take_ops() &&;

 private:
  // A fused op under construction. Its `level` exceeds that of each group that it reads, which
  // prevents cycles.
  struct Group {
    kernels::FusedOp op;
    int level = 0;
    bool has_readers = false;
  };
  struct OutputRef {
    int group = -1, output_index = 0;
  };

  int add_group(kernels::FusedOp op);
  void record_reads(int group, const kernels::Expression& expression);
  std::optional<Layout> get_epilogue_view(OutputRef output_ref,
                                          const kernels::InputExpr& expression) const;
  bool try_fuse_epilogue(OutputRef output_ref, int id, const kernels::InputExpr& expression);

  const Graph& graph_;
  std::vector<Group> groups_;
  std::vector<OutputRef> producers_;  // by node id
  std::vector<int> last_readers_;     // by node id: the last map group that reads every element
};

}  // namespace treadle::graph
