#include "kernels/gemm/packed_operand.h"

#include <algorithm>

#include "ir/mma.h"
#include "kernels/core/cast_op.h"
#include "kernels/core/map.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Returns `input` as the packing kernel reads it. A final upcast is dropped, so that a float32 view
// of a 16-bit buffer is read in place. Without splitting, the result has the MMA's dtype.
InputExpr convert_for_packing(InputExpr input, MmaPrecision precision) {
  const ExprNode& last_node = input.nodes.back();
  const int previous_index = static_cast<int>(input.nodes.size()) - 2;
  if (last_node.op == &get_cast_op() && last_node.arguments[0] == previous_index &&
      last_node.dtype == float32 && itemsize(input.nodes[previous_index].dtype) == 2 &&
      is_floating(input.nodes[previous_index].dtype))
    input.nodes.pop_back();
  if (precision.split_count == 1 && input.get_dtype() != precision.dtype) {
    const int root_index = static_cast<int>(input.nodes.size()) - 1;
    input.nodes.push_back({&get_cast_op(), precision.dtype, 1, {root_index}});
  }
  return input;
}

F32 unpack_high_bf16(U32 word) { return bitcast<F32>(word & 0xffff0000U); }

// Terms are truncated, not rounded, so that all have the same sign and an overflowing product is
// not NaN. Only the last term can be infinite. It is multiplied only by the first term of the other
// operand, so an infinity is never multiplied by a low-order term that is zero.
U32 split_to_bf16x2(F32 low, F32 high, int split_index) {
  for (int i = 0; i < split_index; ++i) {
    const U32 word = truncate_to_bf16x2(low, high);
    low = low - bitcast<F32>(word << 16);
    high = high - unpack_high_bf16(word);
  }
  return split_index < 2 ? truncate_to_bf16x2(low, high) : pack_bf16x2(low, high);
}

template <int SplitIndex>
const ElementwiseOp& get_split_op() {
  const auto emit = [](std::span<const Value> x, DType) -> Value {
    return unpack_high_bf16(split_to_bf16x2(0, F32(x[0]), SplitIndex));
  };
  static const ElementwiseOp op(SplitIndex == 0 ? "split" : "rest", emit, std::array{float32},
                                bfloat16);
  return op;
}

bool is_vector_aligned(const Layout& layout, int vector_axis) {
  for (int axis = 0; axis < layout.shape.size(); ++axis) {
    const int64_t stride = layout.strides[axis];
    if (layout.shape[axis] > 1 &&
        (axis == vector_axis ? stride != 1 : stride % copy_vector_elements != 0))
      return false;
  }
  return layout.offset % copy_vector_elements == 0;
}

bool is_broadcast(const InputExpr& input, int axis) {
  return std::ranges::all_of(input.leaves, [&](const Leaf& leaf) {
    return !leaf.has_layout() || leaf.layout.strides[axis] == 0;
  });
}

}  // namespace

std::optional<MmaPrecision> select_mma_precision(const TargetDescription& device,
                                                 const GemmDTypes& dtypes) {
  if (device.features.matrix_instructions == MatrixInstructions::None ||
      dtypes.accumulator != float32)
    return std::nullopt;
  if (dtypes.allows_half_precision_mma()) return MmaPrecision{dtypes.input, 1};
  const MmaPrecision bf16x3{bfloat16, 3};
  return bf16x3.get_speedup(device) > 1 ? std::optional(bf16x3) : std::nullopt;
}

U32 pack_split_term(F32 low, F32 high, MmaPrecision precision, int split_index) {
  if (precision.split_count > 1) return split_to_bf16x2(low, high, split_index);
  return precision.dtype == float16 ? pack_f16x2(low, high) : pack_bf16x2(low, high);
}

PackedOperand::PackedOperand(const InputExpr& input, MmaPrecision precision, int vector_axis)
    : input_(convert_for_packing(input, precision)),
      precision_(precision),
      vector_axis_(vector_axis) {
  Shape shape = input.shape;
  shape[vector_axis_] = ceil_div(shape[vector_axis_], copy_vector_elements);
  vector_layout_ = {shape, shape};

  const Leaf& leaf = input_.leaves.front();
  if (precision.split_count == 1 && input_.nodes.size() == 1 && leaf.kind == Leaf::Kind::Buffer &&
      is_vector_aligned(leaf.layout, vector_axis_)) {
    for (int axis = 0; axis < shape.size(); ++axis)
      vector_layout_.strides[axis] =
          axis == vector_axis_ ? 1 : leaf.layout.strides[axis] / copy_vector_elements;
    vector_layout_.offset = leaf.layout.offset / copy_vector_elements;
    slots_ = {leaf.slot};
    return;
  }

  axis_order_ = get_complement_axes({vector_axis_}, shape.size()) + Dims{vector_axis_};
  int64_t stride = 1;
  for (int i = axis_order_.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(axis_order_[i]);
    const bool is_broadcast_axis = axis != vector_axis_ && is_broadcast(input_, axis);
    vector_layout_.strides[axis] =
        is_broadcast_axis ? 0 : std::exchange(stride, stride * shape[axis]);
  }
}

