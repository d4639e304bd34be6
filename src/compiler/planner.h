// The planner turns a fused graph into a plan: partitioning, lowering, horizontal fusion and buffer
// assignment. It is thread-safe, and holds no lock while it lowers or tunes.
#pragma once

#include "autotune/device_lowering.h"
#include "autotune/tuner.h"
#include "compiler/fusion.h"
#include "compiler/plan.h"
#include "compiler/value.h"

namespace treadle::graph {

class Planner final : public runtime::DeviceState {
 public:
  // Plans for a device, with autotuning and its vendor libraries.
  explicit Planner(runtime::Context& context);
  // Plans for a target that is not present, with default configurations.
  Planner(const codegen::TargetDescription& target, runtime::PipelineCache& pipelines);

  Plan make_plan(const FusedGraph& graph, const autotune::TuningPolicy& policy);

  // The plans of eager evaluation, by `Graph::compute_key`.
  SharedCache<std::shared_ptr<const Plan>>& get_plan_cache() { return plans_; }

  void clear_caches() override;

 private:
  std::shared_ptr<const autotune::BoundOp> lower_op(const kernels::FusedOp& op,
                                                    const autotune::TuningPolicy& policy);
  // Appends the temporaries that it creates to `byte_counts`. `scalar_slots` is indexed by node id.
  std::vector<ValueLaunch> lower_ops(const FusedGraph& graph, const autotune::TuningPolicy& policy,
                                     std::span<const int> scalar_slots,
                                     ValueMap<int64_t>& byte_counts);

  const codegen::TargetDescription& target_;
  runtime::PipelineCache& pipelines_;
  runtime::Context* context_ = nullptr;
  // Different graphs share most of their ops, and a model repeats its ops in every layer.
  SharedCache<std::shared_ptr<const autotune::BoundOp>> lowered_ops_{4096};
  SharedCache<std::shared_ptr<const Plan>> plans_;
};

}  // namespace treadle::graph
