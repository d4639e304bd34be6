// Asynchronous launch queue: a ring buffer and a worker thread that issues launches. A launch takes
// longer in the driver than in Treadle and Python together, so after a run of closely spaced
// launches the worker issues them in parallel with the caller. Otherwise the worker is blocked and
// the caller issues its own launches.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "backends/cuda/launch_batch.h"

namespace treadle::runtime::cuda {

class LaunchQueue {
 public:
  using LaunchFunction = std::function<void(LaunchBatch&)>;
  LaunchQueue(RawContext context, RawStream stream, LaunchFunction launch);

  void enqueue(std::span<const Command> commands);
  // Returns once all enqueued launches have been issued to the driver. `flush`, `flush_and_check`
  // and `run_when_idle` are thread-safe.
  void flush() noexcept;
  // Like `flush`, but throws DeviceError if a launch failed on the worker thread.
  void flush_and_check();
  // Runs `release` with the context current, after all enqueued launches have completed.
  void run_when_idle(const std::function<void()>& release) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  void run_worker(const std::stop_token& stop);

  RawContext context_;
  RawStream stream_;
  LaunchFunction launch_;

  std::array<LaunchBatch, 64> ring_;
  std::atomic<size_t> enqueued_count_ = 0, issued_count_ = 0;
  std::atomic<int> consecutive_launch_count_ = 0;  // launches less than `max_launch_gap` apart
  Clock::time_point last_launch_time_;

  std::mutex mutex_;
  std::condition_variable_any worker_condition_;
  bool is_worker_active_ = false;
  std::string error_message_;
  std::jthread worker_;
};

}  // namespace treadle::runtime::cuda
