// Process exit and `fork` handling. Drivers require that no work is in flight at exit, and must not
// be called in a forked child, which inherits their state and locks but not their threads.
#pragma once

#include "platform/process.h"

namespace treadle::runtime {

class Context;

// Throws DeviceError in a child that was forked after `register_fork_handler`.
void throw_if_forked();

// Call after the device of `context` is opened, so that the driver's exit handlers run after the
// synchronization.
void synchronize_at_exit(Context& context);

}  // namespace treadle::runtime
