#include "graph/node.h"

#include <algorithm>

#include "base/check.h"
#include "base/dtype.h"
#include "compiler/evaluate.h"
#include "compiler/retained_memory.h"
#include "kernels/core/expression.h"
#include "runtime/context.h"

namespace treadle::graph {
namespace {

runtime::Context* get_common_context(std::string_view op_name, const Operands& inputs) {
  runtime::Context* context = nullptr;
  for (const Operand& input : inputs) {
    runtime::Context* other = input.node->context;
    if (context != nullptr && other != nullptr && other != context) {
      throw_error("{}: arrays are on different devices: {} and {}", op_name, context->get_id(),
                  other->get_id());
    }
    if (other != nullptr) context = other;
  }
  return context;
}

// Returns the bytes of the largest input node.
int64_t set_inputs(Node& node, Operands inputs) {
  int64_t max_input_bytes = 0;
  int depth = 0;
  for (const Operand& input : inputs) {
    depth = std::max(depth, input.node->depth.load(std::memory_order_relaxed));
    max_input_bytes = std::max(max_input_bytes, input.node->get_byte_count());
    if (input.node->has_unchecked_indices()) node.depends_on_index_check = true;
  }
  node.depth.store(depth + 1, std::memory_order_relaxed);
  node.inputs = std::move(inputs);
  return max_input_bytes;
}

}  // namespace

bool Operand::is_full_view() const {
  return layout.is_contiguous() && layout.shape.product() == node->shape.product();
}

Node::Node(Kind node_kind, DType node_dtype, const Shape& node_shape,
           runtime::Context* node_context)
    : dtype(node_dtype),
      shape(node_shape),
      context(node_context),
      is_from_trace(TracingScope::is_active()),
      kind(node_kind) {
  if (dtype == float64 && context != nullptr && !context->get_capabilities().has_float64)
    throw_float64_error(context->get_id());
}

// Recursive destruction of a long chain would overflow the stack. The outermost destructor on a
// thread releases inputs in a loop, and nested destructors append theirs to its list.
Node::~Node() {
  thread_local Operands* pending_inputs = nullptr;
  if (pending_inputs != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*pending_inputs));
    return;
  }
  pending_inputs = &inputs;
  while (!inputs.empty()) {
    const NodePtr last = std::move(inputs.back().node);
    inputs.pop_back();
  }
  pending_inputs = nullptr;
}

bool Node::has_unchecked_indices() const {
  return kind == Kind::Materialized ? buffer->has_unchecked_indices() : depends_on_index_check;
}

Operand make_full_view(NodePtr node) {
  const Layout layout = Layout::make_contiguous(node->shape);
  return {std::move(node), layout};
}

Operand make_materialized(DType dtype, const Shape& shape, runtime::Context& context,
                          runtime::BufferPtr buffer) {
  auto node = std::make_shared<Node>(Node::Kind::Materialized, dtype, shape, &context);
  node->buffer = std::move(buffer);
  return make_full_view(std::move(node));
}

Operand make_placeholder(DType dtype, const Shape& shape, runtime::Context& context) {
  if (shape.product() == 0) return make_constant(dtype, 0, shape, &context);
  return make_full_view(std::make_shared<Node>(Node::Kind::Placeholder, dtype, shape, &context));
}

Operand make_constant(DType dtype, uint64_t bits, const Shape& shape, runtime::Context* context) {
  auto node = std::make_shared<Node>(Node::Kind::Constant, dtype, Shape{}, context);
  node->bits = bits;
  return {std::move(node), {shape, Dims::filled(shape.size(), 0)}};
}

Operand make_iota(DType dtype, int64_t count, runtime::Context* context) {
  if (count == 0) return make_constant(dtype, 0, {0}, context);
  return make_full_view(std::make_shared<Node>(Node::Kind::Iota, dtype, Shape{count}, context));
}

Operand make_map(const kernels::ElementwiseOp& elementwise_op, DType dtype, Operands inputs,
                 Evaluation evaluation) {
  const Shape shape = inputs.front().layout.shape;
  runtime::Context* context = get_common_context(elementwise_op.get_name(), inputs);
  if (shape.product() == 0) return make_constant(dtype, 0, shape, context);
  auto node = std::make_shared<Node>(Node::Kind::Map, dtype, shape, context);
  node->op = &elementwise_op;
  const int64_t input_bytes = set_inputs(*node, std::move(inputs));
  if (evaluation == Evaluation::Automatic) {
    evaluate_if_over_limit(node);
    limit_retained_memory(node, input_bytes);
  }
  return make_full_view(std::move(node));
}

Operands make_call(std::string_view op_name, kernels::PrimitivePtr primitive, Operands inputs,
                   const std::vector<ResultType>& results) {
  runtime::Context* context = get_common_context(op_name, inputs);
  auto node = std::make_shared<Node>(Node::Kind::Call, float32, Shape{}, context);
  if (primitive->traits.checks_indices) {
    node->index_check_name = op_name;
    node->depends_on_index_check = true;
  }
  node->primitive = std::move(primitive);
  const int64_t input_bytes = set_inputs(*node, std::move(inputs));

  Operands operands;
  for (const ResultType& type : results) {
    check_shape(op_name, type.shape);
    auto result = std::make_shared<Node>(Node::Kind::Result, type.dtype, type.shape, context);
    result->result_index = static_cast<int>(operands.size());
    set_inputs(*result, {{node, {}}});
    node->results.emplace_back(type, result);
    operands.push_back(type.shape.product() == 0 ? make_constant(type.dtype, 0, type.shape, context)
                                                 : make_full_view(std::move(result)));
  }
  evaluate_if_over_limit(operands.front().node);
  for (const Operand& result : operands) limit_retained_memory(result.node, input_bytes);
  return operands;
}

Operand make_copy(const Operand& operand, Evaluation evaluation) {
  static const kernels::ElementwiseOp identity(
      "copy", [](std::span<const lang::Value> values, DType) { return values[0]; },
      std::array{float32}, float32);
  Operand copy = make_map(identity, operand.node->dtype, {operand}, evaluation);
  copy.node->is_absent_gradient = operand.node->is_absent_gradient;
  return copy;
}

}  // namespace treadle::graph
