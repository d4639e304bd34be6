// Interruption of long waits for the device, such as on Ctrl-C in an interpreter.
#pragma once

namespace treadle {

// During a long wait in a read or in `synchronize`, the waiting thread calls `check` every 20 ms.
// If `check` throws, the exception propagates to the caller. The enqueued kernels continue to run,
// and a later call can wait for them.
void set_interrupt_check(void (*check)());

}  // namespace treadle
