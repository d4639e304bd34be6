#include "ops/reduction/reduction.h"

#include "kernels/reduce/reduce.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"

namespace treadle {

using namespace ops;
using kernels::Reduction;

namespace {

Arrays call_reduction(Reduction kind, const Arrays& inputs, Dims axes, DType dtype,
                      size_t result_count) {
  // A heap sort: `sort` has a path for over 16 elements, which GCC reports as out of bounds.
  std::ranges::partial_sort(axes, axes.end());
  const graph::ResultType type{dtype, with_unit_axes(inputs[0].shape(), axes)};
  return call_primitive("reduce", kernels::make_reduction(kind, axes), inputs,
                        std::vector(result_count, type));
}

// The normalized axes of one reduction, and its `keepdims` option.
struct ReductionAxes {
  ReductionAxes(std::string_view op, const Array& x, const Axes& axis, bool keepdims)
      : shape(x.shape()),
        axes(normalize_axes(op, axis, x.ndim())),
        element_count(select_dims(shape, axes).product()),
        keeps_dims(keepdims) {}

  Array finalize_output(const Array& keepdims_result, DType dtype) const {
    return astype(keeps_dims ? keepdims_result
                             : reshape(keepdims_result,
                                       select_dims(shape, get_complement_axes(axes, shape.size()))),
                  dtype);
  }

