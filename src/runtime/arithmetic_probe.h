// Measures the floating-point behavior that the scalar functions depend on, with one small kernel.
#pragma once

#include "runtime/backend.h"

namespace treadle::runtime {

struct ArithmeticProperties {
  // `fma` rounds once, even where its product has another use, in which case Mesa may split it.
  bool has_fused_multiply_add;
  // The compiler's fast-math rewrites stop at `opaque`, and infinities and NaNs reach the bit
  // tests.
  bool respects_optimization_barriers;
};

ArithmeticProperties probe_arithmetic(Backend& backend);

}  // namespace treadle::runtime
