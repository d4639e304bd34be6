// Lowers I64 and U64 instructions to pairs of U32, since portable WGSL has no 64-bit integers. The
// builder does this as it records, for every target, so words are constant-folded separately and an
// unused word is dead code. F64 arithmetic is native, but F64 values are shuffled as words too.
#pragma once

#include <optional>

#include "treadle/lang/ir.h"

namespace treadle::lang {

// `instruction` must have a 64-bit result or operand. Emits its replacement into the current
// builder and returns the result, or returns nullopt if it needs no lowering.
std::optional<Id> lower_64_bit(const Instruction& instruction);

}  // namespace treadle::lang
