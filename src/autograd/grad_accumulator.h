// Sums the contributions to the gradient of one array during the backward pass.
#pragma once

#include "autograd/tape.h"
#include "treadle/elementwise.h"

namespace treadle::ops {

// The gradients of slices are kept sparse, so that n of them cost their own size and not n times
// the array's.
class GradAccumulator {
 public:
  void add(const Array& gradient) { dense_sum_ = dense_sum_ ? *dense_sum_ + gradient : gradient; }
  // Adds the contributions of `sliced`, the accumulator of the array's `axis_slice`.
  void add_slice(GradAccumulator sliced, const AxisSlice& axis_slice, const graph::Operand& primal);

  // Returns the gradient of `primal`, or nullopt if there was no contribution.
  std::optional<Array> finalize(const graph::Operand& primal) &&;

 private:
  struct SliceGradient {
    std::vector<AxisSlice> slices;  // at most one per axis, in the order of the axes
    Array gradient;
  };

  std::optional<Array> dense_sum_;
  std::vector<SliceGradient> slice_gradients_;
};

}  // namespace treadle::ops
