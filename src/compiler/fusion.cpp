#include "compiler/fusion.h"

#include <algorithm>

#include "compiler/copy_folding.h"
#include "compiler/epilogue_fusion.h"

namespace treadle::graph {
namespace {

using kernels::InputExpr;
using kernels::Leaf;

// The largest expression, in instructions, whose arithmetic is hidden by its loads' latency.
constexpr int max_recompute_cost = 12;
// Up to this element count, launch overhead exceeds the cost of any recomputation.
constexpr int64_t max_launch_bound_elements = 1 << 15;

class ProducerFusion {
 public:
  explicit ProducerFusion(const Graph& graph)
      : graph_(graph),
        epilogues_(graph),
        copies_(graph),
        inlined_(graph.size()),
        remaining_use_counts_(graph.size()) {}

  std::vector<kernels::FusedOp> run() && {
    const std::vector<bool> shared = find_shared_nodes();
    for (int id = 0; id < graph_.size(); ++id) {
      const Node& node = *graph_[id];
      remaining_use_counts_[id] = graph_.get_use_count(id);
      if (node.kind == Node::Kind::Call) add_call(node);
      if (node.kind == Node::Kind::Result && !copies_.is_folded(node)) epilogues_.add_result(node);
      if (node.kind == Node::Kind::Map) {
        const InputExpr& expression = inlined_[id].emplace(make_expression(node));
        if (graph_.is_output(id) || (shared[id] && !should_recompute(expression, node)))
          materialize(id);
      }
      for (const Operand& input : node.inputs) {
        if (--remaining_use_counts_[input.node->id] == 0) inlined_[input.node->id].reset();
      }
    }
    return std::move(epilogues_).take_ops();
  }

 private:
  // Returns, by node id, whether the node would be inlined into more than one kernel.
  std::vector<bool> find_shared_nodes() const {
    std::vector<bool> shared(graph_.size());
    std::vector<int> fusion_roots(graph_.size(), -1);
    for (int id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = *graph_[id];
      const bool is_root = node.kind != Node::Kind::Map || graph_.is_output(id) || shared[id];
      const int root = is_root ? id : fusion_roots[id];
      for (const Operand& input : node.inputs) {
        int& input_root = fusion_roots[input.node->id];
        if (input_root >= 0 && input_root != root) shared[input.node->id] = true;
        input_root = root;
      }
    }
    return shared;
  }

  // Whether recomputing `expression` in each consumer is cheaper than materializing `node`.
  bool should_recompute(const InputExpr& expression, const Node& node) const {
    if (graph_.is_too_large(node.id)) return true;
    int large_input_count = 0;
    for (const Leaf& leaf : expression.leaves) {
      if (leaf.kind != Leaf::Kind::Buffer ||
          leaf.layout.get_unique_element_count() < expression.shape.product())
        continue;
      // `node` is the only consumer of this primitive's result. As an epilogue, its store replaces
      // the store of that result, so materializing it adds no memory traffic.
      if (graph_[leaf.slot]->kind == Node::Kind::Result && graph_.get_use_count(leaf.slot) == 1 &&
          !graph_.is_output(leaf.slot))
        return false;
      ++large_input_count;
    }
    return large_input_count <= 1 && expression.get_cost() <= max_recompute_cost;
  }

  void materialize(int id) {
    epilogues_.add_map(id, *inlined_[id]);
    inlined_[id].reset();
  }

  InputExpr make_leaf(const Operand& operand) const {
    const Node& node = *operand.node;
    const Layout& layout = operand.layout;
    if (node.kind == Node::Kind::Constant)
      return InputExpr::make({Leaf::Kind::Scalar, node.dtype, node.id}, layout.shape);
    if (node.kind == Node::Kind::Iota)
      return InputExpr::make({Leaf::Kind::Iota, node.dtype, -1, layout}, layout.shape);
    return InputExpr::make({Leaf::Kind::Buffer, node.dtype, node.id, layout}, layout.shape);
  }

