// Matrix multiplication, tensor contraction and the linear layer, with their gradients.
#include "kernels/gemm/gemm.h"

#include "ops/elementwise/elementwise.h"
#include "ops/linalg/gemm_dtypes.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"
#include "treadle/linalg.h"
#include "treadle/nn/functional.h"
#include "treadle/reduction.h"

namespace treadle {

using namespace ops;
using kernels::GemmDTypes;

namespace {

DType get_matmul_dtype(std::string_view op, std::span<const Array> operands) {
  const DType dtype = promote_dtypes(op, operands);
  if (dtype == bool_) throw_error<TypeError>("{}: unsupported dtype bool", op);
  return dtype;
}

// Kernels load a half-precision operand as float32, so it needs no cast.
Array to_gemm_operand(const Array& x, DType dtype) {
  return is_floating(dtype) && x.dtype() == dtype ? x : astype(x, get_accumulator_dtype(dtype));
}

Array compute_dot(const Array& a, const Array& b, int64_t axis, DType dtype) {
  return sum(astype(a, get_accumulator_dtype(dtype)) * astype(b, get_accumulator_dtype(dtype)),
             {.axis = axis, .dtype = get_accumulator_dtype(dtype)});
}

// Multiplies matrices with equal batch shapes. The result has `dtypes.accumulator`.
Array compute_batched_matmul(const Array& a, const Array& b, const GemmDTypes& dtypes) {
  const int64_t m = a.shape(-2);
  const int64_t n = b.shape(-1);
  const DType dtype = dtypes.accumulator;
  // Skinny shapes would leave most of a GEMM tile unused. A fused reduction is memory-bound.
  const bool is_skinny = std::min(m, n) == 1 || m * n <= 32 || a.shape(-1) == 1;
  const Array result =
      is_skinny && a.ndim() < max_rank && n <= max_elements / std::max<int64_t>(a.size(), 1)
          ? compute_dot(expand_dims(stop_gradient(a), -1), expand_dims(stop_gradient(b), -3), -2,
                        dtype)
          : call_primitive("matmul", kernels::make_matmul(dtypes), {a, b},
                           {{dtype, a.shape().slice(0, a.ndim() - 1) + Shape{n}}})[0];

  // Each gradient has the layout of its operand, so that the optimizer update can fuse with it.
  return record_gradient(result, {a, b}, [a, b, dtypes](const Array& g, const Array&) {
    const GemmDTypes gradient_dtypes = dtypes.get_gradient_dtypes();
    const auto matmul_in_layout_of = [&](const Array& operand, const Array& left,
                                         const Array& right) {
      return get_layout(operand).get_innermost_axis() == operand.ndim() - 2
                 ? compute_batched_matmul(right.mT(), left.mT(), gradient_dtypes).mT()
                 : compute_batched_matmul(left, right, gradient_dtypes);
    };
    return Arrays{matmul_in_layout_of(a, g, b.mT()), matmul_in_layout_of(b, a.mT(), g)};
  });
}

// `matmul` in the accumulator dtype, before the caller rounds it to `output_dtype`.
Array compute_unrounded_matmul(std::string_view op, const Array& x1, const Array& x2,
                               DType output_dtype) {
  if (x1.ndim() == 0 || x2.ndim() == 0)
    throw_error("{}: x1 and x2 must have rank >= 1, got shapes {} and {}", op, x1.shape(),
                x2.shape());
  const Array a = to_gemm_operand(x1.ndim() == 1 ? expand_dims(x1, 0) : x1, output_dtype);
  const Array b = to_gemm_operand(x2.ndim() == 1 ? expand_dims(x2, 1) : x2, output_dtype);
  GemmDTypes dtypes = make_gemm_dtypes(output_dtype);
  if (a.dtype() != output_dtype || b.dtype() != output_dtype) dtypes.input = dtypes.accumulator;
  if (a.shape(-1) != b.shape(-2)) {
    throw_error("{}: x1.shape[-1] ({}) must equal x2.shape[{}] ({}), got shapes {} and {}", op,
                a.shape(-1), x2.ndim() == 1 ? 0 : -2, b.shape(-2), x1.shape(), x2.shape());
  }

  const auto get_batch_shape = [](const Array& x) { return x.shape().slice(0, x.ndim() - 2); };
  const auto get_matrix_shape = [](const Array& x) {
    return x.shape().slice(x.ndim() - 2, x.ndim());
  };
  const Shape batch = broadcast_shapes(op, get_batch_shape(a), get_batch_shape(b));
  Shape shape = batch;
  if (x1.ndim() > 1) shape.push_back(a.shape(-2));
  if (x2.ndim() > 1) shape.push_back(b.shape(-1));
  check_shape(op, shape);

  // If `b` is a single matrix, fold the batch axes of `a` into M.
  if (get_batch_shape(b).product() == 1) {
    return reshape(compute_batched_matmul(reshape(a, {batch.product() * a.shape(-2), a.shape(-1)}),
                                          reshape(b, get_matrix_shape(b)), dtypes),
                   shape);
  }
  return reshape(compute_batched_matmul(broadcast_to(a, batch + get_matrix_shape(a)),
                                        broadcast_to(b, batch + get_matrix_shape(b)), dtypes),
                 shape);
}

Array compute_matmul(std::string_view op, const Array& x1, const Array& x2) {
  const DType dtype = get_matmul_dtype(op, std::array{x1, x2});
  return astype(compute_unrounded_matmul(op, x1, x2, dtype), dtype);
}

void check_linear(std::string_view op, const Array& input, const Array& weight) {
  if (weight.ndim() != 2)
    throw_error("{}: weight must have rank 2, got shape {}", op, weight.shape());
  if (input.ndim() == 0)
    throw_error("{}: input must have rank >= 1, got shape {}", op, input.shape());
  if (input.shape(-1) != weight.shape(1)) {
    throw_error("{}: input.shape[-1] ({}) must equal weight.shape[1] ({}), got shapes {} and {}",
                op, input.shape(-1), weight.shape(1), input.shape(), weight.shape());
  }
}

}  // namespace

Array matmul(const Array& x1, const Array& x2) { return compute_matmul("matmul", x1, x2); }

Array vecdot(const Array& x1, const Array& x2, int64_t axis) {
  const DType dtype = get_matmul_dtype("vecdot", std::array{x1, x2});
  const Array a = moveaxis(x1, normalize_axis("vecdot", axis, x1.ndim()), -1);
  const Array b = moveaxis(x2, normalize_axis("vecdot", axis, x2.ndim()), -1);
  if (a.shape(-1) != b.shape(-1))
    throw_error("vecdot: x1.shape[{0}] ({1}) must equal x2.shape[{0}] ({2})", axis, a.shape(-1),
                b.shape(-1));
  return astype(compute_dot(a, b, -1, dtype), dtype);
}

Array tensordot(const Array& x1, const Array& x2, int64_t axes) {
  if (axes < 0 || axes > std::min(x1.ndim(), x2.ndim()))
    throw_error("tensordot: axes ({}) must be in [0, {}] for shapes {} and {}", axes,
                std::min(x1.ndim(), x2.ndim()), x1.shape(), x2.shape());
  const int count = static_cast<int>(axes);
  return tensordot(x1, x2, make_axis_range(x1.ndim() - count, x1.ndim()),
                   make_axis_range(0, count));
}

Array tensordot(const Array& x1, const Array& x2, const Dims& axes1, const Dims& axes2) {
  const Dims contracted_axes1 = normalize_axes("tensordot", axes1, x1.ndim());
  const Dims contracted_axes2 = normalize_axes("tensordot", axes2, x2.ndim());
  const Shape contracted_shape = select_dims(x1.shape(), contracted_axes1);
  if (contracted_shape != select_dims(x2.shape(), contracted_axes2))
    throw_error("tensordot: axes {} of {} do not match axes {} of {}", axes1, x1.shape(), axes2,
                x2.shape());
  const Dims free_axes1 = get_complement_axes(contracted_axes1, x1.ndim());
  const Dims free_axes2 = get_complement_axes(contracted_axes2, x2.ndim());
  const Shape free_shape1 = select_dims(x1.shape(), free_axes1);
  const Shape free_shape2 = select_dims(x2.shape(), free_axes2);
  const Array a = reshape(permute_dims(x1, free_axes1 + contracted_axes1),
                          {free_shape1.product(), contracted_shape.product()});
  const Array b = reshape(permute_dims(x2, contracted_axes2 + free_axes2),
                          {contracted_shape.product(), free_shape2.product()});
  return reshape(compute_matmul("tensordot", a, b), free_shape1 + free_shape2);
}

Array nn::linear(const Array& input, const Array& weight, const std::optional<Array>& bias) {
  check_linear("linear", input, weight);
  const Array x = cast_to_weight_dtype(input, weight);
  if (!bias) return compute_matmul("linear", x, weight.mT());
  if (bias->shape() != Shape{weight.shape(0)})
    throw_error("linear: bias must have shape ({},) for weight.shape {}, got {}", weight.shape(0),
                weight.shape(), bias->shape());
  const DType dtype = get_matmul_dtype("linear", std::array{x, weight, *bias});
  return astype(compute_unrounded_matmul("linear", x, weight.mT(), dtype) + *bias, dtype);
}

nn::LayerGradients nn::linear_backward(const Array& grad_output, const Array& input,
                                       const Array& weight) {
  for (const Array& x : {grad_output, input, weight}) require_floating("linear_backward", x);
  check_linear("linear_backward", input, weight);
  const Shape batch = input.shape().slice(0, input.ndim() - 1);
  if (grad_output.shape() != batch + Shape{weight.shape(0)}) {
    throw_error("linear_backward: grad_output.shape {} must equal the output shape {}",
                grad_output.shape(), batch + Shape{weight.shape(0)});
  }
  const Array g =
      reshape(cast_to_weight_dtype(grad_output, weight), {batch.product(), weight.shape(0)});
  return {matmul(reshape(g, grad_output.shape()), weight),
          matmul(g.mT(),
                 reshape(cast_to_weight_dtype(input, weight), {batch.product(), weight.shape(1)})),
          sum(g, {.axis = 0})};
}

}  // namespace treadle
