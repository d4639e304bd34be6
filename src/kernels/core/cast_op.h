// The dtype conversion as an elementwise op. Kernels recognize it in an expression by its address.
#pragma once

#include "kernels/core/expression.h"

namespace treadle::kernels {

inline const ElementwiseOp& get_cast_op() {
  static const ElementwiseOp op(
      "astype",
      [](std::span<const Value> values, DType dtype) { return cast_to_dtype(values[0], dtype); },
      std::array{int32}, float32);
  return op;
}

}  // namespace treadle::kernels
