// Matches ops that a vendor library (cuBLAS, cuDNN) may run faster: large, in half precision, and
// without a fused prologue or epilogue.
#pragma once

#include "kernels/core/lowering_context.h"
#include "kernels/gemm/dtypes.h"

namespace treadle::kernels {

// `context` must be lowering a matmul.
std::optional<runtime::LibraryGemm> match_library_gemm(const LoweringContext& context,
                                                       const GemmDTypes& dtypes);
// `context` must be lowering a non-causal attention forward pass.
std::optional<runtime::LibraryAttention> match_library_attention(const LoweringContext& context,
                                                                 const GemmDTypes& dtypes,
                                                                 double flops);

// Appends the library call to the tuning `candidates`. It is a copy of the default configuration,
// which is the fallback if the library is unavailable.
template <class Config>
void add_library_candidate(std::string& kernel_name, std::vector<Config>& candidates) {
  candidates.push_back(candidates.front());
  candidates.back().uses_library = 1;
  kernel_name += " library";
}

}  // namespace treadle::kernels
