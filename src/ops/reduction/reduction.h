// Internal multi-output reductions. Their results are float32, keep the reduced axes with size 1,
// and record no gradient.
#pragma once

#include "ops/core/array_state.h"
#include "treadle/reduction.h"

namespace treadle::ops {

// Whether any sum of `count` integers or booleans of `dtype` fits the 32-bit accumulator, which is
// faster than the 64-bit result dtype.
bool can_sum_in_32_bits(DType dtype, int64_t count);

// The sum of each array, in one pass.
Arrays compute_sums(const Arrays& arrays, const Dims& axes);

struct Moments {
  Array mean, squared_deviations;
};
Moments compute_moments(const Array& x, const Dims& axes);

// The maximum, clamped to a finite value, and the sum of exp(x - maximum).
struct SumExp {
  Array maximum, sum;
};
SumExp compute_sum_exp(const Array& x, const Dims& axes);

}  // namespace treadle::ops
