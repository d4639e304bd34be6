// A fused op: a primitive with its prologues and epilogues, or a purely elementwise kernel. It
// references no buffer and no scalar value, so its lowering can be cached and autotuned.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

// The maximum number of `dtype` elements that one buffer binding can address.
int64_t get_max_binding_elements(const Capabilities& device, DType dtype);
// The element offset at which the binding for `layout` starts.
int64_t get_binding_start(const Capabilities& device, DType dtype, const Layout& layout);

struct FusedOp {
  PrimitivePtr primitive;  // null for an elementwise op, which has one output and no inputs
  std::vector<InputExpr> inputs{};
  std::vector<OutputExpr> outputs{};
  int call_id = -1;  // the graph node of `primitive`; not part of the key

  void for_each_leaf(const std::function<void(const Leaf&)>& visit) const;
  void for_each_buffer(const BufferVisitor& visit) const;
  int get_buffer_count() const;
  Digest compute_key() const;

  // Renumbers the slots from zero in order of first use, and returns the original slots. Each bound
  // range of a buffer gets its own slot, and layout offsets become relative to the range's start.
  struct OriginalSlots {
    std::vector<std::pair<int, int64_t>> buffers;  // slot, and binding offset in bytes
    std::vector<int> scalars;
  };
  OriginalSlots renumber_slots(const Capabilities& device);

  // Both require a prior call of `renumber_slots`.
  int get_slot_count() const;
  LoweredOp lower(const LoweringOptions& options) const;
};

}  // namespace treadle::kernels
