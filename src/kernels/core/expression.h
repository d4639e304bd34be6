// Expression DAGs for prologue and epilogue fusion. A kernel never accesses a buffer directly: it
// loads from an InputExpr and stores to an OutputExpr, which hold the fused elementwise operations.
#pragma once

#include <optional>
#include <vector>

#include "base/hash.h"
#include "kernels/core/element.h"

namespace treadle::kernels {

// One scalar operation. It is compared and hashed by address, so it must have static lifetime.
class ElementwiseOp {
 public:
  using EmitFunction = Value (*)(std::span<const Value> arguments, DType result);

  // Calls `emit` once, with the dtypes in `arguments`, to count its instructions.
  ElementwiseOp(std::string_view name, EmitFunction emit, std::span<const DType> arguments,
                DType result);

  std::string_view get_name() const { return name_; }
  int get_cost() const { return cost_; }  // in instructions
  Value operator()(std::span<const Value> arguments, DType result) const;

 private:
  std::string_view name_;
  EmitFunction emit_;
  int cost_ = 0;
};

struct Leaf {
  enum class Kind : std::uint8_t {
    Buffer,  // the element of buffer `slot` at the offset given by `layout`
    Scalar,  // the launch parameter `slot`
    Iota,    // the offset given by `layout` itself, as an integer
    Result,  // the value that the kernel passes to its OutputExpr
  };
  Kind kind;
  DType dtype;
  int slot = -1;
  Layout layout{};

  bool has_layout() const { return kind == Kind::Buffer || kind == Kind::Iota; }
  friend bool operator==(const Leaf&, const Leaf&) = default;
};

// `op` applied to the earlier nodes in `arguments`. If `op` is null, the leaf `arguments[0]`.
struct ExprNode {
  const ElementwiseOp* op;
  DType dtype;
  int arity = 0;
  std::array<int, 4> arguments{};

  friend bool operator==(const ExprNode&, const ExprNode&) = default;
};

using BufferVisitor = std::function<void(int slot, DType dtype, const Layout& layout)>;

// A DAG over one shape, in topological order. `add` deduplicates, and returns the node's index.
struct Expression {
  Shape shape;
  std::vector<Leaf> leaves{};
  std::vector<ExprNode> nodes{};

  int add(const Leaf& leaf);
  int add(const ExprNode& node);
  // Adds all nodes of `other`, and returns the new index of its last node. `find_substitute` may
  // return the index of an existing node that replaces a leaf of `other`.
  int add(const Expression& other,
          const std::function<std::optional<int>(const Leaf&)>& find_substitute = {});

  int get_cost() const;
  int get_buffer_count() const;
  // The buffer leaf with the most distinct elements, or null if there is no buffer leaf.
  const Leaf* find_largest_buffer() const;
};

// A kernel input with its fused prologue. Its value is that of its last node.
struct InputExpr : Expression {
  static InputExpr make(const Leaf& leaf, const Shape& shape);
  // All of the buffer `slot`, in row-major order.
  static InputExpr make(int slot, DType dtype, const Shape& shape);

  DType get_dtype() const { return nodes.back().dtype; }
  lang::Type get_value_type() const { return get_compute_type(get_dtype()); }
  // The expression indexed through `view`, or nullopt if some leaf's strides cannot express that.
  std::optional<InputExpr> apply_view(const Layout& view) const;
  InputExpr permute_axes(const Dims& axes) const;
  // The axis with the smallest stride in the largest buffer.
  int get_fastest_axis() const;
  void for_each_buffer(const BufferVisitor& visit) const;
};

struct Store {
  int node_index;
  int slot;
  Layout layout;
  bool fills_buffer = true;  // if so, a vector store may overwrite the padding at the buffer's end
};

// A kernel output with its fused epilogue.
struct OutputExpr : Expression {
  std::vector<Store> stores{};
  DType result_dtype = float32;  // of the `Leaf::Kind::Result` leaf, if any

  // Stores the kernel's result to the buffer `slot`, with no epilogue.
  static OutputExpr make(int slot, DType dtype, const Shape& shape);
  // Stores `input` into `region` of the buffer `slot`.
  static OutputExpr make(const InputExpr& input, int slot, const Layout& region);

  // Visits the loaded buffers, then the stored ones.
  void for_each_buffer(const BufferVisitor& visit) const;
};

void hash_expression(Hasher& hasher, const Expression& expression);
void hash_expression(Hasher& hasher, const OutputExpr& output);

}  // namespace treadle::kernels
