// The backward pass of reverse-mode differentiation: `vjp`, `value_and_grad` and `grad`.
#include "treadle/gradient.h"

#include <ranges>
#include <unordered_map>

#include "autograd/grad_accumulator.h"
#include "ops/core/variable.h"
#include "ops/elementwise/elementwise.h"
#include "treadle/manipulation.h"
#include "treadle/reduction.h"

namespace treadle {

using namespace ops;

namespace {

using GradNodePtr = std::shared_ptr<GradNode>;

// Sums `gradient` over its broadcast axes to `shape`, and converts it to `dtype`.
Array sum_to_shape(const Array& gradient, const Shape& shape, DType dtype) {
  const int leading_axis_count = gradient.ndim() - shape.size();
  Dims axes;
  for (int axis = 0; axis < gradient.ndim(); ++axis) {
    if (axis < leading_axis_count || shape[axis - leading_axis_count] != gradient.shape()[axis])
      axes.push_back(axis);
  }
  return astype(axes.empty() ? gradient : reshape(sum(gradient, {axes}), shape), dtype);
}

// What one `vjp` differentiates with respect to.
struct Targets {
  std::shared_ptr<Tape> tape;
  Arrays leaves;  // of the primals, then of the variables
  VariableSet variables;
};

// Throws if `x` depends on a differentiated variable by operations that are not on the tape.
void check_recorded(const Array& x, const Targets& targets) {
  const Array::State& state = x.state();
  if (state.source_variables.empty()) return;
  if (state.grad_node && state.grad_node->tape.lock() == targets.tape) return;
  if (targets.variables.intersects(state.source_variables)) throw_unrecorded_error(x);
  // The sources of a traced function's arguments differ between calls, so each replay checks them.
  VariableCapture* const capture = graph::get_trace_state().capture;
  if (capture == nullptr || targets.variables.empty()) return;
  for (const size_t index : VariableSet(state.source_variables).extract_argument_indices()) {
    VariableSet& variables = capture->differentiated_variables[index];
    variables = variables | targets.variables;
  }
}

// Returns the nodes on paths from `targets` to `outputs`, in topological order.
std::vector<GradNodePtr> sort_topologically(const Targets& targets, const Arrays& outputs) {
  std::unordered_map<const GradNode*, bool> depends_on_target;
  for (const Array& target : targets.leaves)
    depends_on_target[target.state().grad_node.get()] = true;
  std::vector<GradNodePtr> order;
  std::vector<std::pair<GradNodePtr, size_t>> dfs_stack;
  const auto visit_array = [&](const Array& x) {
    check_recorded(x, targets);
    const GradNodePtr& grad_node = x.state().grad_node;
    if (grad_node && depends_on_target.try_emplace(grad_node.get(), false).second)
      dfs_stack.emplace_back(grad_node, 0);
  };
  for (const Array& output : outputs) {
    for (visit_array(output); !dfs_stack.empty();) {
      const GradNodePtr grad_node = dfs_stack.back().first;
      if (const size_t input_index = dfs_stack.back().second++;
          input_index < grad_node->inputs.size()) {
        visit_array(grad_node->inputs[input_index]);
        continue;
      }
      dfs_stack.pop_back();
      if (std::ranges::any_of(grad_node->inputs, [&](const Array& x) {
            return x.state().grad_node && depends_on_target[x.state().grad_node.get()];
          })) {
        depends_on_target[grad_node.get()] = true;
        order.push_back(grad_node);
      }
    }
  }
  return order;
}

Arrays backpropagate(const Targets& targets, const Arrays& outputs, const Arrays& cotangents) {
  if (cotangents.size() != outputs.size())
    throw_error("vjp: expected {} cotangents, one per output, got {}", outputs.size(),
                cotangents.size());
  const std::vector<GradNodePtr> order = sort_topologically(targets, outputs);
  std::unordered_map<const GradNode*, GradAccumulator> accumulators;
  for (const GradNodePtr& grad_node : order) accumulators[grad_node.get()];
  for (const Array& target : targets.leaves) accumulators[target.state().grad_node.get()];
  const auto accumulate_gradient = [&](const Array& input, const Array& gradient) {
    if (const auto accumulator = accumulators.find(input.state().grad_node.get());
        accumulator != accumulators.end())
      accumulator->second.add(sum_to_shape(gradient, input.shape(), input.dtype()));
  };

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (cotangents[i].shape() != outputs[i].shape())
      throw_error("vjp: cotangents[{0}].shape {1} must equal outputs[{0}].shape {2}", i,
                  cotangents[i].shape(), outputs[i].shape());
    accumulate_gradient(outputs[i], cotangents[i]);
  }
  for (const GradNodePtr& grad_node : std::views::reverse(order)) {
    GradAccumulator accumulator = std::move(accumulators.extract(grad_node.get()).mapped());
    if (const std::optional<AxisSlice>& axis_slice = grad_node->slice) {
      accumulators[grad_node->inputs[0].state().grad_node.get()].add_slice(
          std::move(accumulator), *axis_slice, grad_node->result);
      continue;
    }
    const std::optional<Array> gradient = std::move(accumulator).finalize(grad_node->result);
    if (!gradient) continue;
    const Arrays gradients =
        grad_node->backward(*gradient, with_grad_node(wrap_operand(grad_node->result), grad_node));
    for (size_t i = 0; i < gradients.size(); ++i)
      accumulate_gradient(grad_node->inputs[i], gradients[i]);
  }

