// Inline PTX wrappers for instructions that CUDA C++ exposes only through headers, or not at all.
#pragma once

#include <optional>
#include <string>

#include "treadle/lang/ir.h"

namespace treadle::codegen {

struct Intrinsic {
  std::string name, definition;
};

// The wrapper function that implements `instruction`, or nullopt if it needs none.
std::optional<Intrinsic> find_intrinsic(const lang::Instruction& instruction,
                                        const lang::Code& code);

}  // namespace treadle::codegen
