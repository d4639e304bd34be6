// Eager evaluation of the lazy graph. The caller of each function must hold no lock.
#pragma once

#include "graph/node.h"

namespace treadle::graph {

// Launches the work for those of `nodes` that are pending, and marks them as materialized.
void evaluate(std::vector<NodePtr> nodes);

// Evaluates `updates`, which are distinct unshared pending nodes on one device, as one transaction:
// if an index check that any of them depends on fails, each gets the contents of the same element
// of `previous`, which is a valid materialized node of the same size.
void evaluate_updates(std::span<const NodePtr> updates, std::span<const NodePtr> previous);

// Evaluates a new node if its pending graph exceeds the limit on depth or on retained memory.
void evaluate_if_over_limit(const NodePtr& node);

bool depends_on_placeholder(const NodePtr& node);
// Materializes `placeholder` with the elements of `value`, so that its consumers can be evaluated.
void fill_placeholder(Node& placeholder, const Operand& value);

// Returns `operand` as the full view of a node that has, or can get, a buffer.
Operand make_contiguous(const Operand& operand);

}  // namespace treadle::graph
