// The unfused attention weights, for the callers that need the whole score matrix.
#pragma once

#include <optional>

#include "treadle/array.h"

namespace treadle::nn {

struct ScoreOptions {
  double scale;
  std::optional<Array> mask;  // added to the scores
  bool is_causal;
};

// Returns softmax(query × key^T × scale + mask) in the accumulator dtype, so that half-precision
// scores do not overflow. The weights of a fully masked query are zero.
Array compute_attention_weights(const Array& query, const Array& key, const ScoreOptions& options);

}  // namespace treadle::nn
