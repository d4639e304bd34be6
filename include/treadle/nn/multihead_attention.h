// Multi-head attention, with the state_dict keys and mask semantics of torch.nn.MultiheadAttention.
#pragma once

#include "treadle/nn/module.h"

namespace treadle::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  bool batch_first = false;  // (batch, length, features), not (length, batch, features)
};

// In a bool mask, true masks a key OUT, the opposite of `scaled_dot_product_attention`. A
// floating-point mask is added to the scores.
struct MultiheadAttentionCall {
  std::optional<Array> key_padding_mask{};  // (batch, keys)
  bool need_weights = true;                 // the weights are lazy: computed only if evaluated
  std::optional<Array> attn_mask{};         // (queries, keys) or (batch * heads, queries, keys)
  bool average_attn_weights = true;
  bool is_causal = false;  // does not require `attn_mask`, and is faster without it
};

struct AttentionOutput {
  Array output;
  std::optional<Array> weights;
};

class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  // The batch axis is optional.
  AttentionOutput operator()(const Array& query, const Array& key, const Array& value,
                             const MultiheadAttentionCall& call_options = {}) const {
    return forward(*this, num_heads_, options_, query, key, value, call_options);
  }
  // The forward pass for any module `state` that has MultiheadAttention's parameters.
  static AttentionOutput forward(const Module& state, std::int64_t num_heads,
                                 const MultiheadAttentionOptions& options, const Array& query,
                                 const Array& key, const Array& value,
                                 const MultiheadAttentionCall& call_options);

 private:
  std::int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace treadle::nn