  // Returns the inlined expression of `operand`, or a leaf if it is or must be materialized.
  // `reuses_inputs` is true if the consumer loads each element many times, as GEMM does.
  InputExpr make_input(const Operand& operand, bool reuses_inputs) {
    const Node& node = *operand.node;
    if (const std::optional<InputExpr>& expression = inlined_[node.id]) {
      const int64_t element_count = operand.layout.shape.product();
      const bool is_recomputed = reuses_inputs || (element_count > node.shape.product() &&
                                                   element_count > max_launch_bound_elements);
      const bool is_cheap = should_recompute(*expression, node) &&
                            (!reuses_inputs || expression->get_buffer_count() <= 1 ||
                             element_count <= max_launch_bound_elements);
      if (!is_recomputed || is_cheap) {
        if (std::optional<InputExpr> viewed = expression->apply_view(operand.layout))
          return std::move(*viewed);
      }
      materialize(node.id);
    }
    return make_leaf(operand);
  }

  // Returns an expression for each of `inputs`. Materializes the largest one repeatedly, until
  // `is_within_limits` returns true or all are leaves.
  std::vector<InputExpr> make_inputs(
      const Operands& inputs, bool reuses_inputs,
      const std::function<bool(const std::vector<InputExpr>&)>& is_within_limits) {
    std::vector<InputExpr> expressions;
    for (const Operand& input : inputs) expressions.push_back(make_input(input, reuses_inputs));
    while (!is_within_limits(expressions)) {
      const auto get_size = [](const InputExpr& expression) {
        return std::pair(expression.nodes.size() > 1 ? expression.get_buffer_count() : -1,
                         expression.nodes.size());
      };
      const size_t largest =
          std::ranges::max_element(expressions, {}, get_size) - expressions.begin();
      if (expressions[largest].nodes.size() == 1) break;
      if (const int id = inputs[largest].node->id; inlined_[id]) materialize(id);
      expressions[largest] = make_leaf(inputs[largest]);
    }
    return expressions;
  }

  InputExpr make_expression(const Node& node) {
    InputExpr result;
    make_inputs(node.inputs, false, [&](const std::vector<InputExpr>& inputs) {
      result = {{node.shape}};
      kernels::ExprNode root{node.op, node.dtype};
      for (const InputExpr& input : inputs) root.arguments.at(root.arity++) = result.add(input);
      result.add(root);
      return epilogues_.is_within_limits(result.nodes.size(), result.get_buffer_count() + 1);
    });
    return result;
  }

  void add_call(const Node& node) {
    const kernels::PrimitiveTraits& traits = node.primitive->traits;
    const auto is_within_limits = [&](const std::vector<InputExpr>& expressions) {
      int buffer_count = traits.extra_buffer_count + static_cast<int>(node.results.size());
      for (const InputExpr& expression : expressions) buffer_count += expression.get_buffer_count();
      return !traits.binds_all_inputs || epilogues_.is_within_limits(0, buffer_count);
    };
    std::vector<InputExpr> inputs =
        make_inputs(node.inputs, traits.reuses_inputs, is_within_limits);
    if (!node.is_region_copy()) {
      epilogues_.add_call(node, {node.primitive, std::move(inputs)});
    } else if (std::optional<kernels::FusedOp> op = copies_.add_copy(node, std::move(inputs))) {
      epilogues_.add_call(node, std::move(*op));
    }
  }

  const Graph& graph_;
  EpilogueFusion epilogues_;
  CopyFolding copies_;
  // By node id: the expression of each map that is not materialized, until its last use.
  std::vector<std::optional<InputExpr>> inlined_;
  std::vector<int> remaining_use_counts_;
};

}  // namespace

FusedGraph fuse(Graph&& graph) {
  FusedGraph fused;
  for (int id = 0; id < graph.size(); ++id) {
    const Node::Kind kind = graph[id]->kind;
    if (kind == Node::Kind::Materialized || kind == Node::Kind::Placeholder)
      fused.inputs.push_back(id);
    if (kind == Node::Kind::Constant) fused.constants.push_back(id);
    if (graph.is_output(id)) fused.outputs.push_back(id);
  }
  fused.index_checks = find_index_checks(graph, fused.inputs, fused.outputs, fused.error_flags);
  fused.ops = ProducerFusion(graph).run();
  fused.nodes = std::move(graph).take_nodes();
  return fused;
}

}  // namespace treadle::graph
