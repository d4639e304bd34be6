#include "compiler/copy_folding.h"

#include "kernels/core/map.h"

namespace treadle::graph {
namespace {

// Maps the regions of an inner copy into `destination`, if strides can express all of them.
std::optional<std::vector<Layout>> compose_regions(const Node& call, const Layout& destination) {
  std::vector<Layout> regions;
  for (const Layout& region : call.primitive->traits.output_regions) {
    const std::optional<Layout> composed = compose_layouts(region, destination);
    if (!composed) return std::nullopt;
    regions.push_back(*composed);
  }
  return regions;
}

}  // namespace

// Consumers are visited first, so that each region is composed once.
CopyFolding::CopyFolding(const Graph& graph) {
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& call = *graph[id];
    if (!call.is_region_copy()) continue;
    const auto folded = destinations_.find(id);
    const int outermost_id = folded != destinations_.end() ? folded->second.call_id : id;
    const std::vector<Layout>& regions = folded != destinations_.end()
                                             ? folded->second.regions
                                             : call.primitive->traits.output_regions;
    // A folded copy writes before its consumer's other inputs do. Where the regions overlap, that
    // is the right order only for the first input.
    int64_t written_count = 0;
    for (const Layout& region : regions) written_count += region.shape.product();
    const bool is_disjoint = written_count == call.results[0].first.shape.product();
    for (size_t i = 0; i < (is_disjoint ? regions.size() : 1); ++i) {
      const Operand& input = call.inputs[i];
      if (!graph.is_foldable_copy(input) || graph.is_output(input.node->id)) continue;
      const Node& inner_call = *input.node->inputs[0].node;
      if (std::optional<std::vector<Layout>> composed = compose_regions(inner_call, regions[i])) {
        destinations_[input.node->id] = {outermost_id, {}};
        destinations_[inner_call.id] = {outermost_id, std::move(*composed)};
      }
    }
  }
}

std::optional<kernels::FusedOp> CopyFolding::add_copy(const Node& call,
                                                      std::vector<kernels::InputExpr> inputs) {
  const auto folded = destinations_.find(call.id);
  const bool is_outermost = folded == destinations_.end();
  if (is_outermost && !writes_.contains(call.id))
    return kernels::FusedOp{call.primitive, std::move(inputs)};

  const std::vector<Layout>& regions =
      is_outermost ? call.primitive->traits.output_regions : folded->second.regions;
  Writes& writes = writes_[is_outermost ? call.id : folded->second.call_id];
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_folded(*call.inputs[i].node)) continue;
    writes.inputs.push_back(std::move(inputs[i]));
    writes.regions.push_back(regions[i]);
  }
  if (!is_outermost) return std::nullopt;
  return kernels::FusedOp{kernels::make_region_copy(writes.regions), std::move(writes.inputs)};
}

}  // namespace treadle::graph
