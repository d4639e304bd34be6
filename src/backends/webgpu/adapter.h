// WebGPU adapter enumeration and capabilities.
#pragma once

#include "runtime/backend.h"

namespace treadle::runtime::webgpu {

// Discrete GPUs first, software rasterizers last. Throws DeviceError if there are none.
std::vector<std::unique_ptr<Adapter>> enumerate_adapters();

}  // namespace treadle::runtime::webgpu
