// The CUDA implementation of Backend, on one stream of `context`.
#pragma once

#include "backends/cuda/driver.h"
#include "backends/cuda/nvrtc.h"
#include "runtime/backend.h"

namespace treadle::runtime::cuda {

std::unique_ptr<Backend> make_backend(RawContext context, NvrtcCompiler compiler);

}  // namespace treadle::runtime::cuda
