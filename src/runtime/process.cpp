#include "runtime/process.h"

#include <atomic>
#include <cstdlib>

#include "base/check.h"
#include "runtime/context.h"

namespace treadle::runtime {
namespace {

// A node of an append-only list. It is trivially destructible because exit handlers read it.
struct ContextListNode {
  Context& context;
  const ContextListNode* next;
};
std::atomic<const ContextListNode*> open_contexts = nullptr;

void synchronize_open_contexts() {
  if (is_forked_child()) return;
  for (const ContextListNode* node = open_contexts; node != nullptr; node = node->next) {
    try {
      node->context.synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no caller to report to at exit
    }
  }
}

// A driver that compiles lazily registers its exit handlers after Treadle's, so they run first.
// Thread-local destructors run before all exit handlers, so the thread that loads the library also
// synchronizes from one.
bool synchronize_at_thread_exit() noexcept {
  struct ThreadExitGuard {
    ~ThreadExitGuard() { synchronize_open_contexts(); }
  };
  thread_local const ThreadExitGuard guard;
  return true;
}
[[maybe_unused]] const bool is_thread_exit_guard_registered = synchronize_at_thread_exit();

}  // namespace

void throw_if_forked() {
  if (!is_forked_child()) return;
  throw_error<DeviceError>(
      "a GPU cannot be used after fork: start the process with multiprocessing's 'spawn' or "
      "'forkserver' method");
}

void synchronize_at_exit(Context& context) {
  auto* const node = new ContextListNode{context, open_contexts};
  while (!open_contexts.compare_exchange_weak(node->next, node)) {
  }
  std::atexit(synchronize_open_contexts);
  register_fork_handler();
}

}  // namespace treadle::runtime
