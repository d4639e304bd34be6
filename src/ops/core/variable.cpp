#include "ops/core/variable.h"

#include <algorithm>
#include <utility>

#include "autograd/tape.h"
#include "compiler/evaluate.h"
#include "ops/core/state_transaction.h"
#include "runtime/process.h"

namespace treadle {

using ops::VariableCapture;
using ops::VariableSubstitution;

namespace {

using graph::get_trace_state;

uint64_t get_current_trace_id() {
  const graph::TraceState& state = get_trace_state();
  return state.is_tracing && state.capture != nullptr ? state.capture->get_id() : 0;
}

// A variable holds no weak scalar, which would promote differently from its placeholder.
Array fix_dtype(Array value) {
  return value.state().weak_scalar ? ops::wrap_operand(ops::get_operand(value)) : std::move(value);
}

// Returns the capture that intercepts this thread's access to a cell created in `trace_id`, if any.
VariableCapture* get_capture(std::uint64_t trace_id) {
  VariableCapture* capture = get_trace_state().capture;
  return capture != nullptr && capture->get_id() != trace_id ? capture : nullptr;
}

}  // namespace

Variable::Cell::Cell(Array initial, bool is_state)
    : trace_id(get_current_trace_id()),
      id(is_state ? ops::VariableSet::make_unique_id() : ops::VariableSet()),
      value_(std::move(initial)) {}

Array Variable::Cell::load_with_id() {
  const std::scoped_lock lock(mutex_);
  if (!id.empty()) value_ = ops::with_source_variables(value_, id);
  return value_;
}

Array Variable::Cell::load() {
  const std::scoped_lock lock(mutex_);
  return value_;
}

Array Variable::Cell::exchange(Array value) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(value_, std::move(value));
}

bool Variable::Cell::compare_exchange(const Array& expected, const Array& value) {
  const auto variables_lock = ops::lock_variables();
  const std::scoped_lock lock(mutex_);
  if (&value_.state() != &expected.state()) return false;
  value_ = value;  // `expected` keeps the previous value alive
  return true;
}

Variable::Variable(Array value) : Variable(std::move(value), true) {}

Variable Variable::wrap_result(Array value) { return {std::move(value), false}; }

Variable::Variable(Array value, bool is_state)
    : cell_(std::make_shared<Cell>(fix_dtype(std::move(value)), is_state)) {
  if (cell_->trace_id != 0)
    get_trace_state().capture->created_[cell_.get()] = {cell_, {cell_->load()}};
}

Array Variable::get() const {
  for (VariableSubstitution* scope = get_trace_state().substitution; scope != nullptr;
       scope = scope->outer_) {
    const auto found = scope->values_.find(cell_.get());
    if (found == scope->values_.end()) continue;
    scope->was_read_ = true;
    return found->second;
  }
  VariableCapture* capture = get_capture(cell_->trace_id);
  if (capture == nullptr) return cell_->load_with_id();
  VariableCapture::VariableAccess& access = capture->record_access(*this);
  if (access.assigned) return *access.assigned;
  if (!access.placeholder) {
    const Array value = cell_->load_with_id();
    access.placeholder = ops::with_source_variables(ops::make_placeholder_like(value),
                                                    value.state().source_variables);
  }
  return *access.placeholder;
}

void Variable::enable_rollback() const { cell_->has_rollback = true; }

Array Variable::get_snapshot() const {
  return cell_->id.empty() ? get() : ops::with_source_variables(get(), {});
}

void Variable::set(Array value) const {
  ops::StateTransaction* const transaction = get_trace_state().transaction;
  if (cell_->has_rollback && transaction == nullptr && get_trace_state().capture == nullptr &&
      ops::get_operand(value).node->has_unchecked_indices())
    return ops::assign_state(*this, value);
  for (VariableSubstitution* scope = get_trace_state().substitution; scope != nullptr;
       scope = scope->outer_)
    scope->values_.erase(cell_.get());
  value = fix_dtype(std::move(value));
  // Assigned state, such as a moving average, is a constant to later differentiations. An untracked
  // value that is assigned during one keeps its sources, so that the backward pass can check them.
  if (!cell_->id.empty() || !ops::TapeScope::is_active() || ops::is_tracked(value))
    value = ops::with_source_variables(value, cell_->id);
  if (VariableCapture* capture = get_capture(cell_->trace_id)) {
    VariableCapture::VariableAccess& access = capture->record_access(*this);
    access.assigned = std::move(value);
    ++access.assignment_count;
    return;
  }
  if (get_trace_state().capture != nullptr)
    get_trace_state().capture->created_.at(cell_.get()).values.push_back(value);
  Array previous = cell_->exchange(std::move(value));
  if (transaction != nullptr) transaction->record_assignment(*this, std::move(previous));
}

