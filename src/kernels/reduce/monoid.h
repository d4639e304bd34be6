// The accumulator state of each reduction, with its identity and its associative combine function.
#pragma once

#include "kernels/core/workgroup.h"
#include "kernels/reduce/reduce.h"

namespace treadle::kernels {

struct Monoid {
  // The state of an empty reduction. Call it only while recording a kernel.
  std::function<Values()> identity;
  // The state of one element of each input.
  std::function<Values(const Values& elements)> lift;
  CombineFunction combine;
  std::vector<DType> state_dtypes;  // the outputs are a prefix of the state
  // Whether to subtract the first element from all elements, and add it back to the first output.
  bool is_centered = false;
};

std::string_view get_reduction_name(Reduction kind);
// `type` is that of the elements. SumExp and Moments require F32.
Monoid make_monoid(Reduction kind, lang::Type type, size_t input_count);

}  // namespace treadle::kernels
