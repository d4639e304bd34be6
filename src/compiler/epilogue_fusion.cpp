#include "compiler/epilogue_fusion.h"

#include <algorithm>
#include <queue>

namespace treadle::graph {

using kernels::FusedOp;
using kernels::InputExpr;
using kernels::Leaf;
using kernels::OutputExpr;
using kernels::Store;

namespace {

// Limits of one fused kernel. Beyond them, compile time grows with no further speedup.
constexpr size_t max_expression_nodes = 128;
constexpr int max_buffers = 24;

bool is_buffer(const Leaf& leaf) { return leaf.kind == Leaf::Kind::Buffer; }

// Returns the inverse of `layout` if it is an axis permutation of a contiguous layout.
std::optional<Layout> invert_permutation(const Layout& layout) {
  Dims order = make_axis_range(0, layout.shape.size());
  std::ranges::sort(order, std::greater{}, [&](int64_t axis) { return layout.strides[axis]; });
  if (!layout.select_axes(order).is_contiguous()) return std::nullopt;
  return Layout::make_contiguous(layout.shape).select_axes(order);
}

const Store* find_store(const OutputExpr& output, int slot) {
  const auto found = std::ranges::find(output.stores, slot, &Store::slot);
  return found == output.stores.end() ? nullptr : &*found;
}

}  // namespace

bool EpilogueFusion::is_within_limits(size_t node_count, int buffer_count) const {
  return node_count <= max_expression_nodes &&
         buffer_count <= std::min(max_buffers, graph_.get_limits().max_buffers);
}

int EpilogueFusion::add_group(FusedOp op) {
  const int group = static_cast<int>(groups_.size());
  groups_.push_back({std::move(op)});
  for (const InputExpr& input : groups_.back().op.inputs) record_reads(group, input);
  for (const OutputExpr& output : groups_.back().op.outputs) record_reads(group, output);
  return group;
}

void EpilogueFusion::record_reads(int group, const kernels::Expression& expression) {
  for (const Leaf& leaf : expression.leaves) {
    if (!is_buffer(leaf)) continue;
    if (!groups_[group].op.primitive &&
        leaf.layout.get_unique_element_count() == expression.shape.product())
      last_readers_[leaf.slot] = group;
    if (const int producer = producers_[leaf.slot].group; producer >= 0) {
      groups_[group].level = std::max(groups_[group].level, groups_[producer].level + 1);
      groups_[producer].has_readers = true;
    }
  }
}

void EpilogueFusion::add_call(const Node& call, FusedOp op) {
  op.call_id = call.id;
  for (const auto& [type, result] : call.results)
    op.outputs.push_back({{type.shape}, {}, type.dtype});
  producers_[call.id].group = add_group(std::move(op));
}

void EpilogueFusion::add_result(const Node& result) {
  const OutputRef output_ref{producers_[result.inputs[0].node->id].group, result.result_index};
  groups_[output_ref.group].op.outputs[output_ref.output_index] =
      OutputExpr::make(result.id, result.dtype, result.shape);
  producers_[result.id] = output_ref;
}

void EpilogueFusion::add_map(int id, const InputExpr& expression) {
  std::vector<OutputRef> candidates;
  for (const Leaf& leaf : expression.leaves) {
    if (is_buffer(leaf) && producers_[leaf.slot].group >= 0)
      candidates.push_back(producers_[leaf.slot]);
  }
  std::ranges::stable_sort(candidates, std::greater{},
                           [&](OutputRef output_ref) { return groups_[output_ref.group].level; });
  // Fallback after the producers: fusing with a map that reads the same buffer loads it only once.
  for (const Leaf& leaf : expression.leaves) {
    if (is_buffer(leaf) && last_readers_[leaf.slot] >= 0)
      candidates.push_back({last_readers_[leaf.slot]});
  }
  for (const OutputRef output_ref : candidates) {
    if (try_fuse_epilogue(output_ref, id, expression)) return;
  }
  const Store store{static_cast<int>(expression.nodes.size()) - 1, id,
                    Layout::make_contiguous(expression.shape)};
  producers_[id] = {add_group({nullptr, {}, {OutputExpr{expression, {store}}}})};
}

// Returns the layout that maps each coordinate of the output `output_ref` to an element of
// `expression`, or nullopt if no layout allows `expression` to be that output's epilogue.
std::optional<Layout> EpilogueFusion::get_epilogue_view(OutputRef output_ref,
                                                        const InputExpr& expression) const {
  const OutputExpr& output = groups_[output_ref.group].op.outputs[output_ref.output_index];
  if (output.shape.product() != expression.shape.product()) return std::nullopt;
  for (const Leaf& leaf : expression.leaves) {
    const Store* store = is_buffer(leaf) ? find_store(output, leaf.slot) : nullptr;
    if (store == nullptr) continue;
    const std::optional<Layout> inverse = invert_permutation(leaf.layout);
    const std::optional<Layout> view =
        inverse ? compose_layouts(store->layout, *inverse) : std::nullopt;
    // The epilogue's stores must have the output's innermost axis, so that they coalesce too.
    return view && view->get_innermost_axis() == store->layout.get_innermost_axis() ? view
                                                                                    : std::nullopt;
  }
  return Layout::make_contiguous(output.shape);
}

bool EpilogueFusion::try_fuse_epilogue(OutputRef output_ref, int id, const InputExpr& expression) {
  Group& group = groups_[output_ref.group];
  if (group.op.primitive && !group.op.primitive->traits.supports_epilogue) return false;
  const std::optional<Layout> view = get_epilogue_view(output_ref, expression);
  const std::optional<InputExpr> viewed = view ? expression.apply_view(*view) : std::nullopt;
  if (!view || !viewed) return false;

  OutputExpr& output = group.op.outputs[output_ref.output_index];
  const auto find_fused_value = [&](const Leaf& leaf) -> std::optional<int> {
    const Store* store = is_buffer(leaf) ? find_store(output, leaf.slot) : nullptr;
    if (store == nullptr || store->layout.coalesce_axes() != leaf.layout.coalesce_axes())
      return std::nullopt;
    return store->node_index;
  };
  for (const Leaf& leaf : viewed->leaves) {
    const int producer = is_buffer(leaf) ? producers_[leaf.slot].group : -1;
    // A group with no readers can be scheduled later, after `producer`, without creating a cycle.
    const bool is_ordered_before =
        producer < 0 || (producer != output_ref.group &&
                         (groups_[producer].level < group.level || !group.has_readers));
    if (!is_ordered_before && !find_fused_value(leaf)) return false;
  }

  OutputExpr fused = output;
  fused.stores.push_back({fused.add(*viewed, find_fused_value), id, *view});
  const int added_buffer_count = fused.get_buffer_count() - output.get_buffer_count() + 1;
  // Reserve a buffer for each of the call's results that `add_result` has not yet added.
  const auto reserved_buffer_count = static_cast<int>(std::ranges::count_if(
      group.op.outputs, [](const OutputExpr& other) { return other.stores.empty(); }));
  if (!is_within_limits(fused.nodes.size(),
                        group.op.get_buffer_count() + reserved_buffer_count + added_buffer_count))
    return false;
  output = std::move(fused);
  record_reads(output_ref.group, output);
  producers_[id] = output_ref;
  return true;
}

std::vector<FusedOp> EpilogueFusion::take_ops() && {
  std::vector<bool> is_read(graph_.size());
  std::vector<std::vector<int>> readers(groups_.size());
  std::vector<int> dependency_counts(groups_.size());
  // Scheduling the lowest group index first gives a depth-first order, which minimizes the
  // lifetimes of temporaries.
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int group = 0; group < std::ssize(groups_); ++group) {
    groups_[group].op.for_each_leaf([&](const Leaf& leaf) {
      if (!is_buffer(leaf) || producers_[leaf.slot].group < 0) return;
      is_read[leaf.slot] = true;
      readers[producers_[leaf.slot].group].push_back(group);
      ++dependency_counts[group];
    });
    if (dependency_counts[group] == 0) ready.push(group);
  }

  std::vector<FusedOp> ordered;
  while (!ready.empty()) {
    const int group = ready.top();
    ready.pop();
    FusedOp& op = ordered.emplace_back(std::move(groups_[group].op));
    for (OutputExpr& output : op.outputs) {
      std::erase_if(output.stores, [&](const Store& store) {
        return !is_read[store.slot] && !graph_.is_output(store.slot);
      });
    }
    for (const int reader : readers[group]) {
      if (--dependency_counts[reader] == 0) ready.push(reader);
    }
  }
  return ordered;
}

}  // namespace treadle::graph
