// Layer, RMS, group and batch normalization, which differ only in their axes.
#include "kernels/reduce/rowwise.h"
#include "ops/core/state_transaction.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduction/reduction.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/nn/functional.h"

namespace treadle::nn {

using namespace ops;

namespace {

struct Statistics {
  Array mean, rstd;  // rstd = 1 / sqrt(variance + eps)
};

class Norm {
 public:
  // Statistics are reduced over `axes`, and the weight and bias vary along `parameter_axes`.
  Norm(std::string_view op, const Array& x, const Dims& axes, const Dims& parameter_axes,
       bool subtracts_mean, double eps)
      : op_(op),
        x_(x),
        axes_(axes),
        broadcast_axes_(get_complement_axes(parameter_axes, x.ndim())),
        parameter_shape_(select_dims(x.shape(), parameter_axes)),
        reduction_size_(select_dims(x.shape(), axes).product()),
        subtracts_mean_(subtracts_mean),
        eps_(eps) {
    require_floating(op, x);
  }

  int64_t get_reduction_size() const { return reduction_size_; }
  Array to_compute_dtype(const Array& x) const {
    return astype(x, get_float_compute_dtype(x_.dtype()));
  }

  // Reshapes a parameter or a running statistic to broadcast against x.
  Array reshape_parameter(const Array& values) const {
    if (values.shape() != parameter_shape_)
      throw_error("{}: expected parameters of shape {}, got {}", op_, parameter_shape_,
                  values.shape());
    return reshape(values, with_unit_axes(x_.shape(), broadcast_axes_));
  }

  Array apply_affine(const Array& y, const std::optional<Array>& weight,
                     const std::optional<Array>& bias) const {
    const auto convert_parameter = [&](const Array& values) {
      return reshape_parameter(values.dtype() == float64 ? to_compute_dtype(values) : values);
    };
    const Array scaled = weight ? y * convert_parameter(*weight) : y;
    return bias ? scaled + convert_parameter(*bias) : scaled;
  }

  Statistics make_statistics(const Array& mean, const Array& variance) const {
    return {mean, rsqrt(to_compute_dtype(variance) + eps_)};
  }

  // Uses the generic reduction, which unlike the row-wise kernel supports any length and layout.
  Statistics compute_statistics() const {
    if (!subtracts_mean_)
      return make_statistics(0, mean(square(to_compute_dtype(stop_gradient(x_))), {axes_, true}));
    const Moments input_moments = compute_moments(x_, axes_);
    return make_statistics(input_moments.mean, input_moments.squared_deviations / reduction_size_);
  }

  Array standardize(const Array& x, const Statistics& statistics) const {
    return (subtracts_mean_ ? to_compute_dtype(x) - statistics.mean : x) * statistics.rstd;
  }

  // Applies the affine transform and records the gradient, for statistics computed from x.
  Array finalize_output(const Array& y, const Statistics& statistics,
                        const std::optional<Array>& weight,
                        const std::optional<Array>& bias) const {
    const auto detach = [](const std::optional<Array>& x) {
      return x ? std::optional(stop_gradient(*x)) : x;
    };
    const Array result = apply_affine(y, detach(weight), detach(bias));
    return astype(record_gradient(result, {x_, weight.value_or(1), bias.value_or(0)},
                                  [norm = *this, statistics, weight](const Array& g, const Array&) {
                                    const auto [dx, dw, db] = norm.backward(g, statistics, weight);
                                    return Arrays{dx, dw, db};
                                  }),
                  x_.dtype());
  }

  Array forward(const std::optional<Array>& weight, const std::optional<Array>& bias) const {
    if (!kernels::can_use_rowwise_kernel(x_.dtype(), x_.shape(), axes_)) {
      const Statistics statistics = compute_statistics();
      return finalize_output(standardize(stop_gradient(x_), statistics), statistics, weight, bias);
    }
    const graph::ResultType statistic_type{float32, with_unit_axes(x_.shape(), axes_)};
    const Arrays results = call_primitive(op_, kernels::make_normalize(axes_, subtracts_mean_),
                                          {x_, make_constant(eps_, float32, x_.shape())},
                                          {{float32, x_.shape()}, statistic_type, statistic_type});
    return finalize_output(results[0], {subtracts_mean_ ? results[1] : 0, results[2]}, weight,
                           bias);
  }

