#include "backends/webgpu/submit_queue.h"

#include <chrono>
#include <optional>
#include <utility>

#include "treadle/error.h"
#include "treadle/lang/ir.h"

namespace treadle::runtime::webgpu {
namespace {

// Long enough that a caller which reads its result immediately submits the work itself.
constexpr std::chrono::microseconds batch_delay{100};
// Notifying a blocked thread costs the caller as much as several launches, so an idle worker polls
// this many times before it blocks.
constexpr int max_idle_poll_count = 50;
constexpr size_t initial_submit_threshold = 12;
// Bounds how far the host runs ahead of the device.
constexpr size_t max_pending_count = 2048;

}  // namespace

void encode_dispatch(Stream& stream, const Dispatch& dispatch, std::span<const uint32_t> parameters,
                     const WGPUPassTimestampWrites* timestamps) {
  stream.reserve_submit_time(dispatch.estimated_seconds);
  const uint32_t offset = dispatch.has_uniforms ? stream.stage_uniforms(parameters) : 0;
  WGPUComputePassEncoder pass = stream.get_compute_pass(timestamps);
  wgpuComputePassEncoderSetPipeline(pass, dispatch.pipeline.get());
  wgpuComputePassEncoderSetBindGroup(pass, 0, dispatch.bind_group.get(),
                                     dispatch.has_uniforms ? 1 : 0, &offset);
  if (!dispatch.has_uniforms && !parameters.empty())
    wgpuComputePassEncoderSetImmediates(pass, 0, parameters.data(), parameters.size_bytes());
  const auto workgroup_count_x =
      static_cast<uint32_t>(std::min(dispatch.workgroup_count, lang::grid_width));
  wgpuComputePassEncoderDispatchWorkgroups(
      pass, workgroup_count_x,
      static_cast<uint32_t>(ceil_div(dispatch.workgroup_count, lang::grid_width)), 1);
}

SubmitQueue::SubmitQueue(CheckedDevice& device, double max_submit_seconds, bool checks_completion)
    : device_(device),
      stream_(device, max_submit_seconds, checks_completion),
      worker_([this](const std::stop_token& stop) { run_worker_checked(stop); }) {}

void SubmitQueue::enqueue(Dispatch dispatch, std::span<const uint32_t> parameters) {
  std::unique_lock lock(mutex_);
  pending_.dispatches.push_back(std::move(dispatch));
  pending_.parameters.insert(pending_.parameters.end(), parameters.begin(), parameters.end());
  const bool is_full = pending_.dispatches.size() >= max_pending_count;
  notify_worker(lock);
  if (is_full) run_on_stream([](Stream& stream) { stream.submit(); });
}

void SubmitQueue::run_on_stream(const std::function<void(Stream&)>& operation) {
  const std::scoped_lock stream_lock(stream_mutex_);
  run_on_locked_stream(operation);
  if (!stream_.has_commands()) return;
  std::unique_lock lock(mutex_);
  notify_worker(lock);
}

void SubmitQueue::synchronize() {
  native::SubmissionIndex submission = 0;
  run_on_stream([&](Stream& stream) {
    stream.submit();
    submission = stream.get_last_submission();
  });
  device_.poll_until_complete(submission, Stream::max_spin_duration);
  // Only a hint for `Stream::is_idle`, so it does not wait for a thread that is using the stream.
  if (const std::unique_lock stream_lock(stream_mutex_, std::try_to_lock); stream_lock)
    stream_.mark_completed(submission);
}

// On an error, marks the device as lost while `stream_mutex_` is still held, so that no download
// can read invalid results in between.
void SubmitQueue::run_on_locked_stream(const std::function<void(Stream&)>& operation) {
  device_.get_lost_state().throw_if_lost();
  try {
    encode_pending();
    operation(stream_);
  } catch (const MemoryError&) {
    throw;  // only buffer creation throws MemoryError, and it leaves the stream valid
  } catch (const std::exception& error) {
    device_.get_lost_state().mark_lost(error.what());
    throw;
  }
}

void SubmitQueue::notify_worker(std::unique_lock<std::mutex>& lock) {
  has_pending_work_ = true;
  const bool was_blocked = std::exchange(is_worker_blocked_, false);
  lock.unlock();
  if (was_blocked) worker_condition_.notify_one();
}

void SubmitQueue::encode_pending() {
  encoding_.dispatches.clear();
  encoding_.parameters.clear();
  {
    const std::scoped_lock lock(mutex_);
    std::swap(pending_, encoding_);
    has_pending_work_ = false;
  }
  std::span<const uint32_t> parameters = encoding_.parameters;
  // An idle device should not wait while a long batch is encoded, so the first submits are small
  // and grow geometrically.
  size_t submit_threshold = stream_.is_idle() ? initial_submit_threshold : max_pending_count;
  size_t encoded_count = 0;
  for (const Dispatch& dispatch : encoding_.dispatches) {
    if (encoded_count++ == submit_threshold) {
      stream_.submit();
      submit_threshold *= 3;
    }
    encode_dispatch(stream_, dispatch, parameters.first(dispatch.parameter_count));
    parameters = parameters.subspan(dispatch.parameter_count);
  }
  encoding_.dispatches.clear();
}

void SubmitQueue::run_worker_checked(const std::stop_token& stop) {
  try {
    run_worker(stop);
  } catch (const std::exception& error) {
    device_.get_lost_state().mark_lost(error.what());
  }
}

void SubmitQueue::run_worker(const std::stop_token& stop) {
  std::optional<native::SubmissionIndex> last_submission;
  for (int idle_poll_count = 0; !stop.stop_requested();) {
    {
      std::unique_lock lock(mutex_);
      is_worker_blocked_ = !has_pending_work_ && idle_poll_count > max_idle_poll_count;
      worker_condition_.wait(lock, stop, [&] { return !is_worker_blocked_; });
    }
    std::this_thread::sleep_for(batch_delay);
    if (const std::scoped_lock lock(mutex_); !has_pending_work_) {
      ++idle_poll_count;
      continue;
    }
    idle_poll_count = 0;

    const std::optional<native::SubmissionIndex> previous_submission = last_submission;
    device_.get_lost_state().throw_if_lost();
    if (const std::unique_lock stream_lock(stream_mutex_, std::try_to_lock); stream_lock) {
      run_on_locked_stream(&Stream::submit);
      last_submission = stream_.get_last_submission();
    }
    // One batch executes and one is queued behind it, while the next accumulates.
    if (previous_submission && previous_submission != last_submission)
      device_.wait_for_submission(*previous_submission);
  }
}

}  // namespace treadle::runtime::webgpu
