// Softmax: one fused kernel if a row fits in registers, else a reduction and an elementwise op.
#include "kernels/reduce/rowwise.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduction/reduction.h"
#include "treadle/gradient.h"
#include "treadle/nn/functional.h"

namespace treadle::nn {

using namespace ops;

namespace {

// As in PyTorch, a rank-0 input accepts `dim` 0 or -1.
Dims get_softmax_axes(std::string_view op, const Array& x, int64_t dim) {
  const int axis = normalize_axis(op, dim, std::max(x.ndim(), 1));
  return x.ndim() == 0 ? Dims{} : Dims{axis};
}

Array compute_softmax_backward(const Array& g, const Array& y, const Dims& axes, bool is_log) {
  if (kernels::can_use_rowwise_kernel(result_type(g.dtype(), y.dtype()), y.shape(), axes) &&
      !is_tracked(g) && !is_tracked(y)) {
    return call_primitive("softmax_backward", kernels::make_softmax_backward(axes, is_log), {g, y},
                          {{float32, y.shape()}})[0];
  }
  const Array float_gradient = to_float_compute_dtype(g);
  const Array row_sum =
      sum(is_log ? float_gradient : float_gradient * y, {.axis = axes, .keepdims = true});
  return is_log ? float_gradient - exp(y) * row_sum : y * (float_gradient - row_sum);
}

Array compute_decomposed_softmax(const Array& x, const Dims& axes, bool is_log) {
  const auto [row_max, exp_sum] = compute_sum_exp(x, axes);
  // An infinite element makes its entire row NaN, as in the fused kernel and in PyTorch.
  const Array row_sum = where(isinf(exp_sum), lang::not_a_number, exp_sum);
  const Array shifted = stop_gradient(x) - row_max;
  return is_log ? shifted - log(row_sum) : exp(shifted) * reciprocal(row_sum);
}

Array compute_softmax(std::string_view op, const Array& x, int64_t dim, bool is_log) {
  require_floating(op, x);
  const Dims axes = get_softmax_axes(op, x, dim);
  const Array y =
      kernels::can_use_rowwise_kernel(x.dtype(), x.shape(), axes)
          ? call_primitive(op, kernels::make_softmax(axes, is_log), {x}, {{float32, x.shape()}})[0]
          : compute_decomposed_softmax(x, axes, is_log);
  return astype(record_gradient(y, {x},
                                [=](const Array& g, const Array& result) {
                                  return Arrays{compute_softmax_backward(g, result, axes, is_log)};
                                }),
                x.dtype());
}

}  // namespace

Array softmax(const Array& input, int64_t dim) {
  return compute_softmax("softmax", input, dim, false);
}
Array log_softmax(const Array& input, int64_t dim) {
  return compute_softmax("log_softmax", input, dim, true);
}

Array softmax_backward(const Array& grad_output, const Array& output, int64_t dim) {
  require_floating("softmax_backward", grad_output);
  require_floating("softmax_backward", output);
  require_same_shape("softmax_backward", grad_output, output);
  return astype(compute_softmax_backward(grad_output, output,
                                         get_softmax_axes("softmax_backward", output, dim), false),
                result_type(grad_output.dtype(), output.dtype()));
}

}  // namespace treadle::nn