  LayerGradients backward(const Array& gradient, const Statistics& statistics,
                          const std::optional<Array>& weight) const {
    require_same_shape(op_, gradient, x_);
    const Array g = to_compute_dtype(gradient);
    if (is_any_tracked(std::array{g, x_, weight.value_or(1)}))
      return differentiable_backward(g, weight);

    // Recomputing y is cheaper than saving it in the forward pass.
    const Array y = standardize(x_, statistics);
    const Arrays gradient_sums = compute_sums({g * y, g}, broadcast_axes_);
    const Array dx = [&] {
      // If the weight is constant over `axes_` (batch norm), dx reuses the same two sums.
      if (broadcast_axes_ == axes_)
        return subtract_statistics_terms(g, y, gradient_sums) *
               apply_affine(statistics.rstd, weight, {});
      const Array dy = apply_affine(g, weight, {});
      if (!kernels::can_use_rowwise_kernel(x_.dtype(), x_.shape(), axes_))
        return subtract_statistics_terms(dy, y, compute_sums({dy * y, dy}, axes_)) *
               statistics.rstd;
      return call_primitive(op_, kernels::make_normalize_backward(axes_, subtracts_mean_),
                            {dy, y, broadcast_to(statistics.rstd, x_.shape())},
                            {{float32, x_.shape()}})[0];
    }();
    return make_gradients(dx, gradient_sums[0], gradient_sums[1], weight);
  }

  // The backward pass for statistics that do not depend on x.
  LayerGradients inference_backward(const Array& gradient, const Statistics& statistics,
                                    const std::optional<Array>& weight) const {
    require_same_shape(op_, gradient, x_);
    const Array g = to_compute_dtype(gradient);
    return make_gradients(g * apply_affine(statistics.rstd, weight, {}),
                          sum(g * standardize(x_, statistics), {broadcast_axes_}),
                          sum(g, {broadcast_axes_}), weight);
  }

 private:
  // Subtracts the terms due to the mean and variance. `gradient_sums` is {sum(dy * y), sum(dy)}.
  Array subtract_statistics_terms(const Array& dy, const Array& y,
                                  const Arrays& gradient_sums) const {
    return (subtracts_mean_ ? dy - gradient_sums[1] / reduction_size_ : dy) -
           y * (gradient_sums[0] / reduction_size_);
  }

  // The backward pass decomposed into differentiable operations, for higher-order gradients.
  LayerGradients differentiable_backward(const Array& g, const std::optional<Array>& weight) const {
    const Array x = to_compute_dtype(x_);
    const Array row_mean = subtracts_mean_ ? mean(x, {axes_, true}) : 0;
    const Statistics statistics =
        make_statistics(row_mean, mean(square(x - row_mean), {axes_, true}));
    const Array y = standardize(x, statistics);
    const Array dy = apply_affine(g, weight, {});
    const SumOptions row_options{.axis = axes_, .keepdims = true};
    return make_gradients(
        subtract_statistics_terms(dy, y, {sum(dy * y, row_options), sum(dy, row_options)}) *
            statistics.rstd,
        sum(g * y, {broadcast_axes_}), sum(g, {broadcast_axes_}), weight);
  }

  LayerGradients make_gradients(const Array& dx, const Array& dw, const Array& db,
                                const std::optional<Array>& weight) const {
    const DType dtype = get_floating_dtype(weight.value_or(x_).dtype());
    return {astype(dx, x_.dtype()), astype(reshape(dw, parameter_shape_), dtype),
            astype(reshape(db, parameter_shape_), dtype)};
  }

