// The state behind an `Array` handle, and conversions between arrays and graph operands.
#pragma once

#include "autograd/variable_set.h"
#include "base/check.h"
#include "base/dtype.h"
#include "graph/node.h"
#include "ops/core/array_capture.h"
#include "treadle/array.h"

namespace treadle {

namespace ops {
struct GradNode;
}

struct Array::State {
  graph::Operand operand;
  std::optional<Scalar> weak_scalar{};         // set for a weakly typed scalar
  std::shared_ptr<ops::GradNode> grad_node{};  // set if the array was recorded on a tape
  ops::VariableSet source_variables{};  // those that it depends on by differentiable operations
  mutable ops::CaptureRecord capture_record{};
};

namespace ops {

// Under `compile`, also records that the function reads `x`.
const graph::Operand& get_operand(const Array& x);
Array wrap_operand(graph::Operand operand);

inline const Layout& get_layout(const Array& x) { return x.state().operand.layout; }
inline runtime::Context* get_context(const Array& x) { return x.state().operand.node->context; }

// The inline form of `is_absent_gradient`.
inline bool has_absent_mark(const Array& x) {
  const graph::NodePtr& node = x.state().operand.node;
  return node != nullptr && node->is_absent_gradient;
}
// The node of `result` must be new, and not yet shared.
inline Array mark_absent_gradient(Array result, bool is_absent) {
  if (is_absent) result.state().operand.node->is_absent_gradient = true;
  return result;
}

inline runtime::Context& resolve_context(const std::optional<Device>& device) {
  return device ? device->context() : runtime::get_default_context();
}

// Whether the integer `dtype` represents `value`, after truncation if that is a float.
bool is_in_range(Scalar value, DType dtype);
// The exact comparison of two integers.
bool is_less(Scalar a, Scalar b);
std::string format_scalar(Scalar value);
[[noreturn]] void throw_range_error(Scalar value, DType dtype);

// Throws if `dtype` is an integer dtype that cannot represent `value`.
Array make_constant(Scalar value, DType dtype, const Shape& shape = {},
                    runtime::Context* context = nullptr);

// Adds a primitive to the graph, without recording a gradient. If an input is empty the results
// are zeros, like an empty sum.
Arrays call_primitive(std::string_view op, kernels::PrimitivePtr primitive, const Arrays& inputs,
                      const std::vector<graph::ResultType>& result_types);

// The dtype that kernels accumulate in: `dtype`, widened to at least 32 bits.
inline DType get_accumulator_dtype(DType dtype) {
  if (get_bit_width(dtype) >= 32) return dtype;
  if (is_floating(dtype)) return float32;
  return get_dtype_kind(dtype) == DTypeKind::Unsigned ? uint32 : int32;
}
// The dtype of floating-point intermediate results for an input of `dtype`.
inline DType get_float_compute_dtype(DType dtype) { return dtype == float64 ? float64 : float32; }
// The default result dtype of `sum`, `prod` and `cumulative_sum`.
inline DType get_default_sum_dtype(DType dtype) {
  if (is_floating(dtype)) return dtype;
  return get_dtype_kind(dtype) == DTypeKind::Unsigned ? uint64 : int64;
}
// The result dtype of an operation that always returns floating-point values.
inline DType get_floating_dtype(DType dtype) { return is_floating(dtype) ? dtype : float32; }

void require_floating(std::string_view op, const Array& x);
// For operations where broadcasting, such as (n, 1) with (n,), would hide a caller's error.
void require_same_shape(std::string_view op, const Array& a, const Array& b);

}  // namespace ops
}  // namespace treadle
