// Metal Shading Language (MSL) code generation. Global buffers are bound from index 0 in
// `Kernel::buffers` order, followed by a struct of launch parameters, if any.
#pragma once

#include <string>

#include "treadle/lang/ir.h"

namespace treadle::codegen {

// Metal has 31 buffer indices, and one is reserved for the launch parameters.
inline constexpr int max_metal_buffers = 30;

std::string generate_msl(const lang::Kernel& kernel);

}  // namespace treadle::codegen
