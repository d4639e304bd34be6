// Type promotion, broadcasting and gradient recording for elementwise operations. An operation is
// one call of `apply_elementwise` with a name, a dtype constraint, a forward function in the kernel
// language, and a gradient function.
#pragma once

#include "autograd/tape.h"
#include "kernels/core/expression.h"
#include "treadle/creation.h"
#include "treadle/elementwise.h"
#include "treadle/lang/math.h"

namespace treadle::ops {

using lang::Bool;
using lang::F32;
using lang::F64;
using lang::I32;
using lang::U32;
using lang::U64;

// The dtypes that an elementwise operation accepts.
enum class DTypeConstraint : std::uint8_t {
  Any,
  Numeric,
  Floating,  // other arrays are converted to float32
  Integral,
  Bitwise,  // integers and bool
  Logical,  // other arrays are compared with zero
};

// Returns the promoted dtype of `arrays`. A weakly typed scalar contributes only its kind.
DType promote_dtypes(std::string_view op, std::span<const Array> arrays);
// Like `astype`, but throws if `x` is a weakly typed scalar that does not fit `dtype`.
Array convert_checked(const Array& x, DType dtype);

// For network functions: converts a float64 `input` to the dtype of a floating-point `weight`.
Array cast_to_weight_dtype(const Array& input, const std::optional<Array>& weight);
// Converts `x` to float32, unless it is float64.
inline Array to_float_compute_dtype(const Array& x) {
  return astype(x, get_float_compute_dtype(x.dtype()));
}

// Broadcasts `arguments`, which must already have the dtypes that `elementwise_op` expects, and
// applies it. Records no gradient.
Array map_elementwise(const kernels::ElementwiseOp& elementwise_op, DType result_dtype,
                      std::span<const Array> arguments);

// Receives the gradient of the result, the result and the arguments, all as float32 or float64.
using ElementwiseGradient = Arrays (*)(const Array&, const Array&, std::span<const Array>);
Array apply_elementwise_op(const kernels::ElementwiseOp& elementwise_op, DTypeConstraint constraint,
                           bool is_predicate, ElementwiseGradient gradient,
                           std::span<const Array> arguments);

inline constexpr struct NoGradient {
} no_gradient;

// Returns `gradient`, with 0 in place of NaN where `cotangent` is 0. An element that the output
// does not depend on, such as one in the unselected branch of `where`, then gets a zero gradient
// even if its derivative is infinite or NaN. Other elements pass through, so that higher-order
// gradients stay correct where `cotangent` happens to be 0.
Array mask_unused_gradient(const Array& cotangent, const Array& gradient);

// Marks a gradient function that only selects or negates, and so needs no `mask_unused_gradient`.
template <class Gradient>
struct FiniteGradient : Gradient {
  static constexpr bool is_finite = true;
};
template <class Gradient>
FiniteGradient(Gradient) -> FiniteGradient<Gradient>;

template <class T>
inline constexpr bool is_float = lang::is_float_value<T>;

namespace detail {

template <DTypeConstraint constraint, class T>
inline constexpr bool satisfies_constraint =
    constraint == DTypeConstraint::Any ||
    (is_float<T> ? constraint == DTypeConstraint::Numeric || constraint == DTypeConstraint::Floating
     : std::same_as<T, Bool>
         ? constraint == DTypeConstraint::Bitwise || constraint == DTypeConstraint::Logical
         : constraint == DTypeConstraint::Numeric || constraint == DTypeConstraint::Integral ||
               constraint == DTypeConstraint::Bitwise);

template <class T, size_t>
using Repeated = T;

template <DTypeConstraint constraint, class Forward, class Gradient, size_t... I>
Array apply_elementwise(std::string_view name, std::span<const Array> arguments,
                        std::index_sequence<I...> /*arity*/) {
  using ProbeType =
      std::conditional_t<satisfies_constraint<constraint, F32>, F32,
                         std::conditional_t<satisfies_constraint<constraint, I32>, I32, Bool>>;
  constexpr bool is_predicate =
      std::same_as<std::invoke_result_t<Forward, Repeated<ProbeType, I>...>, Bool>;
  const auto emit = [](std::span<const lang::Value> values, DType) {
    return visit(values[0], [&]<class T>(T first) -> lang::Value {
      if constexpr (!satisfies_constraint<constraint, T>) {
        return first;  // unreachable: `apply_elementwise_op` rejects or converts this dtype
      } else {
        return Forward{}(T(values[I])...);
      }
    });
  };
  static const DType probe_dtype = kernels::get_storage_dtype(ProbeType::kind);
  static const kernels::ElementwiseOp elementwise_op(
      name, emit, std::array{Repeated<DType, I>(probe_dtype)...}, probe_dtype);

  ElementwiseGradient gradient = nullptr;
  if constexpr (!std::same_as<Gradient, NoGradient>) {
    gradient = [](const Array& g, const Array& result, std::span<const Array> inputs) {
      Arrays gradients{Gradient{}(g, result, inputs[I]...)};
      if constexpr (!requires { Gradient::is_finite; }) {
        for (Array& input_gradient : gradients)
          input_gradient = mask_unused_gradient(g, input_gradient);
      }
      return gradients;
    };
  }
  return apply_elementwise_op(elementwise_op, constraint, is_predicate, gradient, arguments);
}

}  // namespace detail

// `Forward` is instantiated for each value type that `constraint` accepts. `Gradient` receives the
// gradient of the result, the result and the arguments, and returns the gradient of the first
// argument or of each. Both must be captureless lambdas.
template <DTypeConstraint constraint, class Forward, class Gradient, class... Arguments>
Array apply_elementwise(std::string_view name, Forward /*forward*/, Gradient /*gradient*/,
                        const Arguments&... arguments) {
  return detail::apply_elementwise<constraint, Forward, Gradient>(
      name, std::array<Array, sizeof...(Arguments)>{arguments...},
      std::index_sequence_for<Arguments...>{});
}

}  // namespace treadle::ops
