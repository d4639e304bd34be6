#include "compiler/plan.h"

#include "runtime/context.h"

namespace treadle::graph {
namespace {

using runtime::BoundsCheckStatus;
using runtime::BoundsCheckStatusPtr;
using runtime::BufferPtr;

// Derives the status of each output of one run from its error flags and its inputs' statuses.
class StatusPropagation {
 public:
  StatusPropagation(runtime::Context& context, const IndexChecks& checks,
                    std::span<const BufferPtr> inputs)
      : context_(context), checks_(checks) {
    const auto has_status = [](const BufferPtr& input) {
      return input->get_status() && input->get_status()->must_propagate();
    };
    if (checks.op_names.empty() && std::ranges::none_of(inputs, has_status)) return;
    first_flag_ = context.acquire_error_flags(checks.op_names);
    std::unordered_map<const BoundsCheckStatus*, size_t> indices;
    size_t index = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!has_status(inputs[i])) continue;
      const BoundsCheckStatusPtr& status = inputs[i]->get_status();
      if (input_statuses_.empty() || input_statuses_[index].first != status) {
        index = indices.try_emplace(status.get(), input_statuses_.size()).first->second;
        if (index == input_statuses_.size()) input_statuses_.emplace_back(status, OutputSet());
      }
      input_statuses_[index].second |= checks.input_dependents[i];
    }
  }

  uint32_t get_first_flag() const { return first_flag_; }
  bool has_statuses() const { return !checks_.op_names.empty() || !input_statuses_.empty(); }

  // Returns the causes of errors that any of `outputs` depends on.
  BoundsCheckStatus collect_causes(const OutputSet& outputs) const {
    BoundsCheckStatus status;
    for (uint32_t flag = 0; flag < checks_.flag_dependents.size(); ++flag) {
      if ((checks_.flag_dependents[flag] & outputs).any())
        status.own_flags.push_back(first_flag_ + flag);
    }
    for (const auto& [input_status, dependents] : input_statuses_) {
      if ((dependents & outputs).any()) status.dependencies.push_back(input_status);
    }
    return status;
  }

  // Consecutive outputs with the same causes share a status.
  BoundsCheckStatusPtr get_status(size_t output_index) {
    BoundsCheckStatus causes = collect_causes(OutputSet().set(output_index % OutputSet().size()));
    if (causes.own_flags.empty() && causes.dependencies.size() <= 1)
      return causes.dependencies.empty() ? nullptr : causes.dependencies[0];
    if (!last_status_ || last_status_->own_flags != causes.own_flags ||
        last_status_->dependencies != causes.dependencies)
      last_status_ = context_.get_error_flags().add_status(std::move(causes));
    return last_status_;
  }

 private:
  runtime::Context& context_;
  const IndexChecks& checks_;
  uint32_t first_flag_ = 0;
  std::vector<std::pair<BoundsCheckStatusPtr, OutputSet>> input_statuses_;  // with their dependents
  BoundsCheckStatusPtr last_status_;
};

}  // namespace

void Plan::compile(runtime::Context& context, std::span<const int> updated_outputs) const {
  context.compile_pipelines(launches);
  if (updated_outputs.empty()) return;
  std::vector<RollbackCopy> copies;
  for (const int index : updated_outputs) copies.push_back({0, 0, byte_counts[index]});
  context.compile_pipelines(make_rollback_launches(context, copies, std::array{0U}));
}

std::vector<runtime::BufferPtr> Plan::run(runtime::Context& context,
                                          std::vector<runtime::BufferPtr> buffers,
                                          std::span<const uint64_t> scalar_bits,
                                          std::span<const StateUpdate> updates) const {
  context.compile_pipelines(launches);
  const auto lock = context.acquire_lock();
  buffers.reserve(buffers.size() + byte_counts.size() + updates.size());
  for (const int64_t byte_count : byte_counts) buffers.push_back(context.allocate(byte_count));
  const std::span<const BufferPtr> output_buffers(buffers.data() + inputs.size(), outputs.size());

  StatusPropagation propagation(context, index_checks, {buffers.data(), inputs.size()});
  std::shared_ptr<BoundsCheckStatus> update_status;
  std::vector<runtime::Launch> rollback_launches;
  if (propagation.has_statuses()) {
    std::vector<bool> is_update(outputs.size());
    OutputSet updated_outputs;
    std::vector<RollbackCopy> copies;
    for (const auto& [index, previous] : updates) {
      is_update[index] = true;
      updated_outputs.set(index % updated_outputs.size());
      copies.push_back({static_cast<int>(buffers.size()), static_cast<int>(inputs.size()) + index,
                        byte_counts[index]});
      buffers.push_back(previous);
    }
    if (!updates.empty())
      update_status =
          context.get_error_flags().add_status(propagation.collect_causes(updated_outputs));
    if (update_status && !update_status->flags.empty() && !update_status->failure &&
        std::ranges::all_of(updates,
                            [](const StateUpdate& update) { return update.previous != nullptr; })) {
      rollback_launches = make_rollback_launches(context, copies, update_status->flags);
      update_status->has_rollback = true;
      update_status->flags.clear();
      update_status->update_is_unchecked();
    }
    const bool shares_status =
        update_status && (update_status->has_rollback || update_status->may_be_invalid() ||
                          !update_status->dependencies.empty());
    for (size_t i = 0; i < outputs.size(); ++i)
      output_buffers[i]->set_status(!is_update[i] ? propagation.get_status(i)
                                                  : (shares_status ? update_status : nullptr));
  }
  context.run_launches(launches, buffers, scalar_bits,
                       {propagation.get_first_flag(), rollback_launches});
  // Without a rollback, the host must check before the caller assigns the updates.
  if (update_status && update_status->may_be_invalid()) context.check_status(update_status);
  return {output_buffers.begin(), output_buffers.end()};
}

}  // namespace treadle::graph
