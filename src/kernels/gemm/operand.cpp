#include "kernels/gemm/operand.h"

#include "treadle/lang/control.h"

namespace treadle::kernels {

using namespace lang;

GemmOperand::LoadOrder get_load_order(const InputExpr& input, const Dims& k_axes) {
  const Major major = k_axes.contains(input.get_fastest_axis()) ? Major::K : Major::MN;
  return {major, major};
}

GemmOperand make_operand(const InputExpr& input, const Dims& batch_axes, const Dims& mn_axes,
                         const Dims& k_axes, U32 batch) {
  const GemmOperand::LoadOrder load_order = get_load_order(input, k_axes);
  const int mn_width = load_order.vector_major == Major::MN ? vector_width : 1;
  const Reader reader(input,
                      {{batch_axes}, {mn_axes, mn_width}, {k_axes, vector_width / mn_width}});
  return {load_order, [=](U32 mn, U32 k) { return reader({batch, mn, k}); },
          select_dims(input.shape, mn_axes).product()};
}

std::vector<ThreadLoad> ThreadLoad::partition_tile(const OperandTile& operand_tile, int block_mn,
                                                   int block_k) {
  const GemmOperand& operand = operand_tile.operand;
  const int mn_width = operand.load_order.vector_major == Major::MN ? vector_width : 1;
  const int vector_count = block_mn * block_k / vector_width;
  const int thread_count = workgroup_size();
  const bool threads_are_mn_major = operand.load_order.thread_major == Major::MN;
  const int minor_extent =
      threads_are_mn_major ? block_mn / mn_width : block_k * mn_width / vector_width;
  // Out-of-range M or N indices are clamped. The epilogue never stores their results.
  const U32 last_mn = add_size_argument((operand.mn_extent - 1) / mn_width * mn_width);

  std::vector<ThreadLoad> thread_loads;
  for (int first_vector = 0; first_vector < vector_count; first_vector += thread_count) {
    const U32 thread = vector_count < thread_count ? thread_index() % vector_count : thread_index();
    const U32 inner_index = thread % minor_extent + first_vector % minor_extent;
    const U32 outer_index = thread / minor_extent + first_vector / minor_extent;
    const U32 unclamped_mn =
        operand_tile.mn_offset + (threads_are_mn_major ? inner_index : outer_index) * mn_width;
    thread_loads.push_back(
        {operand, threads_are_mn_major ? inner_index : outer_index,
         threads_are_mn_major ? outer_index : inner_index,
         operand.mn_extent % block_mn == 0 ? unclamped_mn : min(unclamped_mn, last_mn)});
  }
  return thread_loads;
}

Values ThreadLoad::load_global(U32 k_offset, const std::optional<U32>& k_end) const {
  const U32 unclamped_k = k_offset + tile_k * get_k_width();
  return operand_->load(
      global_mn_,
      k_end ? min(unclamped_k, (*k_end - 1) / get_k_width() * get_k_width()) : unclamped_k);
}

Values ThreadLoad::zero_out_of_bounds(Values loaded, U32 k_offset,
                                      const std::optional<U32>& k_end) const {
  for (int i = 0; k_end && i < vector_width; ++i) {
    loaded[i] = select(k_offset + tile_k * get_k_width() + i % get_k_width() < *k_end, loaded[i],
                       make_constant(loaded[i].get_type(), 0));
  }
  return loaded;
}

}  // namespace treadle::kernels