TraceGuardValue::TraceGuardValue(double value) : cell_(new Cell{value, get_current_trace_id()}) {}

double TraceGuardValue::get() const {
  VariableCapture* capture = get_capture(cell_->trace_id);
  if (capture == nullptr) return cell_->value;
  VariableCapture::FlagGuard& access = capture->record_access(cell_);
  if (access.assigned) return *access.assigned;
  if (!access.read) access.read = cell_->value;
  return *access.read;
}

void TraceGuardValue::set(double value) const {
  if (VariableCapture* capture = get_capture(cell_->trace_id)) {
    capture->record_access(cell_).assigned = value;
  } else {
    cell_->value = value;
  }
}

namespace ops {

std::unique_lock<std::mutex> lock_variables() {
  static std::mutex mutex;
  runtime::throw_if_forked();
  return std::unique_lock(mutex);
}

bool compare_and_set(const Variable& variable, const Array& expected, const Array& value) {
  if (get_capture(variable.cell()->trace_id) == nullptr && !graph::TracingScope::is_active())
    return variable.cell()->compare_exchange(expected, value);
  variable.set(value);
  return true;
}

VariableCapture::VariableCapture() : outer_(std::exchange(get_trace_state().capture, this)) {
  static std::atomic<std::uint64_t> trace_count = 0;
  id_ = ++trace_count;
}

VariableCapture::~VariableCapture() { get_trace_state().capture = outer_; }

std::vector<VariableCapture::CreatedVariable> VariableCapture::take_escaped_variables() {
  std::vector<CreatedVariable> escaped_variables;
  for (auto& [address, created] : created_) {
    if (!created.cell.expired()) escaped_variables.push_back(std::move(created));
  }
  if (escaped_variables.empty()) return {};
  // Values that they derive from unassigned variables can be evaluated.
  for (const VariableAccess& access : variables) {
    if (access.assigned || !access.placeholder) continue;
    graph::fill_placeholder(*ops::get_operand(*access.placeholder).node,
                            ops::get_operand(access.variable.cell()->load()));
  }
  return escaped_variables;
}

bool VariableCapture::roll_back_assignments(const std::vector<CreatedVariable>& escaped_variables) {
  bool has_rolled_back = false;
  for (const auto& [weak, values] : escaped_variables) {
    const std::shared_ptr<Variable::Cell> cell = weak.lock();
    const auto index = access_indices_.find(cell.get());
    if (index == access_indices_.end()) continue;
    VariableAccess& access = variables[index->second];
    const size_t undo_count = std::min(access.assignment_count, values.size() - 1);
    const Array& initial = values[values.size() - 1 - undo_count];
    if (access.placeholder && graph::depends_on_placeholder(ops::get_operand(initial).node)) {
      // No node uses the placeholder, so the function read only its shape or dtype.
      if (ops::get_operand(*access.placeholder).node.use_count() == 1) {
        access.placeholder.reset();
        continue;
      }
      throw_error(
          "compile: the function keeps a new array for its next call, made from its arguments, "
          "random numbers or state that it changes: make that array before the first call, and "
          "assign into it");
    }
    cell->exchange(initial);
    has_rolled_back = has_rolled_back || undo_count > 0;
  }
  return has_rolled_back;
}

VariableCapture::VariableAccess& VariableCapture::record_access(const Variable& variable) {
  const auto [index, is_new] = access_indices_.try_emplace(variable.cell().get(), variables.size());
  if (is_new) variables.push_back({variable, {}, {}});
  return variables[index->second];
}

VariableCapture::FlagGuard& VariableCapture::record_access(
    const std::shared_ptr<TraceGuardValue::Cell>& cell) {
  const auto found = std::ranges::find(flags, cell, &FlagGuard::cell);
  return found != flags.end() ? *found : flags.emplace_back(FlagGuard{cell, {}, {}});
}

VariableSubstitution::VariableSubstitution(const Variables& variables,
                                           std::span<const Array> values)
    : outer_(get_trace_state().substitution) {
  for (size_t i = 0; i < variables.size(); ++i)
    values_.emplace(variables[i].cell().get(), values[i]);
  get_trace_state().substitution = this;
}

VariableSubstitution::~VariableSubstitution() { get_trace_state().substitution = outer_; }

Array make_placeholder_like(const Array& x) {
  return mark_absent_gradient(
      wrap_operand(graph::make_placeholder(x.dtype(), x.shape(), x.device().context())),
      has_absent_mark(x));
}

}  // namespace ops
}  // namespace treadle