  std::string_view op_;
  Array x_;
  Dims axes_, broadcast_axes_;
  Shape parameter_shape_;
  int64_t reduction_size_;
  bool subtracts_mean_;
  double eps_;
};

Norm make_layer_norm(std::string_view op, const Array& x, const Shape& normalized_shape,
                     bool subtracts_mean, double eps) {
  const int first_axis = x.ndim() - normalized_shape.size();
  if (normalized_shape.empty() || first_axis < 0 ||
      x.shape().slice(first_axis, x.ndim()) != normalized_shape) {
    throw_error("{}: input.shape {} must end in a non-empty normalized_shape, got {}", op,
                x.shape(), normalized_shape);
  }
  return {op,
          x,
          make_axis_range(first_axis, x.ndim()),
          make_axis_range(first_axis, x.ndim()),
          subtracts_mean,
          eps};
}

Norm make_batch_norm(std::string_view op, const Array& x, const BatchNormOptions& options) {
  if (x.ndim() < 2) throw_error("{}: input must have rank >= 2, got shape {}", op, x.shape());
  Norm norm(op, x, get_complement_axes({1}, x.ndim()), {1}, true, options.eps);
  if (options.training && norm.get_reduction_size() == 1)
    throw_error("{}: training requires more than one value per channel, got input.shape {}", op,
                x.shape());
  return norm;
}

Statistics get_running_statistics(const Norm& norm, const BatchNormOptions& options) {
  if (!options.running_mean || !options.running_var)
    throw_error("batch_norm: running_mean and running_var are required if training is false");
  return norm.make_statistics(norm.reshape_parameter(*options.running_mean),
                              norm.reshape_parameter(*options.running_var));
}

}  // namespace

Array layer_norm(const Array& input, const Shape& normalized_shape,
                 const LayerNormOptions& options) {
  return make_layer_norm("layer_norm", cast_to_weight_dtype(input, options.weight),
                         normalized_shape, true, options.eps)
      .forward(options.weight, options.bias);
}

LayerGradients layer_norm_backward(const Array& grad_output, const Array& input,
                                   const Shape& normalized_shape, const LayerNormOptions& options) {
  const Norm norm =
      make_layer_norm("layer_norm_backward", cast_to_weight_dtype(input, options.weight),
                      normalized_shape, true, options.eps);
  return norm.backward(grad_output, norm.compute_statistics(), options.weight);
}

Array rms_norm(const Array& input, const Shape& normalized_shape, const RmsNormOptions& options) {
  const Array x = cast_to_weight_dtype(input, options.weight);
  return make_layer_norm("rms_norm", x, normalized_shape, false,
                         options.eps.value_or(finfo(get_float_compute_dtype(x.dtype())).eps))
      .forward(options.weight, {});
}

Array group_norm(const Array& input, int64_t num_groups, const LayerNormOptions& options) {
  const Shape& shape = input.shape();
  if (shape.size() < 2) throw_error("group_norm: input must have rank >= 2, got shape {}", shape);
  if (num_groups < 1 || shape[1] % num_groups != 0)
    throw_error("group_norm: num_groups ({}) must be a positive divisor of input.shape[1] ({})",
                num_groups, shape[1]);
  const Shape group_shape{num_groups, shape[1] / num_groups};
  const auto split_groups = [&](const std::optional<Array>& parameter) {
    if (parameter && parameter->shape() != Shape{shape[1]})
      throw_error("group_norm: expected parameters of shape {}, got {}", Shape{shape[1]},
                  parameter->shape());
    return parameter ? std::optional(reshape(*parameter, group_shape)) : parameter;
  };
  const Array x =
      reshape(cast_to_weight_dtype(input, options.weight),
              Shape{shape[0]} + group_shape + Shape{shape.slice(2, shape.size()).product()});
  const Norm norm("group_norm", x, {2, 3}, {1, 2}, true, options.eps);
  return reshape(norm.forward(split_groups(options.weight), split_groups(options.bias)), shape);
}

Array batch_norm(const Array& input, const BatchNormOptions& options) {
  if (const Array x = cast_to_weight_dtype(input, options.weight); x.dtype() != input.dtype())
    return batch_norm(x, options);
  const Norm norm = make_batch_norm("batch_norm", input, options);
  if (!options.training) {
    return astype(norm.apply_affine(norm.standardize(input, get_running_statistics(norm, options)),
                                    options.weight, options.bias),
                  input.dtype());
  }
  const Moments batch_moments = compute_moments(input, get_complement_axes({1}, input.ndim()));
  const Statistics statistics = norm.make_statistics(
      batch_moments.mean, batch_moments.squared_deviations / norm.get_reduction_size());
  Array result = norm.finalize_output(norm.standardize(stop_gradient(input), statistics),
                                      statistics, options.weight, options.bias);

  // Both running statistics are validated before either is assigned.
  std::vector<std::pair<Variable, Array>> updates;
  const auto update_running_statistic = [&](const std::optional<Variable>& running,
                                            const Array& batch_value) {
    if (!running || norm.get_reduction_size() == 0) return;
    const Array previous = stop_gradient(*running);
    const Array moving_average =
        to_float_compute_dtype(norm.reshape_parameter(previous)) * (1 - options.momentum) +
        batch_value * options.momentum;
    updates.emplace_back(*running, astype(reshape(moving_average, previous.shape()),
                                          get_floating_dtype(previous.dtype())));
  };
  update_running_statistic(options.running_mean, batch_moments.mean);
  update_running_statistic(options.running_var,
                           batch_moments.squared_deviations / (norm.get_reduction_size() - 1));
  for (const auto& [running, value] : updates) assign_state(running, value);
  return result;
}

LayerGradients batch_norm_backward(const Array& grad_output, const Array& input,
                                   const BatchNormOptions& options) {
  const Norm norm =
      make_batch_norm("batch_norm_backward", cast_to_weight_dtype(input, options.weight), options);
  if (options.training)
    return norm.backward(grad_output, norm.compute_statistics(), options.weight);
  return norm.inference_backward(grad_output, get_running_statistics(norm, options),
                                 options.weight);
}

}  // namespace treadle::nn
