// Loss functions: cross entropy, mean squared error and binary cross entropy.
#include "ops/elementwise/elementwise.h"
#include "ops/shape/gather.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/nn/functional.h"
#include "treadle/reduction.h"

namespace treadle::nn {

using namespace ops;

namespace {

// "mean" divides by the sum of `weights`, if given.
Array reduce_losses(std::string_view op, const Array& losses, std::string_view reduction,
                    const std::optional<Array>& weights = {}) {
  if (reduction == "none") return losses;
  if (reduction == "sum") return sum(losses);
  if (reduction != "mean")
    throw_error("{}: reduction must be 'mean', 'sum' or 'none', got '{}'", op, reduction);
  return weights ? sum(losses) / sum(*weights) : mean(losses);
}

// The negative log-likelihood of each label. Its gradient is elementwise, so it fuses with the
// softmax; the gradient of `take` would need a scatter and a second softmax kernel.
Array compute_nll(const Array& logits, const Array& log_probabilities, const Array& labels,
                  int axis) {
  const Array classes = make_axis_iota("cross_entropy", axis, labels.ndim(),
                                       log_probabilities.shape(axis), get_context(labels));
  // The gradient depends on this check of the labels even if the loss is never evaluated. The loss
  // shares it, so that an invalid label is reported once.
  const Array checked_labels =
      is_tracked(logits) ? gather_slices("cross_entropy", classes, labels) : labels;
  const Array nll =
      -gather_elements("cross_entropy", stop_gradient(log_probabilities), checked_labels, axis);
  return record_gradient(nll, {logits}, [=](const Array& g, const Array&) {
    return Arrays{
        mask_unused_gradient(g, g * (exp(log_probabilities) - (classes == checked_labels)))};
  });
}

}  // namespace

Array cross_entropy(const Array& input, const Array& target, const CrossEntropyOptions& options) {
  require_floating("cross_entropy", input);
  if (input.ndim() == 0) throw_error("cross_entropy: input must have rank >= 1, got rank 0");
  const int axis = input.ndim() == 1 ? 0 : 1;
  const int64_t class_count = input.shape(axis);
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    throw_error("cross_entropy: label_smoothing must be in [0, 1], got {}", smoothing);
  const bool has_probabilities = is_floating(target.dtype());
  const Shape label_shape = select_dims(input.shape(), get_complement_axes({axis}, input.ndim()));
  if (target.shape() != (has_probabilities ? input.shape() : label_shape)) {
    throw_error(
        "cross_entropy: target must be integers of shape {} or floats of shape {}, got {} of "
        "shape {}",
        label_shape, input.shape(), target.dtype(), target.shape());
  }
  const std::optional<Array>& weight = options.weight;
  if (weight && weight->shape() != Shape{class_count})
    throw_error("cross_entropy: weight must have shape ({},), got {}", class_count,
                weight->shape());

  const Array logits = to_float_compute_dtype(input);
  const Array log_probabilities = log_softmax(logits, axis);
  const Array weighted =
      weight ? log_probabilities *
                   reshape(*weight, Shape{class_count} + Dims::filled(input.ndim() - axis - 1, 1))
             : log_probabilities;
  const double uniform_probability = smoothing / static_cast<double>(class_count);
  if (has_probabilities) {
    const Array smoothed =
        smoothing == 0 ? target
                       : astype(target, logits.dtype()) * (1 - smoothing) + uniform_probability;
    // A class with probability 0 contributes nothing, even if its logit is -infinity.
    const Array terms = where(isinf(weighted) & (smoothed == 0), 0, weighted * smoothed);
    return astype(reduce_losses("cross_entropy", -sum(terms, {axis}), options.reduction),
                  input.dtype());
  }

  const Array is_counted = target != options.ignore_index;
  const Array labels = where(is_counted, to_non_negative_indices("cross_entropy", target), 0);
  Array losses =
      squeeze(compute_nll(logits, log_probabilities, expand_dims(labels, axis), axis), axis);
  const Array weights =
      where(is_counted,
            weight ? astype(gather_slices("cross_entropy", *weight, labels), logits.dtype())
                   : make_constant(1, logits.dtype()),
            0);
  if (weight) losses *= weights;
  if (smoothing != 0)
    losses = losses * (1 - smoothing) - sum(weighted, {axis}) * uniform_probability;
  return astype(
      reduce_losses("cross_entropy", where(is_counted, losses, 0), options.reduction, weights),
      input.dtype());
}

Array mse_loss(const Array& input, const Array& target, std::string_view reduction) {
  require_same_shape("mse_loss", input, target);
  const DType dtype = get_floating_dtype(promote_dtypes("mse_loss", std::array{input, target}));
  const DType compute_dtype = get_float_compute_dtype(dtype);
  return astype(reduce_losses("mse_loss",
                              square(astype(input, compute_dtype) - astype(target, compute_dtype)),
                              reduction),
                dtype);
}

Array binary_cross_entropy_with_logits(const Array& input, const Array& target,
                                       const BinaryCrossEntropyOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  require_floating(op, input);
  require_same_shape(op, input, target);
  const auto apply_weight = [&](const Array& losses, const std::optional<Array>& weight) {
    if (weight && broadcast_shapes(op, weight->shape(), input.shape()) != input.shape())
      throw_error("{}: weight or pos_weight of shape {} must broadcast to input.shape {}", op,
                  weight->shape(), input.shape());
    return weight ? losses * *weight : losses;
  };
  const Array logits = to_float_compute_dtype(input);
  const Array probabilities = astype(target, logits.dtype());
  // Both terms are non-negative, so a small loss suffers no cancellation.
  const Array losses = apply_weight(probabilities * softplus(-logits), options.pos_weight) +
                       (1 - probabilities) * softplus(logits);
  return astype(reduce_losses(op, apply_weight(losses, options.weight), options.reduction),
                input.dtype());
}

}  // namespace treadle::nn
