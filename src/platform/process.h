// Process identity and `fork` detection.
#pragma once

namespace treadle {

int get_process_id();

// After this call, `is_forked_child` returns true in every child that this process forks. Call it
// after loading each driver, so that a child's `exit` can prepare for the driver's exit handlers.
void register_fork_handler();
bool is_forked_child();

}  // namespace treadle
