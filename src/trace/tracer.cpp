#include "trace/tracer.h"

#include "autograd/tape.h"
#include "compiler/evaluate.h"

namespace treadle::trace {
namespace {

std::vector<const Array*> list_arrays(const TracedFunction& traced) {
  std::vector<const Array*> arrays;
  for (const Array& x : traced.arguments) arrays.push_back(&x);
  for (const Array& x : traced.outputs.arrays) arrays.push_back(&x);
  for (const ops::VariableCapture::VariableAccess& access : traced.variables) {
    if (access.placeholder) arrays.push_back(&*access.placeholder);
    if (access.assigned) arrays.push_back(&*access.assigned);
  }
  return arrays;
}

}  // namespace

OutputSources::OutputSources(const Array& traced_result)
    : variables_(traced_result.state().source_variables),
      argument_indices_(variables_.extract_argument_indices()) {}

ops::VariableSet OutputSources::resolve(const Arrays& arguments) const {
  ops::VariableSet sources = variables_;
  for (const size_t index : argument_indices_) {
    if (index < arguments.size()) sources = sources | arguments[index].state().source_variables;
  }
  return sources;
}

TracedFunction trace_function(const FlatFunction& f, const Arrays& arguments,
                              ArrayTracking tracking, bool can_execute_eagerly) {
  // Traces `f` once. Returns nullopt if `needs_another_run(capture)` is true.
  const auto run = [&](const auto& needs_another_run) -> std::optional<TracedFunction> {
    const graph::TracingScope tracing;
    ops::VariableCapture capture;
    std::optional<ops::ArrayCapture> array_capture;
    if (tracking == ArrayTracking::On) array_capture.emplace();
    Arrays placeholders;
    for (const Array& x : arguments) {
      placeholders.push_back(ops::with_source_variables(
          ops::make_placeholder_like(x), ops::VariableSet::make_argument_id(placeholders.size())));
    }
    Outputs outputs = f(placeholders);
    const bool is_final = can_execute_eagerly && !outputs.is_replayable;
    if (!is_final && needs_another_run(capture)) return std::nullopt;
    TracedFunction traced{std::move(placeholders), std::move(outputs), std::move(capture.variables),
                          std::move(capture.flags), std::move(capture.differentiated_variables)};
    capture.forget_created_variables();
    if (array_capture) {
      traced.has_escaped_array = array_capture->has_escaped_array(list_arrays(traced));
      traced.captured_arrays = array_capture->capture_arrays(arguments);
    }
    return traced;
  };
  std::vector<ops::VariableCapture::CreatedVariable> escaped_variables;
  std::optional<TracedFunction> traced = run([&](ops::VariableCapture& capture) {
    escaped_variables = capture.take_escaped_variables();
    return !escaped_variables.empty();
  });
  if (!traced)
    traced = run([&](ops::VariableCapture& capture) {
      return capture.roll_back_assignments(escaped_variables);
    });
  if (!traced) traced = run([](const ops::VariableCapture&) { return false; });
  return *std::move(traced);
}

Outputs execute_eagerly(TracedFunction traced, const Arrays& arguments) {
  const auto fill = [](const Array& placeholder, const Array& value) {
    graph::fill_placeholder(*ops::get_operand(placeholder).node, ops::get_operand(value));
  };
  for (size_t i = 0; i < arguments.size(); ++i) fill(traced.arguments[i], arguments[i]);
  for (const ops::VariableCapture::VariableAccess& access : traced.variables) {
    if (access.placeholder) fill(*access.placeholder, access.variable.cell()->load());
  }
  update_atomically([&] {
    for (const ops::VariableCapture::VariableAccess& access : traced.variables) {
      if (access.assigned) access.variable.set(*access.assigned);
    }
  });
  for (const ops::VariableCapture::FlagGuard& flag : traced.flags) {
    if (flag.assigned) flag.cell->value = *flag.assigned;
  }
  for (Array& result : traced.outputs.arrays)
    result = ops::with_source_variables(result, OutputSources(result).resolve(arguments));
  return std::move(traced.outputs);
}

void evaluate_captured(const std::vector<graph::NodePtr>& roots) {
  std::vector<graph::NodePtr> captured;
  std::ranges::copy_if(roots, std::back_inserter(captured),
                       [](const graph::NodePtr& root) { return !root->is_from_trace; });
  {
    const Capabilities unused_limits;
    const graph::Graph graph(roots, unused_limits);
    for (int id = 0; id < graph.size(); ++id) {
      if (!graph[id]->is_from_trace) continue;
      for (const graph::Operand& input : graph[id]->inputs) {
        if (!input.node->is_from_trace) captured.push_back(input.node);
      }
    }
  }
  graph::evaluate(std::move(captured));
}

}  // namespace treadle::trace
