#include "ops/elementwise/elementwise.h"

#include "kernels/core/cast_op.h"

namespace treadle {
namespace ops {
namespace {

DType resolve_compute_dtype(std::string_view op, DTypeConstraint constraint,
                            std::span<const Array> arguments) {
  if (constraint == DTypeConstraint::Logical) return bool_;
  const auto is_float = [](const Array& x) { return is_floating(x.dtype()); };
  if (constraint == DTypeConstraint::Floating && std::ranges::none_of(arguments, is_float))
    return float32;
  const DType dtype = promote_dtypes(op, arguments);
  const bool rejects_bool =
      constraint == DTypeConstraint::Numeric || constraint == DTypeConstraint::Integral;
  const bool rejects_floats =
      constraint == DTypeConstraint::Integral || constraint == DTypeConstraint::Bitwise;
  if ((dtype == bool_ && rejects_bool) || (is_floating(dtype) && rejects_floats))
    throw_error<TypeError>("{}: unsupported dtype {}", op, dtype);
  return dtype;
}

}  // namespace

DType promote_dtypes(std::string_view op, std::span<const Array> arrays) {
  std::optional<DType> array_dtype;
  DType scalar_dtype = bool_;
  for (const Array& x : arrays) {
    if (x.state().weak_scalar) {
      if (get_kind_order(x.dtype()) > get_kind_order(scalar_dtype) ||
          (x.dtype() == uint64 && scalar_dtype == int64))
        scalar_dtype = x.dtype();
    } else {
      array_dtype = array_dtype ? promote_dtype_pair(op, *array_dtype, x.dtype()) : x.dtype();
    }
  }
  return array_dtype && get_kind_order(*array_dtype) >= get_kind_order(scalar_dtype) ? *array_dtype
                                                                                     : scalar_dtype;
}

Array convert_checked(const Array& x, DType dtype) {
  const std::optional<Scalar>& scalar = x.state().weak_scalar;
  return scalar ? make_constant(*scalar, dtype) : astype(x, dtype);
}

Array cast_to_weight_dtype(const Array& input, const std::optional<Array>& weight) {
  return input.dtype() == float64 && weight && is_floating(weight->dtype()) &&
                 !weight->state().weak_scalar
             ? astype(input, weight->dtype())
             : input;
}

Array map_elementwise(const kernels::ElementwiseOp& elementwise_op, DType result_dtype,
                      std::span<const Array> arguments) {
  Shape shape = arguments.front().shape();
  for (const Array& x : arguments.subspan(1))
    shape = broadcast_shapes(elementwise_op.get_name(), shape, x.shape());
  check_shape(elementwise_op.get_name(), shape);
  graph::Operands operands;
  operands.reserve(arguments.size());
  for (const Array& x : arguments)
    operands.push_back({get_operand(x).node, get_layout(x).broadcast_to(shape)});
  return wrap_operand(graph::make_map(elementwise_op, result_dtype, std::move(operands)));
}

Array apply_elementwise_op(const kernels::ElementwiseOp& elementwise_op, DTypeConstraint constraint,
                           bool is_predicate, ElementwiseGradient gradient,
                           std::span<const Array> arguments) {
  const DType dtype = resolve_compute_dtype(elementwise_op.get_name(), constraint, arguments);
  Arrays inputs;
  inputs.reserve(arguments.size());
  for (const Array& x : arguments) {
    // Half-precision arithmetic runs in float32, so a scalar keeps float32's range and precision.
    const bool keeps_precision =
        is_floating(dtype) && !is_predicate && (x.state().weak_scalar || !is_floating(x.dtype()));
    const DType input_dtype = keeps_precision ? get_float_compute_dtype(dtype) : dtype;
    inputs.push_back(x.dtype() == input_dtype ? x : convert_checked(x, input_dtype));
  }
  Array result = map_elementwise(elementwise_op, is_predicate ? bool_ : dtype, inputs);
  if (gradient == nullptr) return result;
  if (!is_any_tracked(inputs))
    return with_source_variables(result, collect_source_variables(inputs));
  return record_gradient(result, inputs, [gradient, inputs](const Array& g, const Array& output) {
    const DType compute_dtype = get_float_compute_dtype(output.dtype());
    Arrays converted_inputs;
    for (const Array& x : inputs) converted_inputs.push_back(convert_checked(x, compute_dtype));
    return gradient(astype(g, compute_dtype), astype(output, compute_dtype), converted_inputs);
  });
}

Array mask_unused_gradient(const Array& cotangent, const Array& gradient) {
  return apply_elementwise<DTypeConstraint::Floating>(
      "mask_gradient",
      [](auto value, auto g) {
        return select_bits(magnitude_bits(g) == 0 && isnan(value), 0, value);
      },
      FiniteGradient{[](const Array& g, const Array& y, const Array& value, const Array&) {
        return where(isnan(value) & (y == 0), 0, g);
      }},
      gradient, cotangent);
}

}  // namespace ops

using namespace ops;

Array astype(const Array& x, DType dtype) {
  if (x.state().weak_scalar) return make_constant(*x.state().weak_scalar, dtype);
  if (x.dtype() == dtype) return x;
  const Array result = map_elementwise(kernels::get_cast_op(), dtype, {&x, 1});
  return record_gradient(mark_absent_gradient(result, has_absent_mark(x)), {x},
                         [](const Array& g, const Array&) { return Arrays{g}; });
}

Array where(const Array& condition, const Array& x1, const Array& x2) {
  const auto emit = [](std::span<const lang::Value> values, DType) -> lang::Value {
    return kernels::select_exact(Bool(values[0]), values[1], values[2]);
  };
  static const kernels::ElementwiseOp elementwise_op("where", emit,
                                                     std::array{bool_, float32, float32}, float32);
  const DType dtype = promote_dtypes("where", std::array{x1, x2});
  const std::array inputs{convert_checked(x1, dtype), convert_checked(x2, dtype)};
  const Array predicate = convert_checked(condition, bool_);
  return record_gradient(
      map_elementwise(elementwise_op, dtype, std::array{predicate, inputs[0], inputs[1]}), inputs,
      [predicate](const Array& g, const Array&) {
        return Arrays{where(predicate, g, 0), where(predicate, 0, g)};
      });
}

}  // namespace treadle