// Padding can make the packed buffer exceed `max_binding_bytes`.
bool PackedOperand::fits_binding_limit(const TargetDescription& device) const {
  return is_in_place() || 16 * vector_layout_.get_unique_element_count() <=
                              std::min<int64_t>(device.max_binding_bytes, INT32_MAX);
}

double PackedOperand::get_packing_bytes() const {
  const auto bytes_per_element =
      static_cast<double>(itemsize(input_.get_dtype())) + 2 * precision_.split_count;
  return is_in_place()
             ? 0
             : bytes_per_element * static_cast<double>(copy_vector_elements *
                                                       vector_layout_.get_unique_element_count());
}

void PackedOperand::emit_packing_kernel(LoweringContext& context) {
  if (is_in_place()) return;
  Layout packed_layout = vector_layout_.select_axes(axis_order_);
  OutputExpr output{input_.permute_axes(axis_order_)};
  for (int i = 0; i + 1 < axis_order_.size(); ++i) {
    if (packed_layout.strides[i] == 0) output.shape[i] = 1;
    packed_layout.strides[i] *= copy_vector_elements;
  }
  packed_layout.shape = output.shape;
  for (Leaf& leaf : output.leaves) {
    if (leaf.has_layout()) leaf.layout.shape = output.shape;
  }

  const int root_index = static_cast<int>(output.nodes.size()) - 1;
  const std::array split_ops{&get_split_op<0>(), &get_split_op<1>(), &get_split_op<2>()};
  for (int split_index = 0; split_index < precision_.split_count; ++split_index) {
    slots_.push_back(
        context
            .allocate_scratch(precision_.dtype,
                              {copy_vector_elements * vector_layout_.get_unique_element_count()})
            .output.stores[0]
            .slot);
    const int node_index =
        precision_.split_count == 1
            ? root_index
            : output.add(ExprNode{split_ops.at(split_index), bfloat16, 1, {root_index}});
    output.stores.push_back({node_index, slots_.back(), packed_layout});
  }
  emit_elementwise(context, output);
}

PackedOperand::Indexer PackedOperand::make_indexer(const Indexing& indexing) const {
  const int64_t axis_extent = input_.shape[vector_axis_];
  const int64_t vector_count = select_dims(vector_layout_.shape, indexing.back().axes).product();
  return [=, addresses = AddressCalculator(vector_layout_, indexing, false),
          vector_count_argument = add_size_argument(vector_count),
          vectors_per_row = add_size_argument(vector_layout_.shape[vector_axis_]),
          axis_extent_argument = add_size_argument(axis_extent)](const Index& index) -> CopySource {
    const U32 vector_column = index.back();
    const U32 index_in_row = vector_count == ceil_div(axis_extent, copy_vector_elements)
                                 ? vector_column
                                 : vector_column % vectors_per_row;
    const U32 byte_count =
        axis_extent % copy_vector_elements == 0
            ? 16
            : min(2 * (axis_extent_argument - index_in_row * copy_vector_elements), 16);
    Dims component;
    while (component.size() < std::ssize(index)) component.push_back(0);
    return {addresses.compute_address(index, component),
            select(vector_column < vector_count_argument, byte_count, 0)};
  };
}

PackedOperand::MatrixIndexer PackedOperand::make_matrix_indexer(const Dims& batch_axes,
                                                                const Dims& row_axes,
                                                                const Dims& vector_axes,
                                                                U32 batch) const {
  return [batch, indexer = make_indexer({{batch_axes}, {row_axes}, {vector_axes}}),
          row_count = add_size_argument(select_dims(vector_layout_.shape, row_axes).product())](
             U32 row, U32 vector_column) -> CopySource {
    const auto [index, byte_count] = indexer({batch, row, vector_column});
    return {index, select(row < row_count, byte_count, 0)};
  };
}

}  // namespace treadle::kernels
