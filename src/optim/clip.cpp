#include <cmath>

#include "base/check.h"
#include "treadle/creation.h"
#include "treadle/elementwise.h"
#include "treadle/optim.h"
#include "treadle/reduction.h"

namespace treadle::optim {
namespace {

Array compute_total_norm(const Arrays& grads, double norm_type) {
  std::optional<Array> total;
  for (const Array& grad : grads) {
    if (grad.size() == 0 || is_absent_gradient(grad)) continue;
    const Array g = astype(grad, result_type(grad.dtype(), float32));
    if (std::isinf(norm_type)) {
      total = maximum(total.value_or(0), max(abs(g)));
    } else {
      total = total.value_or(0) + sum(norm_type == 2 ? square(g) : pow(abs(g), norm_type));
    }
  }
  if (!total) return zeros({});
  if (std::isinf(norm_type)) return *total;
  return norm_type == 2 ? sqrt(*total) : pow(*total, 1 / norm_type);
}

}  // namespace

Arrays clip_grad_value(const Arrays& grads, double clip_value) {
  if (!(clip_value >= 0))
    throw_error("clip_grad_value: clip_value must be >= 0, got {}", clip_value);
  Arrays clipped;
  for (const Array& grad : grads)
    clipped.push_back(is_absent_gradient(grad) ? grad : clip(grad, -clip_value, clip_value));
  return clipped;
}

ClipResult clip_grad_norm(const Arrays& grads, double max_norm, double norm_type) {
  if (!(max_norm >= 0)) throw_error("clip_grad_norm: max_norm must be >= 0, got {}", max_norm);
  if (!(norm_type > 0)) throw_error("clip_grad_norm: norm_type must be > 0, got {}", norm_type);
  ClipResult clipped{{}, compute_total_norm(grads, norm_type)};
  const Array scale = minimum(max_norm / (clipped.total_norm + 1e-6), 1);  // PyTorch's epsilon
  for (const Array& grad : grads)
    clipped.grads.push_back(is_absent_gradient(grad) ? grad : astype(grad * scale, grad.dtype()));
  return clipped;
}

}  // namespace treadle::optim
