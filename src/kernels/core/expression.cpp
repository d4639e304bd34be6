#include "kernels/core/expression.h"

#include <algorithm>
#include <cstdlib>

#include "treadle/lang/control.h"

namespace treadle::kernels {
namespace {

template <class Item>
int find_or_append(std::vector<Item>& items, const Item& item) {
  const auto index = static_cast<int>(std::ranges::find(items, item) - items.begin());
  if (index == std::ssize(items)) items.push_back(item);
  return index;
}

int count_instructions(const lang::Kernel& kernel, const lang::Code& code) {
  int count = 0;
  for (const lang::Instruction& instruction : code) {
    if (instruction.op == lang::Op::Call) {
      count += count_instructions(kernel, kernel.functions[instruction.immediate].code);
    } else if (is_pure(instruction.op) && !is_scopeless(instruction.op) &&
               instruction.op != lang::Op::Bitcast) {
      ++count;
    }
  }
  return count;
}

void for_each_loaded_buffer(const Expression& expression, const BufferVisitor& visit) {
  for (const Leaf& leaf : expression.leaves) {
    if (leaf.kind == Leaf::Kind::Buffer) visit(leaf.slot, leaf.dtype, leaf.layout);
  }
}

}  // namespace

ElementwiseOp::ElementwiseOp(std::string_view name, EmitFunction emit,
                             std::span<const DType> arguments, DType result)
    : name_(name), emit_(emit) {
  const lang::Kernel cost_kernel = lang::Builder::build_kernel("trial", 1, {}, [&] {
    Values values;
    for (const DType dtype : arguments)
      values.push_back(
          lang::add_scalar_argument(get_compute_type(dtype), static_cast<int>(values.size())));
    const lang::Var<Value> live_result(emit(values, result));
  });
  cost_ = count_instructions(cost_kernel, cost_kernel.code);
}

Value ElementwiseOp::operator()(std::span<const Value> arguments, DType result) const {
  // Round each result to its dtype and put it behind an optimization barrier, or the driver's
  // compiler could rewrite across operations. Fused and unfused results are then bit-identical.
  return make_opaque_if_float(round_to_dtype(emit_(arguments, result), result));
}

int Expression::add(const Leaf& leaf) {
  return add(ExprNode{nullptr, leaf.dtype, 0, {find_or_append(leaves, leaf)}});
}

int Expression::add(const ExprNode& node) { return find_or_append(nodes, node); }

int Expression::add(const Expression& other,
                    const std::function<std::optional<int>(const Leaf&)>& find_substitute) {
  std::vector<int> node_indices;
  for (ExprNode node : other.nodes) {
    if (node.op == nullptr) {
      const Leaf& leaf = other.leaves[node.arguments[0]];
      const std::optional<int> index = find_substitute ? find_substitute(leaf) : std::nullopt;
      node_indices.push_back(index ? *index : add(leaf));
    } else {
      for (int i = 0; i < node.arity; ++i)
        node.arguments.at(i) = node_indices[node.arguments.at(i)];
      node_indices.push_back(add(node));
    }
  }
  return node_indices.back();
}

int Expression::get_cost() const {
  int total = 0;
  for (const ExprNode& node : nodes) total += node.op != nullptr ? node.op->get_cost() : 0;
  return total;
}

int Expression::get_buffer_count() const {
  return static_cast<int>(std::ranges::count(leaves, Leaf::Kind::Buffer, &Leaf::kind));
}

const Leaf* Expression::find_largest_buffer() const {
  const Leaf* largest = nullptr;
  for (const Leaf& leaf : leaves) {
    if (leaf.kind != Leaf::Kind::Buffer) continue;
    if (largest == nullptr ||
        leaf.layout.get_unique_element_count() > largest->layout.get_unique_element_count())
      largest = &leaf;
  }
  return largest;
}

InputExpr InputExpr::make(const Leaf& leaf, const Shape& shape) {
  InputExpr input{{shape}};
  input.add(leaf);
  return input;
}

InputExpr InputExpr::make(int slot, DType dtype, const Shape& shape) {
  return make({Leaf::Kind::Buffer, dtype, slot, Layout::make_contiguous(shape)}, shape);
}

std::optional<InputExpr> InputExpr::apply_view(const Layout& view) const {
  InputExpr result = *this;
  result.shape = view.shape;
  for (Leaf& leaf : result.leaves) {
    if (!leaf.has_layout()) continue;
    const std::optional<Layout> composed = compose_layouts(view, leaf.layout);
    if (!composed) return std::nullopt;
    leaf.layout = *composed;
  }
  return result;
}

InputExpr InputExpr::permute_axes(const Dims& axes) const {
  InputExpr result = *this;
  result.shape = select_dims(shape, axes);
  for (Leaf& leaf : result.leaves) {
    if (leaf.has_layout()) leaf.layout = leaf.layout.select_axes(axes);
  }
  return result;
}

int InputExpr::get_fastest_axis() const {
  const Leaf* largest = find_largest_buffer();
  return (largest != nullptr ? largest->layout : Layout::make_contiguous(shape))
      .get_innermost_axis();
}

void InputExpr::for_each_buffer(const BufferVisitor& visit) const {
  for_each_loaded_buffer(*this, visit);
}

OutputExpr OutputExpr::make(int slot, DType dtype, const Shape& shape) {
  OutputExpr output{{shape}, {}, dtype};
  output.stores.push_back(
      {output.add(Leaf{Leaf::Kind::Result, dtype}), slot, Layout::make_contiguous(shape)});
  return output;
}

OutputExpr OutputExpr::make(const InputExpr& input, int slot, const Layout& region) {
  return {input, {{static_cast<int>(input.nodes.size()) - 1, slot, region, false}}};
}

void OutputExpr::for_each_buffer(const BufferVisitor& visit) const {
  for_each_loaded_buffer(*this, visit);
  for (const Store& store : stores) visit(store.slot, nodes[store.node_index].dtype, store.layout);
}

void hash_expression(Hasher& hasher, const Expression& expression) {
  hasher.add(expression.shape, expression.leaves.size(), expression.nodes.size());
  for (const Leaf& leaf : expression.leaves)
    hasher.add(leaf.kind, leaf.dtype, leaf.slot, leaf.layout);
  for (const ExprNode& node : expression.nodes) hasher.add(node.op, node.dtype, node.arguments);
}

void hash_expression(Hasher& hasher, const OutputExpr& output) {
  hash_expression(hasher, static_cast<const Expression&>(output));
  hasher.add(output.stores.size());
  for (const Store& store : output.stores)
    hasher.add(store.node_index, store.slot, store.layout, store.fills_buffer);
}

}  // namespace treadle::kernels
