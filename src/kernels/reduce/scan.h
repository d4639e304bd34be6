// Inclusive prefix sum (scan) along an axis.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

// The input is not bool, and the result is 32 bits wide.
PrimitivePtr make_scan(int axis);

// Emits a scan as a step of another primitive.
void emit_scan(LoweringContext& context, const InputExpr& input, const OutputExpr& output,
               int axis);

}  // namespace treadle::kernels
