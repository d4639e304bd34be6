#include "graph/graph.h"

#include <algorithm>
#include <utility>

#include "runtime/process.h"

namespace treadle::graph {

std::unique_lock<std::mutex> lock_graph() {
  static std::mutex mutex;
  runtime::throw_if_forked();
  return std::unique_lock(mutex);
}

Graph::Graph(std::span<const NodePtr> roots, const Capabilities& limits) : limits_(limits) {
  nodes_.reserve(8);
  entries_.reserve(8);
  for (const NodePtr& root : roots) {
    add_subgraph(root);
    entries_[root->id].is_root = true;
    entries_[root->id].is_output = root->is_pending();
  }
}

Graph::~Graph() {
  for (const NodePtr& node : nodes_) node->id = -1;
}

std::vector<NodePtr> Graph::take_nodes() && {
  for (const NodePtr& node : nodes_) node->id = -1;
  lock_.unlock();
  return std::exchange(nodes_, {});
}

bool Graph::has_placeholder() const {
  return std::ranges::any_of(
      nodes_, [](const NodePtr& node) { return node->kind == Node::Kind::Placeholder; });
}

void Graph::add_subgraph(const NodePtr& root) {
  if (root->id >= 0) return;
  std::vector<std::pair<const NodePtr*, size_t>> stack{{&root, 0}};
  while (!stack.empty()) {
    const NodePtr& node = *stack.back().first;
    if (const size_t next = stack.back().second++; next < node->inputs.size()) {
      const NodePtr& input = node->inputs[next].node;
      if (input->id < 0) stack.emplace_back(&input, 0);
      continue;
    }
    int64_t max_input_element_count = 0;
    for (const Operand& input : node->inputs) {
      Entry& entry = entries_[input.node->id];
      ++entry.use_count;
      max_input_element_count = std::max(max_input_element_count, entry.max_input_element_count);
    }
    node->id = size();
    nodes_.push_back(node);
    entries_.push_back(
        {node->kind == Node::Kind::Map ? max_input_element_count : node->shape.product()});
    stack.pop_back();
  }
}

bool Graph::is_too_large(int id) const {
  const Node& node = *nodes_[id];
  const bool is_broadcast = node.shape.product() > entries_[id].max_input_element_count;
  const int64_t max_broadcast_bytes = std::min(limits_.max_binding_bytes, int64_t{2} << 30);
  return node.get_byte_count() > (is_broadcast ? max_broadcast_bytes : limits_.max_array_bytes);
}

bool Graph::is_foldable_copy(const Operand& input) const {
  const Node& node = *input.node;
  return node.kind == Node::Kind::Result && node.inputs[0].node->is_region_copy() &&
         get_use_count(node.id) == 1 && input.is_full_view();
}

void Graph::mark_live_outputs(const runtime::Context& context) {
  // A Call computes all its results, including those that the roots do not depend on.
  for (int id = 0, count = size(); id < count; ++id) {
    for (const auto& [type, weak] : (*this)[id]->results) {
      if (const NodePtr result = weak.lock(); result && result->is_pending()) add_subgraph(result);
    }
  }
  // Liveness alone is not enough: in C++, all temporaries of an expression are alive during it.
  std::vector<bool> is_expensive(size());
  for (int id = 0; id < size(); ++id) {
    const NodePtr& node = nodes_[id];
    auto& [max_input_element_count, use_count, is_output, is_root] = entries_[id];
    // The tape keeps every version of an array that is updated in a loop alive. Storing them all
    // would be quadratic, so a version is stored only when it is computed a second time.
    if (node->is_region_copy()) {
      for (const Operand& input : node->inputs) {
        if (Entry& entry = entries_[input.node->id];
            !entry.is_root && !input.node->was_computed && is_foldable_copy(input))
          entry.is_output = false;
      }
    }
    if (!node->is_pending() || node->kind == Node::Kind::Call) continue;
    bool is_costly = node->kind == Node::Kind::Result || node->was_computed;
    for (const Operand& input : node->inputs) is_costly = is_costly || is_expensive[input.node->id];
    const bool is_live = node.use_count() > use_count + 1;
    is_output =
        is_output || (is_costly && is_live && !is_too_large(id) && &get_context(*node) == &context);
    is_expensive[id] = is_costly && !is_output;
  }
}

int64_t Graph::get_reclaimable_bytes() const {
  int64_t bytes = 0;
  for (const NodePtr& node : nodes_) {
    if (node->kind == Node::Kind::Materialized && node.use_count() == get_use_count(node->id) + 1)
      bytes += node->get_byte_count();
  }
  return bytes;
}

Digest Graph::compute_key() const {
  Hasher hasher;
  for (const NodePtr& node : nodes_) {
    hasher.add(std::array{static_cast<int>(node->kind.load()), static_cast<int>(node->dtype),
                          is_output(node->id) ? 1 : 0, static_cast<int>(node->inputs.size())});
    if (node->kind == Node::Kind::Map) hasher.add(node->op);
    if (node->kind == Node::Kind::Result) hasher.add(node->result_index);
    if (node->kind == Node::Kind::Call) hasher.add(node->primitive->key, node->index_check_name);
    for (const auto& [type, result] : node->results) hasher.add(type.dtype, type.shape);
    for (const Operand& input : node->inputs) hasher.add(input.node->id, input.layout);
  }
  return hasher.finish();
}

}  // namespace treadle::graph
