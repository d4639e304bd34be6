#include "treadle/nn/multihead_attention.h"

#include <cmath>
#include <limits>

#include "base/check.h"
#include "treadle/linalg.h"
#include "treadle/manipulation.h"
#include "treadle/nn/attention_weights.h"
#include "treadle/nn/layers.h"
#include "treadle/random.h"
#include "treadle/reduction.h"

namespace treadle::nn {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

Array to_additive_mask(const Array& mask) {
  if (is_floating(mask.dtype())) return mask;
  if (mask.dtype() != bool_)
    throw_error<TypeError>(
        "MultiheadAttention: a mask must have a bool or floating-point dtype, got {}",
        mask.dtype());
  return where(mask, -infinity, 0.0F);
}

// Merges `attn_mask` and `key_padding_mask` into one additive mask that broadcasts to
// `scores_shape`, which is (batch, heads, queries, keys).
std::optional<Array> merge_masks(const MultiheadAttentionCall& call_options,
                                 const Shape& scores_shape, bool is_batched) {
  const int64_t batch_size = scores_shape[0];
  const int64_t key_count = scores_shape[3];
  std::optional<Array> merged;
  if (const std::optional<Array>& mask = call_options.attn_mask) {
    const Shape shared_shape{scores_shape[2], key_count};
    const Shape per_head_shape{batch_size * scores_shape[1], scores_shape[2], key_count};
    if (mask->shape() != shared_shape && mask->shape() != per_head_shape)
      throw_error("MultiheadAttention: attn_mask has shape {}, expected {} or {}", mask->shape(),
                  shared_shape, per_head_shape);
    merged = to_additive_mask(mask->ndim() == 2 ? *mask : reshape(*mask, scores_shape));
  }
  if (const std::optional<Array>& mask = call_options.key_padding_mask) {
    const Shape expected = is_batched ? Shape{batch_size, key_count} : Shape{key_count};
    if (mask->shape() != expected)
      throw_error("MultiheadAttention: key_padding_mask has shape {}, expected {}", mask->shape(),
                  expected);
    const Array padding = to_additive_mask(reshape(*mask, {batch_size, 1, 1, key_count}));
    merged = merged ? *merged + padding : padding;
  }
  return merged;
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : num_heads_(num_heads), options_(options) {
  if (embed_dim < 1) throw_error("MultiheadAttention: embed_dim must be >= 1, got {}", embed_dim);
  if (num_heads < 1) throw_error("MultiheadAttention: num_heads must be >= 1, got {}", num_heads);
  if (embed_dim % num_heads != 0)
    throw_error("MultiheadAttention: num_heads ({}) must divide embed_dim ({})", num_heads,
                embed_dim);
  const double bound = std::sqrt(6.0 / static_cast<double>(4 * embed_dim));  // Xavier uniform
  register_parameter("in_proj_weight", make_materialized_variable(random::uniform(
                                           {3 * embed_dim, embed_dim}, {-bound, bound})));
  const Linear out_proj =
      register_module("out_proj", Linear(embed_dim, embed_dim, {.bias = false}));
  if (!options.bias) return;
  register_parameter("in_proj_bias", make_materialized_variable(zeros({3 * embed_dim})));
  out_proj.register_parameter("bias", make_materialized_variable(zeros({embed_dim})));
}

AttentionOutput MultiheadAttention::forward(const Module& state, int64_t num_heads,
                                            const MultiheadAttentionOptions& options,
                                            const Array& query, const Array& key,
                                            const Array& value,
                                            const MultiheadAttentionCall& call_options) {
  const Array weight = state.at("in_proj_weight");
  const std::optional<Array> bias = state.find("in_proj_bias");
  const int64_t embed_dim = weight.shape(1);
  const bool is_batched = query.ndim() == 3;
  const int batch_axis = options.batch_first ? 0 : 1;
  if ((query.ndim() != 2 && !is_batched) || key.ndim() != query.ndim()) {
    throw_error(
        "MultiheadAttention: query and key must both have rank 2 or rank 3, got shapes {} and {}",
        query.shape(), key.shape());
  }
  if (key.shape() != value.shape())
    throw_error("MultiheadAttention: key.shape {} must equal value.shape {}", key.shape(),
                value.shape());
  if (query.shape(-1) != embed_dim || key.shape(-1) != embed_dim) {
    throw_error(
        "MultiheadAttention: query.shape[-1] ({}) and key.shape[-1] ({}) must equal embed_dim ({})",
        query.shape(-1), key.shape(-1), embed_dim);
  }
  if (is_batched && query.shape(batch_axis) != key.shape(batch_axis)) {
    throw_error("MultiheadAttention: the batch sizes of query ({}) and key ({}) must be equal",
                query.shape(batch_axis), key.shape(batch_axis));
  }

  // Self-attention computes the Q, K and V projections in one matmul.
  const bool is_self_attention = &query.state() == &key.state() && &key.state() == &value.state();
  const std::optional<Array> qkv =
      is_self_attention ? std::optional(linear(query, weight, bias)) : std::nullopt;
  const auto project_heads = [&](const Array& x, int64_t projection_index) {
    const Slice rows{projection_index * embed_dim, (projection_index + 1) * embed_dim};
    const Array projected =
        qkv ? (*qkv)[{ellipsis, rows}]
            : linear(x, weight[rows], bias ? std::optional((*bias)[rows]) : std::nullopt);
    const Array batched = is_batched ? moveaxis(projected, batch_axis, 0) : expand_dims(projected);
    const Shape split_shape{batched.shape(0), batched.shape(1), num_heads, embed_dim / num_heads};
    return moveaxis(reshape(batched, split_shape), 2, 1);
  };
  const Array q = project_heads(query, 0);
  const Array k = project_heads(key, 1);
  const Array v = project_heads(value, 2);

  const Shape scores_shape{q.shape(0), num_heads, q.shape(2), k.shape(2)};
  const AttentionOptions attention_options{
      .attn_mask = merge_masks(call_options, scores_shape, is_batched),
      .dropout_p = options.dropout != 0 && state.training() ? options.dropout : 0,
      .is_causal = call_options.is_causal};
  std::optional<Array> weights;
  if (call_options.need_weights) {
    const ScoreOptions score_options{.scale = 1 / std::sqrt(static_cast<double>(q.shape(-1))),
                                     .mask = attention_options.attn_mask,
                                     .is_causal = attention_options.is_causal};
    weights = dropout(astype(compute_attention_weights(q, k, score_options), q.dtype()),
                      attention_options.dropout_p);
  }
  // The output must use the same dropout mask as the weights that are returned.
  const Array head_outputs = weights && attention_options.dropout_p > 0
                                 ? matmul(*weights, v)
                                 : scaled_dot_product_attention(q, k, v, attention_options);

  const Array sequence_major = moveaxis(head_outputs, 1, 2);
  const Array concatenated =
      reshape(is_batched ? moveaxis(sequence_major, 0, batch_axis) : sequence_major, query.shape());
  if (weights && call_options.average_attn_weights) weights = mean(*weights, {1});
  if (weights && !is_batched) weights = squeeze(*weights, 0);
  return {linear(concatenated, state.at("out_proj.weight"), state.find("out_proj.bias")), weights};
}

}  // namespace treadle::nn
