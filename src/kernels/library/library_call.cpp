#include "kernels/library/library_call.h"

#include "kernels/core/cast_op.h"

namespace treadle::kernels {
namespace {

using runtime::LibraryAttention;
using runtime::LibraryGemm;

// Below this FLOP count, loading the library costs more time than its kernel can save.
constexpr double min_library_flops = 1e9;

bool is_unfused_leaf(const InputExpr& input, Leaf::Kind kind, DType dtype) {
  return input.nodes.size() == 1 && input.leaves[0].kind == kind && input.get_dtype() == dtype;
}

// True if the op has at least `min_library_flops`, is in half precision, and its epilogue only
// rounds the sums to `dtypes.output`.
bool can_use_library(const LoweringContext& context, const GemmDTypes& dtypes, double flops) {
  const OutputExpr& output = context.outputs[0];
  return context.can_call_libraries() && flops >= min_library_flops &&
         dtypes.allows_half_precision_mma() && output.nodes.size() == 2 &&
         output.nodes[1].op == &get_cast_op() && output.nodes[1].dtype == dtypes.output &&
         output.stores.size() == 1 && output.stores[0].node_index == 1;
}

std::optional<LibraryGemm::Matrix> match_library_matrix(const InputExpr& input, DType dtype) {
  if (!is_unfused_leaf(input, Leaf::Kind::Buffer, dtype)) return std::nullopt;
  const Leaf& leaf = input.leaves.front();
  const auto& [shape, strides, offset] = leaf.layout;
  const Layout batch =
      leaf.layout.select_axes(make_axis_range(0, shape.size() - 2)).coalesce_axes();
  const bool is_transposed = strides[-1] != 1;
  const int contiguous_axis = is_transposed ? -2 : -1;
  const LibraryGemm::Matrix matrix{is_transposed, strides[-3 - contiguous_axis],
                                   batch.shape.empty() ? 0 : batch.strides[0]};
  const bool is_supported =
      offset == 0 && batch.shape.size() <= 1 && strides[contiguous_axis] == 1 &&
      matrix.leading_dimension >= shape[contiguous_axis] && matrix.batch_stride >= 0;
  return is_supported ? std::optional(matrix) : std::nullopt;
}

// Views `layout` as (batch, heads, sequence, head_dim). cuDNN assumes that every row is aligned,
// and does not check it.
std::optional<Layout> reshape_to_bhsd(const Layout& layout) {
  constexpr int64_t alignment_elements = LibraryAttention::alignment / 2;
  constexpr int64_t max_head_count = 65535;  // the limit of a launch grid's y and z dimensions
  const Shape& shape = layout.shape;
  const int64_t head_count = shape.slice(0, shape.size() - 2).product();
  const int64_t batch = shape.size() > 3 ? shape[0] : 1;
  std::optional<Layout> view = reshape(layout, {batch, head_count / batch, shape[-2], shape[-1]});
  if (!view || view->strides[3] != 1 || shape[-1] % alignment_elements != 0 ||
      view->offset % alignment_elements != 0 || shape[-2] == 1 || head_count > max_head_count ||
      layout.get_storage_end() > max_indexable_elements)
    return std::nullopt;
  for (const int axis : {2, 1, 0}) {
    int64_t& stride = view->strides[axis];
    if (view->shape[axis] == 1)
      stride = view->get_storage_span();  // unused, but the library validates it
    if (stride < shape[-1] || stride % alignment_elements != 0) return std::nullopt;
  }
  return view;
}

}  // namespace

std::optional<LibraryGemm> match_library_gemm(const LoweringContext& context,
                                              const GemmDTypes& dtypes) {
  const OutputExpr& output = context.outputs[0];
  const DType dtype = dtypes.input;
  const int64_t k = context.inputs[0].shape[-1];
  if (!can_use_library(context, dtypes,
                       2 * static_cast<double>(k) * static_cast<double>(output.shape.product())) ||
      !output.stores[0].layout.is_contiguous())
    return std::nullopt;
  const auto a = match_library_matrix(context.inputs[0], dtype);
  const auto b = match_library_matrix(context.inputs[1], dtype);
  if (!a || !b) return std::nullopt;
  const int64_t m = output.shape[-2];
  const int64_t n = output.shape[-1];
  return LibraryGemm{dtype, output.shape.product() / (m * n), m, n, k, *a, *b};
}

std::optional<LibraryAttention> match_library_attention(const LoweringContext& context,
                                                        const GemmDTypes& dtypes, double flops) {
  const bool stores_statistics =
      !context.outputs[1].stores.empty() || !context.outputs[2].stores.empty();
  const bool has_mask = context.inputs.size() > 4;
  if (!can_use_library(context, dtypes, flops) || has_mask || stores_statistics ||
      !is_unfused_leaf(context.inputs[3], Leaf::Kind::Scalar, float32))
    return std::nullopt;
  LibraryAttention attention{dtypes.input, {}};
  for (size_t i = 0; i < 3; ++i) {
    if (!is_unfused_leaf(context.inputs[i], Leaf::Kind::Buffer, attention.dtype))
      return std::nullopt;
    Layout& layout = attention.layouts.at(i) = context.inputs[i].leaves[0].layout;
    // Grouped-query attention: collapse a broadcast head axis of the key and value to size 1.
    const int head_axis = layout.shape.size() - 3;
    if (i != 0 && head_axis >= 0 && layout.strides[head_axis] == 0)
      layout = layout.slice_axis(head_axis, 0, 1);
  }
  attention.layouts[3] = context.outputs[0].stores[0].layout;
  for (Layout& layout : attention.layouts) {
    const std::optional<Layout> view = reshape_to_bhsd(layout);
    if (!view) return std::nullopt;
    layout = *view;
  }
  return attention;
}

}  // namespace treadle::kernels
