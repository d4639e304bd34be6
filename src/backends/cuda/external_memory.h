// The CUDA implementation of ExternalMemoryInterop, which orders streams with events.
#pragma once

#include "backends/cuda/launch_queue.h"
#include "runtime/external_memory.h"

namespace treadle::runtime::cuda {

// `context` must be current.
std::unique_ptr<ExternalMemoryInterop> make_external_memory_interop(RawContext context,
                                                                    RawStream stream,
                                                                    LaunchQueue& launch_queue);

}  // namespace treadle::runtime::cuda
