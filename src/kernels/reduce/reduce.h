// Reductions over any axes. An output has the input's shape with size 1 on the reduced axes.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

enum class Reduction : std::uint8_t {
  Sum,  // of each input, in one pass
  Product,
  Max,
  Min,
  ArgMax,  // takes a second input: the index of each element
  ArgMin,
  SumExp,   // two results: the maximum, and the sum of exp(x - maximum)
  Moments,  // two results: the mean, and the sum of squared deviations from it
};

// Inputs are not bool, and results are 32 bits wide.
PrimitivePtr make_reduction(Reduction kind, const Dims& axes);

// A reduction with one output per entry of `Monoid::state_dtypes` writes partial states. This
// primitive reduces such states, of shape (partial count, output count), along axis 0.
PrimitivePtr make_state_reduction(Reduction kind);

// Emits a reduction as a step of another primitive. `outputs` may omit leading reduced axes.
void emit_reduction(LoweringContext& context, Reduction kind, const Dims& axes,
                    std::span<const InputExpr> inputs, std::span<const OutputExpr> outputs);

}  // namespace treadle::kernels
