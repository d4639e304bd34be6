#include "backends/cuda/launch_queue.h"

#include "runtime/spin_wait.h"

namespace treadle::runtime::cuda {
namespace {

constexpr std::chrono::microseconds max_launch_gap{10};
constexpr int min_consecutive_launch_count = 32;
constexpr std::chrono::microseconds max_worker_spin_duration{50};
// The worker usually issues a launch within microseconds, but the driver blocks it while the
// device's queue is full.
constexpr std::chrono::microseconds max_caller_spin_duration{200};

}  // namespace

LaunchQueue::LaunchQueue(RawContext context, RawStream stream, LaunchFunction launch)
    : context_(context),
      stream_(stream),
      launch_(std::move(launch)),
      worker_([this](const std::stop_token& stop) { run_worker(stop); }) {}

void LaunchQueue::enqueue(std::span<const Command> commands) {
  spin_then_sleep([&] { return enqueued_count_ - issued_count_ < ring_.size(); },
                  max_caller_spin_duration);
  LaunchBatch& batch = ring_.at(enqueued_count_ % ring_.size());
  batch.assign(commands);
  if (batch.has_library_call()) {
    flush();  // a library call may throw MemoryError, which only the calling thread can retry
  } else if (const std::scoped_lock lock(mutex_); is_worker_active_) {
    ++enqueued_count_;
    return;
  }

  consecutive_launch_count_ =
      Clock::now() - last_launch_time_ < max_launch_gap ? consecutive_launch_count_ + 1 : 0;
  const ContextGuard context_guard(context_);
  launch_(batch);
  last_launch_time_ = Clock::now();
  static const bool is_multicore = std::thread::hardware_concurrency() > 1;
  if (consecutive_launch_count_ < min_consecutive_launch_count || !is_multicore) return;
  const std::scoped_lock lock(mutex_);
  is_worker_active_ = true;
  worker_condition_.notify_one();
}

void LaunchQueue::flush() noexcept {
  consecutive_launch_count_ = 0;
  const size_t target_count = enqueued_count_;
  spin_then_sleep([&] { return issued_count_ >= target_count; }, max_caller_spin_duration);
}

void LaunchQueue::flush_and_check() {
  flush();
  const std::scoped_lock lock(mutex_);
  if (!error_message_.empty()) throw DeviceError(error_message_);
}

void LaunchQueue::run_when_idle(const std::function<void()>& release) noexcept {
  const ContextGuard context_guard(context_);
  flush();
  get_driver().synchronize_stream(stream_);
  release();
}

void LaunchQueue::run_worker(const std::stop_token& stop) {
  const ContextGuard context_guard(context_);
  for (std::unique_lock lock(mutex_);
       worker_condition_.wait(lock, stop, [&] { return is_worker_active_; });) {
    lock.unlock();
    for (Clock::time_point last_active_time = Clock::now();
         Clock::now() - last_active_time < max_worker_spin_duration;) {
      if (issued_count_ == enqueued_count_) continue;
      try {
        launch_(ring_.at(issued_count_ % ring_.size()));
      } catch (const std::exception& error) {
        const std::scoped_lock error_lock(mutex_);
        error_message_ = error.what();
      }
      ++issued_count_;
      last_active_time = Clock::now();
    }
    lock.lock();
    is_worker_active_ = issued_count_ != enqueued_count_;
  }
}

}  // namespace treadle::runtime::cuda
