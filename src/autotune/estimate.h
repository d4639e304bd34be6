// Estimates the GPU time of launches without running them.
#pragma once

#include "runtime/context.h"

namespace treadle::autotune {

// Returns the total time of `launches`, assuming that they are enqueued back to back.
double estimate_seconds(runtime::Context& context, std::span<const runtime::Launch> launches);

}  // namespace treadle::autotune
