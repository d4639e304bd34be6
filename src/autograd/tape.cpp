#include "autograd/tape.h"

#include "treadle/creation.h"

namespace treadle {
namespace ops {

Tape::~Tape() {
  for (const std::shared_ptr<GradNode>& grad_node : nodes_) {
    grad_node->inputs.clear();
    grad_node->backward = nullptr;
    grad_node->result = {};
  }
}

Array Tape::add_node(const Array& result, Arrays inputs, Backward backward) {
  VariableSet source_variables = collect_source_variables(inputs);
  auto grad_node = std::make_shared<GradNode>(
      GradNode{weak_from_this(), std::move(inputs), std::move(backward), get_operand(result)});
  const std::scoped_lock lock(mutex_);
  return with_grad_node(result, nodes_.emplace_back(std::move(grad_node)),
                        std::move(source_variables));
}

std::shared_ptr<Tape> find_open_tape(std::span<const Array> arrays) {
  for (const Array& x : arrays) {
    if (!x.state().grad_node) continue;
    if (std::shared_ptr<Tape> tape = x.state().grad_node->tape.lock(); tape && tape->is_open)
      return tape;
  }
  return nullptr;
}

TapeScope::TapeScope(std::span<const Array> inputs)
    : enclosing_tape_(graph::get_trace_state().tape),
      tape_(graph::get_trace_state().tape ? graph::get_trace_state().tape : find_open_tape(inputs)),
      is_outermost_(!tape_) {
  if (is_outermost_) tape_ = std::make_shared<Tape>();
  graph::get_trace_state().tape = tape_;
}

TapeScope::~TapeScope() {
  if (is_outermost_) tape_->is_open = false;
  graph::get_trace_state().tape = enclosing_tape_;
}

bool TapeScope::is_active() { return graph::get_trace_state().tape != nullptr; }

void require_untracked(const Array& x) {
  if (!is_tracked(x)) return;
  throw_error<TypeError>(
      "an array that is being differentiated cannot be converted to host data, a number or another "
      "library's array, which would drop its gradient: use Treadle's own function, or treat it as "
      "a constant with stop_gradient(x), x.item() or x.tolist()");
}

void throw_unrecorded_error(const Array& x) {
  throw_error(
      "grad: the function uses an array of shape {} that was computed from a differentiated "
      "parameter before this call or on another thread, so no gradient can flow through it: "
      "compute it inside the function, or treat it as a constant with stop_gradient",
      x.shape());
}

Array with_grad_node(const Array& x, std::shared_ptr<GradNode> grad_node,
                     VariableSet source_variables) {
  return Array(std::make_shared<const Array::State>(Array::State{
      get_operand(x), std::nullopt, std::move(grad_node), std::move(source_variables)}));
}

Array with_source_variables(const Array& x, const VariableSet& source_variables) {
  if (x.state().source_variables.is_same(source_variables) || !is_floating(x.dtype())) return x;
  return with_grad_node(x, x.state().grad_node, source_variables);
}

VariableSet collect_source_variables(std::span<const Array> arrays) {
  if (arrays.size() < 2) return arrays.empty() ? VariableSet() : arrays[0].state().source_variables;
  // Halving keeps the union of n sets at O(n log n).
  const size_t half = arrays.size() / 2;
  return collect_source_variables(arrays.first(half)) |
         collect_source_variables(arrays.subspan(half));
}

}  // namespace ops

Array with_gradient(const Array& result, const Arrays& inputs, Backward backward) {
  return ops::record_gradient(
      stop_gradient(result), inputs,
      [inputs, rule = std::move(backward)](const Array& gradient, const Array& output) {
        Arrays gradients = rule(gradient, output);
        if (gradients.size() != inputs.size())
          throw_error("with_gradient: backward returned {} gradients for {} inputs",
                      gradients.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) {
          if (gradients[i].shape() != inputs[i].shape())
            throw_error("with_gradient: gradients[{0}].shape {1} must equal inputs[{0}].shape {2}",
                        i, gradients[i].shape(), inputs[i].shape());
        }
        return gradients;
      });
}

bool is_absent_gradient(const Array& gradient) { return ops::has_absent_mark(gradient); }

Array make_absent_gradient(const Array& parameter) {
  return ops::mark_absent_gradient(zeros_like(parameter), true);
}

Array stop_gradient(const Array& x) {
  const bool is_constant = !x.state().grad_node && x.state().source_variables.empty();
  return is_constant ? x : ops::wrap_operand(ops::get_operand(x));
}

}  // namespace treadle
