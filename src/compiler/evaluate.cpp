#include "compiler/evaluate.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/planner.h"
#include "compiler/transfer.h"
#include "runtime/context.h"

namespace treadle::graph {
namespace {

constexpr int max_depth = 4096;
// From this depth on, retained memory is checked: a running total that is never read would keep the
// inputs of every iteration alive.
constexpr int min_checked_depth = 16;
constexpr int64_t negligible_bytes = 4 << 20;

// Another thread may have materialized the node since the caller's traversal. Its buffer stays.
void materialize(Node& node, runtime::BufferPtr& buffer) {
  if (node.kind == Node::Kind::Materialized) return;
  node.buffer = std::move(buffer);
  node.kind = Node::Kind::Materialized;
  node.inputs = Operands();
  node.depth.store(0, std::memory_order_relaxed);
}

// `previous` is empty, or has one node for each of `roots`.
void evaluate_on(runtime::Context& context, std::span<const NodePtr> roots,
                 std::span<const NodePtr> previous = {}) {
  auto& planner = context.get_state<Planner>();
  Graph graph(roots, context.get_capabilities());
  graph.mark_live_outputs(context);
  const Digest key = graph.compute_key();
  std::vector<int> update_ids;
  for (size_t i = 0; i < previous.size(); ++i) update_ids.push_back(roots[i]->id);
  std::shared_ptr<const Plan> plan = planner.get_plan_cache().find(key).value_or(nullptr);
  // These references outlive the lock below, so no buffer is freed under it.
  std::vector<NodePtr> nodes;
  if (plan) {
    nodes = std::move(graph).take_nodes();
  } else {
    if (graph.has_placeholder()) {
      throw_error(
          "an array that was made inside a compiled function is used outside it: return it, or "
          "assign it to state that existed before the call");
    }
    FusedGraph fused = fuse(std::move(graph));
    plan = planner.get_plan_cache().insert(
        key, std::make_shared<const Plan>(planner.make_plan(fused, {})));
    nodes = std::move(fused.nodes);
  }

  std::vector<runtime::BufferPtr> inputs;
  inputs.reserve(plan->inputs.size() + plan->byte_counts.size());
  for (const int id : plan->inputs) inputs.push_back(get_buffer_on(context, *nodes[id]));
  std::vector<uint64_t> scalars;
  for (const int id : plan->scalars) scalars.push_back(nodes[id]->bits);
  std::vector<StateUpdate> updates;
  std::vector<int> updated_outputs;
  for (size_t i = 0; i < previous.size(); ++i) {
    const auto found = std::ranges::lower_bound(plan->outputs, update_ids[i]);
    updates.push_back({updated_outputs.emplace_back(found - plan->outputs.begin()),
                       get_buffer_on(context, *previous[i])});
  }
  plan->compile(context, updated_outputs);
  std::vector<runtime::BufferPtr> outputs = plan->run(context, std::move(inputs), scalars, updates);

  const auto lock = lock_graph();
  for (const NodePtr& node : nodes) node->was_computed = true;
  for (size_t i = 0; i < outputs.size(); ++i) materialize(*nodes[plan->outputs[i]], outputs[i]);
}

}  // namespace

void evaluate(std::vector<NodePtr> nodes) {
  std::erase_if(nodes, [](const NodePtr& node) { return !node->is_pending(); });
  for (std::span<NodePtr> remaining = nodes; !remaining.empty();) {
    runtime::Context& context = get_context(*remaining.front());
    const auto on_other_devices = std::ranges::partition(
        remaining, [&](const NodePtr& node) { return &get_context(*node) == &context; });
    evaluate_on(context, {remaining.begin(), on_other_devices.begin()});
    remaining = on_other_devices;
  }
}

void evaluate_updates(std::span<const NodePtr> updates, std::span<const NodePtr> previous) {
  const auto with_device = std::ranges::find_if(updates, &Node::context);
  evaluate_on(get_context(with_device != updates.end() ? **with_device : *updates[0]), updates,
              previous);
}

void evaluate_if_over_limit(const NodePtr& node) {
  // Checking only when the depth doubles keeps the total time linear. A Call adds two levels.
  const auto depth = static_cast<unsigned>(node->depth.load(std::memory_order_relaxed));
  const bool has_doubled =
      depth >= min_checked_depth &&
      std::bit_width(depth) > std::bit_width(depth - (node->op != nullptr ? 1 : 2));
  if ((!has_doubled && depth <= max_depth) || TracingScope::is_active()) return;
  const Capabilities& limits = get_context(*node).get_capabilities();
  if (node->get_byte_count() > limits.max_array_bytes) return;
  const bool is_over_limit =
      depth > max_depth || Graph({&node, 1}, limits).get_reclaimable_bytes() >
                               4 * node->get_byte_count() + negligible_bytes;
  if (is_over_limit) evaluate({node});
}

bool depends_on_placeholder(const NodePtr& node) {
  return Graph({&node, 1}, get_context(*node).get_capabilities()).has_placeholder();
}

void fill_placeholder(Node& placeholder, const Operand& value) {
  const NodePtr source = make_contiguous(value).node;
  evaluate({source});
  if (source->kind != Node::Kind::Materialized) return;  // it is empty
  runtime::BufferPtr buffer = source->buffer;
  const auto lock = lock_graph();
  materialize(placeholder, buffer);
}

Operand make_contiguous(const Operand& operand) {
  const Node::Kind kind = operand.node->kind;
  return operand.is_full_view() && kind != Node::Kind::Constant && kind != Node::Kind::Iota
             ? operand
             : make_copy(operand);
}

}  // namespace treadle::graph
