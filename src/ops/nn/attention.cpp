// Scaled dot-product attention: dispatches to the flash attention kernels, or to a decomposition
// into matmul and softmax for the cases that they do not support.
#include "kernels/attention/flash_attention.h"

#include <cmath>

#include "ops/elementwise/elementwise.h"
#include "ops/linalg/gemm_dtypes.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/linalg.h"
#include "treadle/nn/attention_weights.h"
#include "treadle/nn/functional.h"
#include "treadle/reduction.h"

namespace treadle {

Array nn::compute_attention_weights(const Array& query, const Array& key,
                                    const ScoreOptions& options) {
  using namespace ops;
  Array scores =
      matmul(astype(query, get_accumulator_dtype(query.dtype())), key.mT()) * options.scale;
  if (options.mask) scores += cast_to_weight_dtype(*options.mask, scores);
  if (options.is_causal)
    scores = where(tril(make_constant(true, bool_, {query.shape(-2), key.shape(-2)})), scores,
                   -lang::infinity);
  if (!options.mask) return nn::softmax(scores, -1);
  const Array is_fully_masked = all(scores == -lang::infinity, {-1, true});
  return where(is_fully_masked, 0, nn::softmax(where(is_fully_masked, 0, scores), -1));
}

}  // namespace treadle

namespace treadle::nn {

using namespace ops;

namespace {

// With at most this many queries, a tile would be mostly unused and the score matrix is small.
constexpr int64_t max_decomposed_query_count = 4;

Array compute_decomposed_attention(const Array& query, const Array& key, const Array& value,
                                   const ScoreOptions& score_options, double dropout_p) {
  return matmul(dropout(compute_attention_weights(query, key, score_options), dropout_p), value);
}

// The mask has the same batch shape as `query`, `key` and `value`.
Array compute_flash_attention(const Array& query, const Array& key, const Array& value,
                              const ScoreOptions& score_options) {
  const Shape row_shape = query.shape().slice(0, query.ndim() - 1);
  const Shape batch = row_shape.slice(0, row_shape.size() - 1);
  const kernels::GemmDTypes dtypes = make_gemm_dtypes(query.dtype());
  const kernels::AttentionMasking masking{score_options.mask.has_value(), score_options.is_causal};
  Arrays inputs{query, key, value,
                make_constant(score_options.scale, float32, batch + Shape{1, 1})};
  if (score_options.mask) inputs.push_back(*score_options.mask);
  const graph::ResultType row_statistic_type{float32, row_shape + Shape{1}};
  const Arrays results = call_primitive(
      "attention", kernels::make_attention(dtypes, masking), inputs,
      {{float32, row_shape + Shape{value.shape(-1)}}, row_statistic_type, row_statistic_type});

  // The mask gets no gradient here, but the result depends on the variables that it came from.
  const Arrays sources{query, key, value, score_options.mask.value_or(0)};
  return record_gradient(results[0], sources, [=](const Array& g, const Array& output) {
    if (is_tracked(g) || is_any_tracked(inputs)) {
      return vjp(
                 [&](const Arrays& x) {
                   return Arrays{compute_decomposed_attention(x[0], x[1], x[2], score_options, 0)};
                 },
                 {query, key, value})
          .pullback({g});
    }
    Arrays backward_inputs = inputs;
    // Lossless, because `g` is the gradient of a result that was rounded to the inputs' dtype.
    backward_inputs.push_back(astype(g, query.dtype()));
    backward_inputs.push_back(concat(
        {results[1].mT(), results[2].mT(), sum(g * output, {.axis = -1, .keepdims = true}).mT()},
        -2));
    const Arrays key_value_gradients =
        call_primitive("attention", kernels::make_attention_key_gradients(dtypes, masking),
                       backward_inputs, {{float32, key.shape()}, {float32, value.shape()}});
    return Arrays{
        call_primitive("attention", kernels::make_attention_query_gradient(dtypes, masking),
                       backward_inputs, {{float32, query.shape()}})[0],
        key_value_gradients[0], key_value_gradients[1]};
  });
}

// Splits the head axis into (group_count, heads per group). A group shares one key/value head.
Array split_head_groups(const Array& x, int64_t group_count) {
  if (x.ndim() < 3) return x;
  Shape shape = x.shape();
  const int64_t head_count = shape[-3];
  shape[-3] = head_count == 1 ? 1 : head_count / group_count;
  shape.insert(x.ndim() - 3, head_count == 1 ? 1 : group_count);
  return reshape(x, shape);
}

}  // namespace

Array scaled_dot_product_attention(const Array& query, const Array& key, const Array& value,
                                   const AttentionOptions& options) {
  constexpr std::string_view op = "scaled_dot_product_attention";
  Arrays arrays{query, key, value};
  for (const Array& x : arrays) require_floating(op, x);
  if (const int min_rank = options.enable_gqa ? 3 : 2;
      std::min({query.ndim(), key.ndim(), value.ndim()}) < min_rank) {
    throw_error("{}: query, key and value must have rank >= {}, got {}, {} and {}", op, min_rank,
                query.ndim(), key.ndim(), value.ndim());
  }
  if (query.shape(-1) != key.shape(-1)) {
    throw_error("{}: query.shape[-1] ({}) must equal key.shape[-1] ({})", op, query.shape(-1),
                key.shape(-1));
  }
  if (key.shape(-2) != value.shape(-2)) {
    throw_error("{}: key.shape[-2] ({}) must equal value.shape[-2] ({})", op, key.shape(-2),
                value.shape(-2));
  }
  const DType dtype = promote_dtypes(op, arrays);
  const Shape score_shape{query.shape(-2), key.shape(-2)};
  if (const std::optional<Array>& mask = options.attn_mask) {
    if (is_integer(mask->dtype()))
      throw_error<TypeError>("{}: attn_mask must be bool or floating-point, got {}", op,
                             mask->dtype());
    const Shape shape = broadcast_shapes(op, mask->shape(), score_shape);
    if (shape.slice(shape.size() - 2, shape.size()) != score_shape)
      throw_error(
          "{}: the last two axes of attn_mask.shape {} must broadcast to the score shape {}", op,
          mask->shape(), score_shape);
    Array additive_mask = mask->dtype() == bool_ ? where(*mask, 0.0, -lang::infinity) : *mask;
    if (mask->dtype() == float64) additive_mask = astype(*mask, get_float_compute_dtype(dtype));
    arrays.push_back(broadcast_to(additive_mask, shape));
  }

  const bool is_grouped = options.enable_gqa && key.shape(-3) != query.shape(-3);
  if (is_grouped) {
    const int64_t group_count = key.shape(-3);
    const bool is_mask_compatible = arrays.size() == 3 || arrays[3].ndim() < 3 ||
                                    arrays[3].shape(-3) == 1 ||
                                    arrays[3].shape(-3) == query.shape(-3);
    if (group_count == 0 || query.shape(-3) % group_count != 0) {
      throw_error("{}: query.shape[-3] ({}) must be a multiple of key.shape[-3] ({})", op,
                  query.shape(-3), group_count);
    }
    if (value.shape(-3) != group_count)
      throw_error("{}: value.shape[-3] ({}) must equal key.shape[-3] ({})", op, value.shape(-3),
                  group_count);
    if (!is_mask_compatible) {
      throw_error("{}: attn_mask.shape[-3] ({}) must be 1 or equal query.shape[-3] ({})", op,
                  arrays[3].shape(-3), query.shape(-3));
    }
    for (Array& x : arrays) x = split_head_groups(x, group_count);
  }
  Shape batch;
  for (const Array& x : arrays)
    batch = broadcast_shapes(op, batch, x.shape().slice(0, x.ndim() - 2));
  for (Array& x : std::span(arrays).first(3)) x = astype(x, dtype);
  for (Array& x : arrays) x = broadcast_to(x, batch + Shape{x.shape(-2), x.shape(-1)});

  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<int64_t>(query.shape(-1), 1))));
  const ScoreOptions score_options{
      scale, arrays.size() == 4 ? std::optional(arrays[3]) : std::nullopt, options.is_causal};
  const bool needs_scores =
      options.dropout_p != 0 || (score_options.mask && is_tracked(*score_options.mask));
  // The flash attention kernels compute in float32.
  Array result = needs_scores || dtype == float64 || score_shape[0] <= max_decomposed_query_count ||
                         query.shape(-1) == 0 || !(scale > 1e-30 && scale < 1e30)
                     ? compute_decomposed_attention(arrays[0], arrays[1], arrays[2], score_options,
                                                    options.dropout_p)
                     : compute_flash_attention(arrays[0], arrays[1], arrays[2], score_options);
  if (is_grouped)
    result = reshape(result, batch.slice(0, batch.size() - 2) +
                                 Shape{batch[-2] * batch[-1], score_shape[0], value.shape(-1)});
  return astype(result, dtype);
}

}  // namespace treadle::nn