  std::unordered_map<const GradNode*, Array> target_gradients;  // a variable may be listed twice
  Arrays gradients;
  for (const Array& target : targets.leaves) {
    const GradNode* grad_node = target.state().grad_node.get();
    if (!target_gradients.contains(grad_node))
      target_gradients.emplace(grad_node, std::move(accumulators[grad_node])
                                              .finalize(get_operand(target))
                                              .value_or(make_absent_gradient(target)));
    const Array& gradient = target_gradients.at(grad_node);
    gradients.push_back(is_tracked(gradient) ? gradient : stop_gradient(gradient));
  }
  return gradients;
}

// Adds a leaf node for `x`. An enclosing gradient passes through it unchanged.
Array make_tracked_leaf(Tape& tape, const Array& x) {
  if (!is_floating(x.dtype()))
    throw_error<TypeError>("grad: differentiated arrays must have a floating-point dtype, got {}",
                           x.dtype());
  return tape.add_node(x, {x}, [](const Array& g, const Array&) { return Arrays{g}; });
}

}  // namespace

Vjp vjp(const std::function<Arrays(const Arrays&)>& f, const Arrays& primals,
        const Variables& variables) {
  const TapeScope tape_scope(primals);
  Tape& tape = *tape_scope.get_tape();
  Targets targets{tape_scope.get_tape(), {}, {}};
  for (const Array& primal : primals) targets.leaves.push_back(make_tracked_leaf(tape, primal));
  const Arrays arguments = targets.leaves;
  std::unordered_map<const Variable::Cell*, Array> tracked;
  for (const Variable& variable : variables) {
    targets.leaves.push_back(
        tracked.try_emplace(variable.cell().get(), make_tracked_leaf(tape, variable))
            .first->second);
    targets.variables = targets.variables | variable.cell()->id;
  }

  const ops::VariableSubstitution substitution(variables,
                                               std::span(targets.leaves).subspan(primals.size()));
  const Arrays outputs = f(arguments);
  if (primals.empty() && !variables.empty() && !substitution.was_read()) {
    throw_error(
        "grad: the function reads none of the differentiated parameters; pass the parameters "
        "themselves, not copies such as the values of state_dict()");
  }
  Vjp result{outputs, [outputs, targets = std::move(targets)](const Arrays& cotangents) {
               return backpropagate(targets, outputs, cotangents);
             }};
  if (tape_scope.is_outermost())
    std::ranges::transform(outputs, result.outputs.begin(), stop_gradient);
  return result;
}

ValueAndGrad value_and_grad(const std::function<Array(const Arrays&)>& f, const Arrays& primals,
                            const Variables& variables) {
  const Vjp result =
      vjp([&](const Arrays& arguments) { return Arrays{f(arguments)}; }, primals, variables);
  const Array& value = result.outputs[0];
  if (!is_floating(value.dtype()))
    throw_error<TypeError>("grad: the function must return a floating-point array, got {}",
                           value.dtype());
  if (value.size() != 1)
    throw_error("grad: the function must return one element, got an array of shape {}",
                value.shape());
  return {value, result.pullback({ones_like(value)})};
}

ValueAndGrad value_and_grad(const std::function<Array()>& f, const Variables& variables) {
  return value_and_grad([&](const Arrays&) { return f(); }, {}, variables);
}

std::function<Array(const Array&)> grad(std::function<Array(const Array&)> f) {
  return [f = std::move(f)](const Array& x) {
    return value_and_grad([&](const Arrays& arguments) { return f(arguments[0]); }, {x}).grads[0];
  };
}

}  // namespace treadle
