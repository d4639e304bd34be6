// Standalone elementwise kernels (flat and tiled transpose), zero fill, and copies into regions.
#pragma once

#include "kernels/core/lowering_context.h"

namespace treadle::kernels {

// Evaluates and stores `output`, which must have no `Leaf::Kind::Result` leaf.
void emit_elementwise(LoweringContext& context, const OutputExpr& output);

// Zeroes the first `vector_count` 16-byte vectors of the buffer `slot`.
void emit_zero_fill(LoweringContext& context, int slot, int64_t vector_count);

// Copies input i into `regions[i]` of the output, in order. The regions must cover the output.
PrimitivePtr make_region_copy(const std::vector<Layout>& regions);

}  // namespace treadle::kernels
