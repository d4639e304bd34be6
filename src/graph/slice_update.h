// Slice assignment, with store-to-load forwarding.
//
// `x[i] = row` is a region copy whose first input is the previous version of x. The compiler folds
// a chain of these into one output buffer (compiler/copy_folding.h), provided that nothing else
// reads the intermediate versions. So a read between two writes, as in `x[i] = f(x[i - 1])`, is
// redirected here to the values that were assigned, or to the array at the start of the chain.
#pragma once

#include "graph/node.h"

namespace treadle::graph {

// Returns `base` with `values` written to `region`, which indexes its row-major order.
Operand make_slice_update(const Operand& base, Operand values, const Layout& region);

// If `view` is a view of a pending `make_slice_update`, returns the same elements without depending
// on that node. Returns nullopt if it is not, or if that would cost more than copying the array.
std::optional<Operand> forward_slice_updates(const Operand& view);

}  // namespace treadle::graph
