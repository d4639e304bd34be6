#include "ir/uniformity.h"

#include <algorithm>

#include "base/check.h"

namespace treadle::lang {
namespace {

bool is_collective(Op op) { return op == Op::Barrier || op == Op::ShuffleXor; }

// One dataflow pass. A value is divergent if it may differ between threads, and a block if only
// some threads may execute it. Returns whether `is_divergent` changed.
bool propagate_divergence(const Kernel& kernel, std::vector<bool>& is_divergent) {
  bool changed = false;
  const auto mark_divergent = [&](Id id) {
    changed = changed || !is_divergent[id];
    is_divergent[id] = true;
  };
  std::vector<Id> block_stack;
  for (Id id = 0; id < kernel.code.size(); ++id) {
    const Instruction& instruction = kernel.code[id];
    const Op op = instruction.op;
    const auto is_value_divergent = [&](Id other) -> bool { return is_divergent[other]; };
    const bool in_divergent_block = std::ranges::any_of(block_stack, is_value_divergent);
    if (is_collective(op) && in_divergent_block) {
      throw_error(
          "kernel {}: a barrier or shuffle is under a condition that may differ between threads",
          kernel.name);
    }
    if (op == Op::ThreadIndex || op == Op::Load || op == Op::ShuffleXor || is_atomic(op) ||
        std::ranges::any_of(instruction.get_operands(), is_value_divergent))
      mark_divergent(id);
    if (op == Op::Assign && (in_divergent_block || is_divergent[id]))
      mark_divergent(instruction.operand_ids[0]);
    if (op == Op::Break && in_divergent_block)
      mark_divergent(*std::find_if(block_stack.rbegin(), block_stack.rend(),
                                   [&](Id block) { return kernel.code[block].op == Op::Loop; }));
    if (op == Op::If || op == Op::For || op == Op::Loop) block_stack.push_back(id);
    if (op == Op::End) block_stack.pop_back();
  }
  return changed;
}

}  // namespace

void check_uniformity(const Kernel& kernel) {
  // Iterates to a fixed point, because loops propagate divergence to earlier instructions.
  for (std::vector<bool> is_divergent(kernel.code.size());
       propagate_divergence(kernel, is_divergent);) {
  }
}

}  // namespace treadle::lang
