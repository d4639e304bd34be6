// Partitioning of a fused op that exceeds the device's binding size or 32-bit indexing.
#pragma once

#include "kernels/core/fused_op.h"

namespace treadle::kernels {

// Returns the ops to run in order; usually just `fused_op`. `buffer_bytes` holds the size of each
// slot's buffer, and the sizes of new temporaries are appended to it. Throws MemoryError if the
// axes that cannot be split exceed the limits.
std::vector<FusedOp> partition_fused_op(FusedOp fused_op, const Capabilities& device,
                                        std::vector<int64_t>& buffer_bytes);

}  // namespace treadle::kernels