  Shape shape;
  Dims axes;
  int64_t element_count;
  bool keeps_dims;
};

// Converts bool to int32. Other 8- and 16-bit dtypes are computed in 32 bits without a conversion.
Array promote_bool(const Array& x) { return x.dtype() == bool_ ? astype(x, int32) : x; }

// The result has the accumulator dtype and keeps the reduced axes. Records no gradient.
Array reduce_axes(Reduction kind, const Array& x, const ReductionAxes& reduced) {
  const DType dtype = get_accumulator_dtype(x.dtype());
  if (reduced.element_count == 1) return astype(stop_gradient(x), dtype);
  return call_reduction(kind, {promote_bool(x)}, reduced.axes, dtype, 1)[0];
}

Array compute_sum(const Array& x, const ReductionAxes& reduced) {
  return record_gradient(
      reduce_axes(Reduction::Sum, x, reduced), {x},
      [shape = x.shape()](const Array& g, const Array&) { return Arrays{broadcast_to(g, shape)}; });
}

DType get_sum_dtype(const Array& x, const SumOptions& options) {
  return options.dtype.value_or(get_default_sum_dtype(x.dtype()));
}

void require_elements(std::string_view op, const ReductionAxes& reduced) {
  if (reduced.element_count == 0)
    throw_error("{}: cannot reduce over zero elements (axes {} of shape {})", op, reduced.axes,
                reduced.shape);
}

Array compute_min_max(std::string_view op, Reduction kind, const Array& x,
                      const ReduceOptions& options) {
  const ReductionAxes reduced(op, x, options.axis, options.keepdims);
  require_elements(op, reduced);
  // Ties split the gradient evenly.
  const auto backward = [x, axes = reduced.axes](const Array& g, const Array& extremum) {
    const Array is_extremum = (x == extremum) | isnan(x);
    return Arrays{where(is_extremum, g / sum(is_extremum, {.axis = axes, .keepdims = true}), 0)};
  };
  return reduced.finalize_output(record_gradient(reduce_axes(kind, x, reduced), {x}, backward),
                                 x.dtype());
}

Array compute_arg_reduction(std::string_view op, Reduction kind, const Array& x,
                            const SearchOptions& options) {
  const ReductionAxes reduced(op, x, options.axis ? Axes(*options.axis) : Axes(), options.keepdims);
  require_elements(op, reduced);
  const Array indices =
      reshape(make_axis_iota(op, 0, 1, reduced.element_count, get_context(x)),
              with_unit_axes(x.shape(), get_complement_axes(reduced.axes, x.ndim())));
  return reduced.finalize_output(
      call_reduction(kind, {promote_bool(x), broadcast_to(indices, x.shape())}, reduced.axes, int32,
                     1)[0],
      int64);
}

Array compute_variance(const Array& x, const ReductionAxes& reduced, double correction) {
  const double degrees_of_freedom =
      std::max(static_cast<double>(reduced.element_count) - correction, 0.0);
  const Moments moments = compute_moments(x, reduced.axes);
  // Welford's update does not subtract the mean from a lone element, which may be NaN or infinite.
  const Array result =
      where(isfinite(moments.mean), moments.squared_deviations, lang::not_a_number) /
      (reduced.element_count == 0 ? 0 : degrees_of_freedom);
  return record_gradient(
      result, {x}, [x, axes = reduced.axes, degrees_of_freedom](const Array& g, const Array&) {
        const Array float_input = to_float_compute_dtype(x);
        return Arrays{mask_unused_gradient(
            g, (float_input - mean(float_input, {axes, true})) * (g * 2 / degrees_of_freedom))};
      });
}

// For each element, the product of the other elements along `axes`: the derivative of `prod`.
Array compute_exclusive_product(const Array& x, const Dims& axes) {
  const SumOptions options{.axis = axes, .keepdims = true};
  const auto sum_others = [&](const Array& terms) { return sum(terms, options) - terms; };
  const Array is_zero = x == 0;
  const Array magnitudes = where(is_zero | ~isfinite(x), 1, abs(x));
  // The quotient is the more accurate, but the total may overflow or underflow where it does not.
  const Array total = prod(magnitudes, options);
  const FloatInfo limits = finfo(x.dtype());
  const Array magnitude = where(isfinite(total) & (total >= limits.smallest_normal),
                                total / magnitudes, exp(sum_others(log(magnitudes))));
  const Array product_sign = where(sum_others(x < 0) % 2 == 0, 1, -1);

  const Array zero_count = sum_others(is_zero);
  const Array has_infinity = sum_others(isinf(x)) > 0;
  // If exactly one other element is zero, this is that element, so it stays differentiable.
  const Array zero = where(zero_count == 1, sum_others(where(is_zero, x, 0)), 0);
  const Array product = where(zero_count == 0, where(has_infinity, lang::infinity, magnitude),
                              zero * minimum(magnitude, limits.max));
  const Array is_nan = (sum_others(isnan(x)) > 0) | (has_infinity & (zero_count > 0));
  return where(is_nan, lang::not_a_number, product * product_sign);
}

}  // namespace

bool ops::can_sum_in_32_bits(DType dtype, int64_t count) {
  if (dtype == bool_) return count <= INT32_MAX;
  return is_integer(dtype) && itemsize(dtype) < 4 &&
         count <= int64_t{1} << (32 - 8 * itemsize(dtype));
}

Arrays ops::compute_sums(const Arrays& arrays, const Dims& axes) {
  return call_reduction(Reduction::Sum, arrays, axes, get_float_compute_dtype(arrays[0].dtype()),
                        arrays.size());
}

// The single-pass reductions below are float32, so float64 takes two passes.

Moments ops::compute_moments(const Array& x, const Dims& axes) {
  if (x.dtype() == float64 && x.size() != 0) {
    const Array input = stop_gradient(x);
    const Array input_mean = mean(input, {axes, true});
    return {input_mean, sum(square(input - input_mean), {.axis = axes, .keepdims = true})};
  }
  const Arrays results =
      call_reduction(Reduction::Moments, {astype(x, get_floating_dtype(x.dtype()))}, axes,
                     get_float_compute_dtype(x.dtype()), 2);
  return {results[0], results[1]};
}

SumExp ops::compute_sum_exp(const Array& x, const Dims& axes) {
  if (x.dtype() == float64 && x.size() != 0) {
    const Array input = stop_gradient(x);
    // A finite maximum avoids inf - inf.
    const Array finite_max = clip(max(input, {axes, true}), finfo(float64).min, finfo(float64).max);
    return {finite_max, sum(exp(input - finite_max), {.axis = axes, .keepdims = true})};
  }
  const Arrays results =
      call_reduction(Reduction::SumExp, {astype(x, get_floating_dtype(x.dtype()))}, axes,
                     get_float_compute_dtype(x.dtype()), 2);
  return {results[0], results[1]};
}

Array sum(const Array& x, const SumOptions& options) {
  const ReductionAxes reduced("sum", x, options.axis, options.keepdims);
  const DType dtype = get_sum_dtype(x, options);
  const bool is_32_bit = !options.dtype && can_sum_in_32_bits(x.dtype(), reduced.element_count);
  return reduced.finalize_output(compute_sum(is_32_bit ? x : astype(x, dtype), reduced), dtype);
}

Array mean(const Array& x, const ReduceOptions& options) {
  const ReductionAxes reduced("mean", x, options.axis, options.keepdims);
  const DType dtype = get_floating_dtype(x.dtype());
  return reduced.finalize_output(compute_sum(astype(x, dtype), reduced) / reduced.element_count,
                                 dtype);
}

Array prod(const Array& x, const SumOptions& options) {
  const ReductionAxes reduced("prod", x, options.axis, options.keepdims);
  const Array input =
      x.dtype() == bool_ && !options.dtype ? x : astype(x, get_sum_dtype(x, options));
  if (reduced.element_count == 0)
    return reduced.finalize_output(
        make_constant(1, int32, with_unit_axes(x.shape(), reduced.axes), get_context(x)),
        get_sum_dtype(x, options));
  const auto backward = [input, axes = reduced.axes](const Array& g, const Array&) {
    return Arrays{mask_unused_gradient(
        g, g * compute_exclusive_product(to_float_compute_dtype(input), axes))};
  };
  return reduced.finalize_output(
      record_gradient(reduce_axes(Reduction::Product, input, reduced), {input}, backward),
      get_sum_dtype(x, options));
}

Array max(const Array& x, const ReduceOptions& options) {
  return compute_min_max("max", Reduction::Max, x, options);
}
Array min(const Array& x, const ReduceOptions& options) {
  return compute_min_max("min", Reduction::Min, x, options);
}
Array argmax(const Array& x, const SearchOptions& options) {
  return compute_arg_reduction("argmax", Reduction::ArgMax, x, options);
}
Array argmin(const Array& x, const SearchOptions& options) {
  return compute_arg_reduction("argmin", Reduction::ArgMin, x, options);
}

Array any(const Array& x, const ReduceOptions& options) {
  const ReductionAxes reduced("any", x, options.axis, options.keepdims);
  return reduced.finalize_output(reduce_axes(Reduction::Max, astype(x, bool_), reduced), bool_);
}

Array all(const Array& x, const ReduceOptions& options) {
  const ReductionAxes reduced("all", x, options.axis, options.keepdims);
  return logical_not(
      reduced.finalize_output(reduce_axes(Reduction::Max, logical_not(x), reduced), bool_));
}

Array logsumexp(const Array& x, const ReduceOptions& options) {
  const ReductionAxes reduced("logsumexp", x, options.axis, options.keepdims);
  const SumExp sum_exp = compute_sum_exp(x, reduced.axes);
  const Array result = record_gradient(
      sum_exp.maximum + log(sum_exp.sum), {x},
      [x, axes = reduced.axes, maximum = sum_exp.maximum](const Array& g, const Array& y) {
        // With an infinite result, the elements equal to it split the gradient, as in `max`.
        const Array weights = where(isinf(y), x == y, exp(x - maximum));
        const Array total = sum(weights, {.axis = axes, .keepdims = true});
        return Arrays{mask_unused_gradient(g, g * (weights / total))};
      });
  return reduced.finalize_output(result, get_floating_dtype(x.dtype()));
}

Array var(const Array& x, const VarianceOptions& options) {
  const ReductionAxes reduced("var", x, options.axis, options.keepdims);
  return reduced.finalize_output(compute_variance(x, reduced, options.correction),
                                 get_floating_dtype(x.dtype()));
}

Array std(const Array& x, const VarianceOptions& options) {
  const ReductionAxes reduced("std", x, options.axis, options.keepdims);
  const Array variance = compute_variance(x, reduced, options.correction);
  // As in PyTorch, constant data has a gradient of zero, not NaN.
  const Array deviation = record_gradient(
      sqrt(stop_gradient(variance)), {variance}, [](const Array& g, const Array& y) {
        return Arrays{where(y == 0, 0, mask_unused_gradient(g, g / (2 * y)))};
      });
  return reduced.finalize_output(deviation, get_floating_dtype(x.dtype()));
}

}  // namespace treadle
