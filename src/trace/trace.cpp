#include "trace/trace.h"

#include <unordered_set>

#include "autograd/tape.h"
#include "compiler/evaluate.h"
#include "compiler/planner.h"
#include "compiler/transfer.h"
#include "ops/core/array_state.h"
#include "ops/core/state_transaction.h"
#include "treadle/creation.h"

namespace treadle::trace {

using graph::Node;
using graph::NodePtr;
using ops::get_operand;

namespace {

// With static shapes, each iteration of an unrolled loop over slices is another kernel to compile.
constexpr size_t max_static_kernel_count = 512;

graph::Plan make_bounded_plan(graph::Planner& planner, const graph::FusedGraph& graph,
                              const autotune::TuningPolicy& policy) {
  graph::Plan plan = planner.make_plan(graph, policy);
  std::unordered_set<const runtime::Pipeline*> pipelines;
  for (const runtime::Launch& launch : plan.launches) pipelines.insert(launch.pipeline.get());
  if (policy.static_shapes && pipelines.size() > max_static_kernel_count)
    return planner.make_plan(graph, {});
  return plan;
}

// Returns -1 for a node that is not in the buffer table.
int find_buffer_index(const std::unordered_map<const Node*, int>& indices, const Node& node) {
  if (const auto found = indices.find(&node); found != indices.end()) return found->second;
  if (node.kind == Node::Kind::Placeholder)
    throw_error(
        "compile: the function uses an array that was made inside another compiled function");
  return -1;
}

// Whether `x` is a full view of a materialized buffer, or is empty.
bool is_bindable(const Array& x) {
  const graph::Operand& operand = get_operand(x);
  return (operand.node->kind == Node::Kind::Materialized && operand.is_full_view()) ||
         x.size() == 0;
}

// Returns `arrays` with each one evaluated into a contiguous buffer.
Arrays materialize(Arrays arrays) {
  std::vector<NodePtr> nodes;
  for (Array& x : arrays) {
    if (is_bindable(x)) continue;
    x = ops::wrap_operand(graph::make_contiguous(get_operand(x)));
    if (nodes.emplace_back(get_operand(x).node)->kind == Node::Kind::Placeholder)
      throw_error("compile: an argument was made inside another compiled function");
  }
  graph::evaluate(std::move(nodes));
  return arrays;
}

}  // namespace

Trace::Trace(TracedFunction traced, bool static_shapes, double tuning_seconds) {
  if (traced.has_escaped_array) {
    throw_error(
        "compile: the function stores an array outside itself, so it has no plan to prepare or "
        "inspect: keep that state in a Variable");
  }
  captured_arrays_ = std::move(traced.captured_arrays);
  Arrays& inputs = traced.arguments;
  Arrays& results = traced.outputs.arrays;
  structure_ = std::move(traced.outputs.structure);
  flags_ = std::move(traced.flags);
  differentiated_variables_ = std::move(traced.differentiated_variables);
  for (const Array& result : results) output_sources_.emplace_back(result);
  // A step that checks indices copies even the arrays that it only stores, so that it can roll
  // back.
  const bool has_index_checks = std::ranges::any_of(traced.variables, [](const auto& access) {
    return access.assigned && get_operand(*access.assigned).node->has_unchecked_indices();
  });
  std::unordered_set<const Node*> result_nodes;
  for (const Array& result : results) result_nodes.insert(get_operand(result).node.get());
  for (const ops::VariableCapture::VariableAccess& access : traced.variables) {
    if (access.placeholder)
      reads_.push_back({access.variable, inputs.emplace_back(*access.placeholder)});
    if (!access.assigned) continue;
    writes_.push_back(access.variable);
    // A contiguous value can be bound by the next call without a copy. A rollback overwrites its
    // buffer, so no other result may alias it.
    const graph::TracingScope tracing;
    graph::Operand value = graph::make_contiguous(get_operand(*access.assigned));
    const bool is_computed = value.node->is_pending() && value.node->is_from_trace;
    if (is_computed ? !result_nodes.insert(value.node.get()).second : has_index_checks)
      value = graph::make_copy(value);
    results.push_back(ops::wrap_operand(std::move(value)));
  }

  std::vector<NodePtr> roots;
  for (const Array& result : results) roots.push_back(get_operand(result).node);
  evaluate_captured(roots);
  std::erase_if(roots, [](const NodePtr& root) { return !root->is_pending(); });

  BufferIndices indices;
  int input_count = 0;
  for (const Array& input : inputs) indices[get_operand(input).node.get()] = input_count++;
  if (!roots.empty()) plan_roots(roots, static_shapes, tuning_seconds, indices, input_count);

  for (const Array& result : results) {
    const auto& [node, layout] = get_operand(result);
    const int index = find_buffer_index(indices, *node);
    // A constant with the same dtype and device keeps no part of the traced graph alive.
    runtime::Context* context = node->is_pending() ? context_ : node->context;
    const NodePtr prototype =
        index < 0 ? node : graph::make_constant(node->dtype, 0, {}, context).node;
    if (index >= 0) prototype->is_absent_gradient = node->is_absent_gradient;
    results_.push_back(
        {{prototype, layout}, node->kind == Node::Kind::Constant ? -1 : index, node->shape});
  }
  const int first_output_index = input_count + static_cast<int>(captured_buffers_.size());
  for (const Result& result : std::span(results_).last(writes_.size())) {
    const bool is_output = result.buffer_index >= first_output_index;
    write_output_indices_.push_back(is_output ? result.buffer_index - first_output_index : -1);
    if (!is_output && result.prototype.layout.shape.product() > 0) stores_inputs_ = true;
  }
}

void Trace::plan_roots(const std::vector<NodePtr>& roots, bool static_shapes, double tuning_seconds,
                       BufferIndices& indices, int input_count) {
  const auto root_with_device = std::ranges::find_if(roots, &Node::context);
  context_ = &graph::get_context(root_with_device != roots.end() ? **root_with_device : *roots[0]);
  const auto deadline =
      autotune::Clock::now() + std::chrono::duration_cast<autotune::Clock::duration>(
                                   std::chrono::duration<double>(tuning_seconds));
  const graph::FusedGraph graph = fuse(graph::Graph(roots, context_->get_capabilities()));
  for (const NodePtr& node : graph.nodes) {
    if (node->context != nullptr && node->context != context_)
      throw_error("compile: the function uses more than one device: {} and {}", context_->get_id(),
                  node->context->get_id());
  }
  plan_ =
      make_bounded_plan(context_->get_state<graph::Planner>(), graph, {static_shapes, deadline});

  int buffer_count = input_count;
  for (const int id : plan_.inputs) {
    const int index = find_buffer_index(indices, *graph.nodes[id]);
    input_indices_.push_back(index >= 0 ? index : buffer_count++);
    if (index < 0) captured_buffers_.push_back(graph::get_buffer_on(*context_, *graph.nodes[id]));
  }
  for (const int id : plan_.scalars) scalars_.push_back(graph.nodes[id]->bits);
  for (const int id : plan_.outputs) indices[graph.nodes[id].get()] = buffer_count++;
}

void Trace::compile() const {
  if (context_ == nullptr) return;
  plan_.compile(*context_);
  if (!plan_.index_checks.op_names.empty()) compile_rollback();
}

void Trace::compile_rollback() const {
  if (context_ == nullptr || is_rollback_compiled_) return;
  std::vector<int> updated_outputs;
  std::ranges::copy_if(write_output_indices_, std::back_inserter(updated_outputs),
                       [](int index) { return index >= 0; });
  plan_.compile(*context_, updated_outputs);
  is_rollback_compiled_ = true;
}

bool Trace::can_roll_back(size_t write_index, const Array& previous) const {
  const graph::Operand& result = results_[results_.size() - writes_.size() + write_index].prototype;
  return ops::can_roll_back(previous, result.node->dtype, result.layout.shape, context_);
}

Array Trace::Result::make_array(std::span<const runtime::BufferPtr> buffers) const {
  if (buffer_index < 0) return ops::wrap_operand(prototype);
  const Node& node = *prototype.node;
  return ops::mark_absent_gradient(
      ops::wrap_operand(
          {graph::make_materialized(node.dtype, storage_shape, *node.context, buffers[buffer_index])
               .node,
           prototype.layout}),
      node.is_absent_gradient);
}

bool Trace::VariableRead::is_compatible(const Array& value) const {
  return value.dtype() == placeholder.dtype() && value.shape() == placeholder.shape() &&
         value.device() == placeholder.device() &&
         ops::has_absent_mark(value) == ops::has_absent_mark(placeholder);
}

bool Trace::is_current() const {
  return std::ranges::all_of(captured_arrays_, &ops::CapturedArray::is_current) &&
         std::ranges::all_of(reads_,
                             [](const VariableRead& read) {
                               return read.is_compatible(read.variable.cell()->load());
                             }) &&
         std::ranges::all_of(flags_, [](const ops::VariableCapture::FlagGuard& flag) {
           return !flag.read || flag.read == flag.cell->value;
         });
}

bool Trace::load_variables(Arrays& values) const {
  bool are_bindable = true;
  for (const VariableRead& read : reads_) {
    const Array& value = values.emplace_back(read.variable.cell()->load());
    if (!read.is_compatible(value))
      throw_error(
          "compile: another thread changed the dtype, shape or device of a variable in this call");
    are_bindable =
        are_bindable && is_bindable(value) &&
        !(stores_inputs_ && value.size() > 0 && get_operand(value).node->has_unchecked_indices());
  }
  for (const Variable& variable : writes_) {
    const Array& previous = values.emplace_back(variable.cell()->load());
    are_bindable = are_bindable && is_bindable(previous);
  }
  return are_bindable;
}

// Writes the materialized `values` back to their variables, so that a view or a constant is copied
// only once.
void Trace::materialize_variables(const Arrays& values) const {
  Arrays sources = values;
  // A variable that `warmup` created from its arguments has no value until this call assigns one.
  for (Array& previous : std::span(sources).subspan(reads_.size())) {
    const NodePtr node = get_operand(previous).node;
    if (node->is_from_trace && graph::depends_on_placeholder(node)) previous = zeros_like(previous);
  }
  const Arrays materialized = materialize(std::move(sources));
  if (stores_inputs_)
    std::ranges::for_each(std::span(materialized).first(reads_.size()), ops::check_indices);
  for (size_t i = 0; i < values.size(); ++i) {
    const Variable& variable = i < reads_.size() ? reads_[i].variable : writes_[i - reads_.size()];
    variable.cell()->compare_exchange(values[i], materialized[i]);
  }
}

Outputs Trace::replay(const Arrays& arguments) const {
  for (const auto& [index, variables] : differentiated_variables_) {
    if (index < arguments.size() && variables.intersects(arguments[index].state().source_variables))
      ops::throw_unrecorded_error(arguments[index]);
  }
  compile();
  std::vector<runtime::BufferPtr> buffers;
  buffers.reserve(arguments.size() + reads_.size() + captured_buffers_.size() +
                  plan_.outputs.size());
  for (const Array& x : materialize(arguments)) {
    const Node& node = *get_operand(x).node;
    buffers.push_back(node.buffer);
    if (stores_inputs_) ops::check_indices(x);
    if (node.has_unchecked_indices()) compile_rollback();
  }

  Arrays values;  // declared before the locks, so that the previous values are released after them
  values.reserve(reads_.size() + 2 * writes_.size());
  std::unique_lock<std::recursive_mutex> context_lock;
  std::unique_lock<std::mutex> variable_lock;
  while (true) {
    if (context_ != nullptr) context_lock = context_->acquire_lock();
    if (!reads_.empty() || !writes_.empty()) variable_lock = ops::lock_variables();
    if (load_variables(values)) break;
    // Evaluation may compile kernels, so both locks are released first.
    variable_lock = {};
    context_lock = {};
    materialize_variables(values);
    values.clear();
  }
  for (size_t i = 0; i < reads_.size(); ++i) buffers.push_back(get_operand(values[i]).node->buffer);
  std::vector<graph::StateUpdate> updates;
  updates.reserve(writes_.size());
  for (size_t i = 0; i < writes_.size(); ++i) {
    if (write_output_indices_[i] < 0) continue;
    const Array& previous = values[reads_.size() + i];
    updates.push_back({write_output_indices_[i],
                       can_roll_back(i, previous) ? get_operand(previous).node->buffer : nullptr});
  }
  buffers.insert(buffers.end(), captured_buffers_.begin(), captured_buffers_.end());
  if (context_ != nullptr) {
    std::vector<runtime::BufferPtr> inputs;
    inputs.reserve(input_indices_.size() + plan_.byte_counts.size());
    for (const int index : input_indices_) inputs.push_back(buffers[index]);
    std::ranges::move(plan_.run(*context_, std::move(inputs), scalars_, updates),
                      std::back_inserter(buffers));
  }

  Outputs outputs{{}, structure_};
  const size_t returned_count = results_.size() - writes_.size();
  for (size_t i = 0; i < returned_count; ++i) {
    outputs.arrays.push_back(ops::with_source_variables(results_[i].make_array(buffers),
                                                        output_sources_[i].resolve(arguments)));
  }
  for (size_t i = 0; i < writes_.size(); ++i)
    values.push_back(writes_[i].cell()->exchange(results_[returned_count + i].make_array(buffers)));
  for (const ops::VariableCapture::FlagGuard& flag : flags_) {
    if (flag.assigned) flag.cell->value = *flag.assigned;
  }
  return outputs;
}

}  // namespace treadle::trace
