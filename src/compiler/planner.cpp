#include "compiler/planner.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/buffer_assignment.h"
#include "compiler/horizontal_fusion.h"
#include "compiler/partition.h"

namespace treadle::graph {
namespace {

using autotune::BoundOp;
using autotune::TuningPolicy;
using kernels::FusedOp;

size_t get_plan_entry_cost(const std::shared_ptr<const Plan>& plan) {
  return 1 + (plan->launches.size() + plan->scalars.size() / 8) / 128;
}

// A rough measure of run time, so that the most expensive ops are tuned first.
double estimate_op_cost(const FusedOp& op) {
  double element_count = 0;
  for (const kernels::InputExpr& input : op.inputs)
    element_count += static_cast<double>(input.shape.product());
  for (const kernels::OutputExpr& output : op.outputs)
    element_count += static_cast<double>(output.shape.product());
  return element_count * (op.primitive && op.primitive->traits.reuses_inputs ? 64 : 1);
}

// Sets `plan.scalars`, and returns the scalar slot of each constant by node id. A plan with static
// shapes serves only one graph, so its equal constants can share a slot.
std::vector<int> assign_scalar_slots(Plan& plan, const FusedGraph& graph, bool static_shapes) {
  std::vector<int> slots(graph.nodes.size());
  std::map<std::pair<DType, uint64_t>, int> slots_by_value;
  for (const int id : graph.constants) {
    const Node& node = *graph.nodes[id];
    const auto next_slot = static_cast<int>(plan.scalars.size());
    slots[id] = static_shapes
                    ? slots_by_value.try_emplace({node.dtype, node.bits}, next_slot).first->second
                    : next_slot;
    if (slots[id] == next_slot) plan.scalars.push_back(id);
  }
  return slots;
}

}  // namespace

Planner::Planner(runtime::Context& context)
    : Planner(context.get_target(), context.get_pipeline_cache()) {
  context_ = &context;
}

Planner::Planner(const codegen::TargetDescription& target, runtime::PipelineCache& pipelines)
    : target_(target), pipelines_(pipelines), plans_(512, get_plan_entry_cost) {}

void Planner::clear_caches() {
  plans_.clear();
  lowered_ops_.clear();
}

std::shared_ptr<const BoundOp> Planner::lower_op(const FusedOp& op, const TuningPolicy& policy) {
  const Digest key = Hasher().add(op.compute_key(), policy.static_shapes).finish();
  return lowered_ops_.find_or_create(key, [&] {
    return std::make_shared<const BoundOp>(context_ != nullptr
                                               ? autotune::lower_tuned(op, *context_, policy)
                                               : op.lower({target_, policy.static_shapes}),
                                           pipelines_);
  });
}

std::vector<ValueLaunch> Planner::lower_ops(const FusedGraph& graph, const TuningPolicy& policy,
                                            std::span<const int> scalar_slots,
                                            ValueMap<int64_t>& byte_counts) {
  std::vector<FusedOp> ops;
  for (const FusedOp& op : graph.ops) {
    for (FusedOp& partition : partition_fused_op(op, target_, byte_counts.items))
      ops.emplace_back(std::move(partition)).call_id = op.call_id;
  }

  std::vector<size_t> order(ops.size());
  std::iota(order.begin(), order.end(), 0);
  if (policy.deadline > autotune::Clock::now())
    std::ranges::stable_sort(order, std::greater{},
                             [&](size_t i) { return estimate_op_cost(ops[i]); });

  std::vector<std::vector<ValueLaunch>> launches_by_op(ops.size());
  for (const size_t i : order) {
    const FusedOp::OriginalSlots original = ops[i].renumber_slots(target_);
    const std::shared_ptr<const BoundOp> lowered = lower_op(ops[i], policy);
    std::vector<std::pair<ValueId, int64_t>> values;  // by the op's slot, with a byte offset
    for (const auto& [id, offset] : original.buffers) values.emplace_back(ValueId{id}, offset);
    for (const int64_t byte_count : lowered->scratch_bytes)
      values.emplace_back(byte_counts.append(byte_count), 0);
    const auto bind_value = [&](const runtime::BufferArgument& argument) -> ValueArgument {
      const auto& [slot, is_written, range] = argument;
      if (slot == runtime::error_flag_slot) return {ValueId::ErrorFlags, is_written, range};
      return {values[slot].first, is_written, {values[slot].second, range.bytes}};
    };
    for (const runtime::Launch& launch : lowered->launches) {
      for (lang::Parameter& parameter :
           launches_by_op[i].emplace_back(launch.rebind<ValueId>(bind_value)).parameters) {
        if (parameter.slot == runtime::error_flag_slot)
          parameter.bits = graph.error_flags.at(ops[i].call_id);
        if (parameter.slot >= 0) parameter.slot = scalar_slots[original.scalars[parameter.slot]];
      }
    }
  }
  std::vector<ValueLaunch> launches;
  for (std::vector<ValueLaunch>& op_launches : launches_by_op)
    std::ranges::move(op_launches, std::back_inserter(launches));
  return launches;
}

Plan Planner::make_plan(const FusedGraph& graph, const TuningPolicy& policy) {
  Plan plan;
  plan.inputs = graph.inputs;
  plan.outputs = graph.outputs;
  plan.index_checks = graph.index_checks;
  ValueMap<int64_t> byte_counts;
  for (const NodePtr& node : graph.nodes) byte_counts.append(node->get_byte_count());

  const std::vector<int> scalar_slots = assign_scalar_slots(plan, graph, policy.static_shapes);
  std::vector<ValueLaunch> launches = lower_ops(graph, policy, scalar_slots, byte_counts);
  // Each combination of kernels is a new pipeline, which pays off only in a plan that is replayed.
  if (policy.static_shapes)
    launches = fuse_horizontally(target_, pipelines_, std::move(launches), byte_counts.size());
  assign_buffers(plan, launches, byte_counts);
  return plan;
}

}  // namespace treadle::graph
