// GPU warm-up for benchmarks. An idle GPU lowers its clock frequency (an H100 to a fifth), and
// needs a few tenths of a second of load to restore it. Timings during that ramp are biased toward
// the last candidate.
#pragma once

#include "runtime/context.h"

namespace treadle::autotune {

// Runs a busy kernel until its time is within 15% of the minimum measured on this device, for at
// most 400 ms. The first call takes the full 400 ms. Does nothing on a software device.
void warm_up_device(runtime::Context& context);

// Enqueues a kernel that runs for about `seconds`. The host enqueues the next launches meanwhile,
// so their timings exclude launch latency.
void enqueue_busy_kernel(runtime::Context& context, double seconds);

}  // namespace treadle::autotune
