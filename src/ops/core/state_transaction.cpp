#include "ops/core/state_transaction.h"

#include <ranges>

#include "autograd/tape.h"
#include "compiler/evaluate.h"
#include "ops/core/variable.h"
#include "runtime/context.h"

namespace treadle {
namespace ops {

StateTransaction::StateTransaction() { graph::get_trace_state().transaction = this; }

StateTransaction::~StateTransaction() {
  graph::get_trace_state().transaction = nullptr;
  for (auto& [variable, previous] : previous_values_)
    variable.cell()->exchange(std::move(previous));
}

void StateTransaction::record_assignment(const Variable& variable, Array previous) {
  if (assigned_cells_.insert(variable.cell().get()).second)
    previous_values_.emplace_back(variable, std::move(previous));
}

void StateTransaction::commit() {
  Arrays values;
  bool has_unchecked_indices = false;
  bool has_rollback = true;
  for (const auto& [variable, previous] : previous_values_) {
    const Array& value = values.emplace_back(variable.cell()->load());
    if (value.size() == 0) continue;
    has_unchecked_indices =
        has_unchecked_indices || get_operand(value).node->has_unchecked_indices();
    has_rollback = has_rollback && can_roll_back(previous, value.dtype(), value.shape(),
                                                 &values[0].device().context());
  }
  if (has_unchecked_indices && has_rollback) {
    evaluate_with_rollback(std::move(values));
  } else {
    eval(values);
    std::ranges::for_each(values, check_indices);
  }
  previous_values_.clear();
}

void StateTransaction::evaluate_with_rollback(Arrays values) {
  std::vector<graph::NodePtr> nodes;
  std::vector<graph::NodePtr> previous_nodes;
  for (auto&& [value, entry] : std::views::zip(values, previous_values_)) {
    const auto& [variable, previous] = entry;
    if (value.size() == 0) continue;
    // A rollback overwrites the buffer, so it must be that of a copy which nothing else can reach.
    Array::State copy = value.state();
    copy.operand = graph::make_copy(copy.operand, graph::Evaluation::Manual);
    nodes.push_back(copy.operand.node);
    previous_nodes.push_back(graph::make_contiguous(get_operand(previous)).node);
    value = Array(std::make_shared<const Array::State>(std::move(copy)));
    variable.cell()->exchange(previous);  // releases the original, which is then not materialized
  }
  graph::evaluate(previous_nodes);
  graph::evaluate_updates(nodes, previous_nodes);
  for (auto&& [value, entry] : std::views::zip(values, previous_values_))
    entry.first.cell()->exchange(std::move(value));
}

void assign_state(const Variable& variable, const Array& value) {
  if (!get_operand(value).node->has_unchecked_indices()) return variable.set(value);
  update_atomically([&] { variable.set(value); });
}

bool can_roll_back(const Array& previous, DType dtype, const Shape& shape,
                   const runtime::Context* context) {
  return previous.dtype() == dtype && previous.shape() == shape &&
         &previous.device().context() == context &&
         !get_operand(previous).node->has_unchecked_indices();
}

void check_indices(const Array& x) {
  const graph::Node& node = *get_operand(x).node;
  if (node.kind == graph::Node::Kind::Materialized && node.has_unchecked_indices())
    graph::get_context(node).check_status(node.buffer->get_status());
}

}  // namespace ops

void update_atomically(const std::function<void()>& update) {
  const graph::TraceState& state = graph::get_trace_state();
  if (state.capture != nullptr || state.transaction != nullptr) return update();
  ops::StateTransaction transaction;
  update();
  transaction.commit();
}

}  // namespace treadle
