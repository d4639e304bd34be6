// CUDA device enumeration and capabilities.
#pragma once

#include "runtime/backend.h"

namespace treadle::runtime::cuda {

// In device ordinal order. Throws DeviceError, with the reason, if there are no devices.
std::vector<std::unique_ptr<Adapter>> enumerate_adapters();

}  // namespace treadle::runtime::cuda
