// Flash attention, forward and backward: the score matrix is never materialized. All arrays have
// the same batch axes, followed by:
//
//   query  (query_count, head_dim)        grad_output  (query_count, value_head_dim)
//   key    (key_count, head_dim)          mask         (query_count, key_count), added to scores
//   value  (key_count, value_head_dim)    scale        (1, 1), positive
#pragma once

#include "kernels/core/primitive.h"
#include "kernels/gemm/dtypes.h"

namespace treadle::kernels {

struct AttentionMasking {
  bool has_mask, is_causal;
};

// Inputs: query, key, value, scale and, if `has_mask`, mask. Outputs: the result, and two arrays of
// shape (query_count, 1): `row_max` (scaled only if `has_mask`) and log2(`row_sum`).
// `dtypes.accumulator` must be float32.
PrimitivePtr make_attention(const GemmDTypes& dtypes, AttentionMasking masking);

// The backward passes take the same inputs, then grad_output and statistics of shape
// (3, query_count): `row_max`, log2(`row_sum`) and dot(output, grad_output). This one outputs dQ.
PrimitivePtr make_attention_query_gradient(const GemmDTypes& dtypes, AttentionMasking masking);
// Outputs dK and dV.
PrimitivePtr make_attention_key_gradients(const GemmDTypes& dtypes, AttentionMasking masking);

}  // namespace treadle::kernels
