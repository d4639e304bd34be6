// Interruptible waits. Any driver call may block and none can be cancelled, so a long wait runs on
// a detached thread while the caller polls the interrupt check.
#include "treadle/interrupt.h"

#include <atomic>
#include <future>
#include <thread>

#include "runtime/context.h"

namespace treadle {
namespace {

constexpr std::chrono::milliseconds poll_interval{20};

// The round trip to another thread costs 0.4 ms in a virtual machine, which is negligible for a
// wait of at least `min_interruptible_seconds`. Estimates are for the reference GPU; a software
// device is thousands of times slower.
constexpr double min_interruptible_seconds = 40e-3;
constexpr double software_slowdown = 2000;

std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void runtime::Context::wait_interruptibly() {
  const auto check = interrupt_check.load();
  if (check == nullptr) return;
  const double slowdown = get_capabilities().is_software ? software_slowdown : 1;
  if (const auto lock = acquire_lock(); pending_gpu_seconds_ * slowdown < min_interruptible_seconds)
    return;

  // The context is unlocked here: `check` may wait for a thread that needs the lock, and after an
  // interruption the caller needs it to free its arrays.
  std::packaged_task<void()> wait_task(
      [this] { device_lost_state_.run_checked([&] { backend_->synchronize(); }); });
  std::future<void> completion = wait_task.get_future();
  std::thread(std::move(wait_task)).detach();
  while (completion.wait_for(poll_interval) == std::future_status::timeout) check();
  completion.get();
}

}  // namespace treadle
