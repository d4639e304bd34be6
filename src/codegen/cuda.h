// CUDA C++ code generation. A kernel includes no header. Its arguments are the global buffers, in
// `Kernel::buffers` order, then a struct of launch parameters, if any. Shared memory is dynamic.
#pragma once

#include <string>

#include "treadle/lang/ir.h"

namespace treadle::codegen {

std::string generate_cuda(const lang::Kernel& kernel);

// The required NVRTC or nvcc options. The first is `-arch`.
std::vector<std::string> get_cuda_options(int architecture);

}  // namespace treadle::codegen
