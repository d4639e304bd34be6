#include "compiler/retained_memory.h"

#include <ranges>

#include "compiler/evaluate.h"
#include "graph/graph.h"
#include "runtime/context.h"

namespace treadle::graph {
namespace {

constexpr int64_t min_input_bytes = 1 << 10;
constexpr int64_t min_size_ratio = 4;
constexpr int64_t min_reclaimable_bytes = 32 << 20;

class PendingResults final : public runtime::DeviceState {
 public:
  explicit PendingResults(runtime::Context& context) : context_(context) {}

  // Returns the nodes that were registered earlier, if it is time to check them. That happens each
  // time memory use grows by an eighth, so the checks take time linear in the allocations.
  std::vector<NodePtr> add(const NodePtr& node) {
    const int64_t bytes_in_use = context_.get_bytes_in_use();
    std::vector<NodePtr> alive;
    const std::scoped_lock lock(mutex_);
    baseline_bytes_ = std::min(baseline_bytes_, bytes_in_use);
    if (bytes_in_use - baseline_bytes_ > std::max(min_reclaimable_bytes, baseline_bytes_ / 8)) {
      baseline_bytes_ = bytes_in_use;
      for (const std::weak_ptr<Node>& weak : nodes_) {
        if (NodePtr pending = weak.lock()) alive.push_back(std::move(pending));
      }
    }
    if (nodes_.size() >= next_pruned_size_) {
      std::erase_if(nodes_, [](const std::weak_ptr<Node>& weak) { return weak.expired(); });
      next_pruned_size_ = 2 * nodes_.size() + 64;
    }
    nodes_.push_back(node);
    return alive;
  }

 private:
  runtime::Context& context_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Node>> nodes_;
  size_t next_pruned_size_ = 0;
  int64_t baseline_bytes_ = 0;
};

}  // namespace

void limit_retained_memory(const NodePtr& node, int64_t input_bytes) {
  if (input_bytes < std::max(min_input_bytes, min_size_ratio * node->get_byte_count()) ||
      node->context == nullptr || node->is_from_trace || !node->is_pending())
    return;
  std::vector<NodePtr> nodes = node->context->get_state<PendingResults>().add(node);
  std::erase_if(nodes, [](const NodePtr& earlier) { return !earlier->is_pending(); });
  if (nodes.empty()) return;
  int64_t result_bytes = 0;
  for (const NodePtr& pending : nodes) result_bytes += pending->get_byte_count();
  {
    const Graph graph(nodes, node->context->get_capabilities());
    if (graph.has_placeholder() ||
        graph.get_reclaimable_bytes() < result_bytes + min_reclaimable_bytes / 2)
      return;
  }
  // One at a time, so that equal results share a plan. The newest first, and with no reference
  // held to the others, so that an intermediate result is freed instead of materialized.
  const std::vector<std::weak_ptr<Node>> weak_nodes(nodes.begin(), nodes.end());
  nodes.clear();
  try {
    for (const std::weak_ptr<Node>& weak : std::views::reverse(weak_nodes)) {
      if (NodePtr pending = weak.lock()) evaluate({std::move(pending)});
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a read of that result reports it
  }
}

}  // namespace treadle::graph
