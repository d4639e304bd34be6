// The nodes of the lazy graph. A node's elements are in row-major order; each edge has a strided
// layout, so a view needs no node.
#pragma once

#include <atomic>

#include "base/integer.h"
#include "base/shape.h"
#include "graph/trace_state.h"
#include "kernels/core/primitive.h"
#include "runtime/fwd.h"

namespace treadle::kernels {
class ElementwiseOp;
}

namespace treadle::graph {

struct Node;
class UpdateLog;
using NodePtr = std::shared_ptr<Node>;

// A view of a node.
struct Operand {
  NodePtr node;
  Layout layout;

  // Whether `layout` addresses every element of `node` in row-major order.
  bool is_full_view() const;
};

using Operands = std::vector<Operand>;

struct ResultType {
  DType dtype;
  Shape shape;
};

struct Node {
  enum class Kind : std::uint8_t {
    Materialized,  // in `buffer`
    Placeholder,   // an input of a function that is being traced
    Constant,      // one element, `bits`, as its compute type holds it
    Iota,          // each element equals its flat index
    Map,           // `op` of `inputs`, which have its shape
    Call,          // `primitive` of `inputs`; it has no elements, but `results`
    Result,        // result `result_index` of the Call that is its only input
  };

  Node(Kind node_kind, DType node_dtype, const Shape& node_shape, runtime::Context* node_context);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  int64_t get_byte_count() const { return treadle::get_byte_count(dtype, shape.product()); }
  bool is_pending() const { return kind >= Kind::Map; }
  // Whether it is a Call that only copies its inputs to regions of its result.
  bool is_region_copy() const { return primitive && !primitive->traits.output_regions.empty(); }

  // Whether it may have been computed from an out-of-range index. It needs no lock.
  bool has_unchecked_indices() const;

  const DType dtype;
  const Shape shape;
  runtime::Context* const context;  // null for a scalar, which any device can use
  const bool is_from_trace;
  std::atomic<int> depth = 0;  // the longest path through pending nodes that ends here

  // Set before the node is shared. See `is_absent_gradient` in treadle/gradient.h.
  bool is_absent_gradient = false;

  // Becomes Materialized at most once, after `buffer` is set, so a thread that has seen that kind
  // may read `buffer` without a lock.
  std::atomic<Kind> kind;
  runtime::BufferPtr buffer;

  // Guarded by the graph lock, as is `inputs`, which materialization clears.
  bool was_computed = false;  // it was computed inside a fused op, but not materialized
  int id = -1;                // its index in the Graph that holds the lock, if any

  uint64_t bits = 0;
  int result_index = 0;
  bool depends_on_index_check = false;  // as known when it was created
  std::string_view index_check_name;    // of the operation, if `primitive` checks indices
  const kernels::ElementwiseOp* op = nullptr;
  kernels::PrimitivePtr primitive;
  std::weak_ptr<UpdateLog> update_log;  // of a Result of `make_slice_update`
  Operands inputs;
  std::vector<std::pair<ResultType, std::weak_ptr<Node>>> results;
};

// The device that computes `node`: for a scalar, the default device.
inline runtime::Context& get_context(const Node& node) {
  return node.context != nullptr ? *node.context : runtime::get_default_context();
}

Operand make_full_view(NodePtr node);
Operand make_materialized(DType dtype, const Shape& shape, runtime::Context& context,
                          runtime::BufferPtr buffer);
Operand make_placeholder(DType dtype, const Shape& shape, runtime::Context& context);
Operand make_constant(DType dtype, uint64_t bits, const Shape& shape, runtime::Context* context);
Operand make_iota(DType dtype, int64_t count, runtime::Context* context);

enum class Evaluation : std::uint8_t {
  Automatic,  // the node is evaluated early if its pending graph exceeds a limit
  Manual,     // it stays pending until the caller evaluates it
};

// An empty result becomes a Constant, so a primitive gets an empty output only if another one is
// not empty. `op_name` is for error messages; it needs static lifetime if `primitive` checks
// indices.
Operand make_map(const kernels::ElementwiseOp& elementwise_op, DType dtype, Operands inputs,
                 Evaluation evaluation = Evaluation::Automatic);
Operands make_call(std::string_view op_name, kernels::PrimitivePtr primitive, Operands inputs,
                   const std::vector<ResultType>& results);

// Returns a new contiguous node with the elements of `operand`.
Operand make_copy(const Operand& operand, Evaluation evaluation = Evaluation::Automatic);

}  // namespace treadle::graph
