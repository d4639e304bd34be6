#include "kernels/core/fused_op.h"

#include <algorithm>
#include <map>

#include "kernels/core/map.h"

namespace treadle::kernels {

int64_t get_max_binding_elements(const Capabilities& device, DType dtype) {
  return std::min(device.max_binding_bytes / get_byte_count(dtype), max_indexable_elements);
}

int64_t get_binding_start(const Capabilities& device, DType dtype, const Layout& layout) {
  const int64_t alignment = runtime::BufferRange::alignment / get_byte_count(dtype);
  return layout.get_storage_end() <= get_max_binding_elements(device, dtype)
             ? 0
             : layout.get_storage_begin() / alignment * alignment;
}

void FusedOp::for_each_leaf(const std::function<void(const Leaf&)>& visit) const {
  for (const InputExpr& input : inputs) std::ranges::for_each(input.leaves, visit);
  for (const OutputExpr& output : outputs) std::ranges::for_each(output.leaves, visit);
}

void FusedOp::for_each_buffer(const BufferVisitor& visit) const {
  for (const InputExpr& input : inputs) input.for_each_buffer(visit);
  for (const OutputExpr& output : outputs) output.for_each_buffer(visit);
}

int FusedOp::get_buffer_count() const {
  int count = primitive ? primitive->traits.extra_buffer_count : 0;
  for (const InputExpr& input : inputs) count += input.get_buffer_count();
  for (const OutputExpr& output : outputs)
    count += output.get_buffer_count() + static_cast<int>(output.stores.size());
  return count;
}

Digest FusedOp::compute_key() const {
  Hasher hasher;
  hasher.add(primitive ? primitive->key : Digest{}, inputs.size());
  for (const InputExpr& input : inputs) hash_expression(hasher, input);
  for (const OutputExpr& output : outputs) hash_expression(hasher, output);
  return hasher.finish();
}

FusedOp::OriginalSlots FusedOp::renumber_slots(const Capabilities& device) {
  OriginalSlots original_slots;
  std::map<std::pair<int, int64_t>, int> buffers;
  std::map<int, int> scalars;
  const auto assign_slot = [](const auto& original, auto& new_slots, auto& originals) {
    const auto [entry, is_new] =
        new_slots.try_emplace(original, static_cast<int>(originals.size()));
    if (is_new) originals.push_back(original);
    return entry->second;
  };
  const auto renumber_buffer = [&](int& slot, DType dtype, Layout& layout) {
    const int64_t start = get_binding_start(device, dtype, layout);
    layout.offset -= start;
    slot =
        assign_slot(std::pair(slot, get_byte_count(dtype, start)), buffers, original_slots.buffers);
  };
  const auto renumber_leaves = [&](Expression& expression) {
    for (Leaf& leaf : expression.leaves) {
      if (leaf.kind == Leaf::Kind::Buffer) renumber_buffer(leaf.slot, leaf.dtype, leaf.layout);
      if (leaf.kind == Leaf::Kind::Scalar)
        leaf.slot = assign_slot(leaf.slot, scalars, original_slots.scalars);
    }
  };
  std::ranges::for_each(inputs, renumber_leaves);
  std::ranges::for_each(outputs, renumber_leaves);
  for (OutputExpr& output : outputs) {
    for (Store& store : output.stores)
      renumber_buffer(store.slot, output.nodes[store.node_index].dtype, store.layout);
  }
  return original_slots;
}

int FusedOp::get_slot_count() const {
  int count = 0;
  for_each_buffer([&](int slot, DType, const Layout&) { count = std::max(count, slot + 1); });
  return count;
}

LoweredOp FusedOp::lower(const LoweringOptions& options) const {
  LoweringContext context(options, inputs, outputs, get_slot_count());
  if (primitive) {
    primitive->lower(context);
  } else {
    emit_elementwise(context, outputs[0]);
  }
  return std::move(context).take_result();
}

}  // namespace treadle::kernels
