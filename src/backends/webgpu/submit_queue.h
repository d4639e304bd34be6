// Asynchronous submit queue. Encoding and submitting a launch takes longer in WebGPU than the rest
// of the launch takes in Treadle, and each submit idles the GPU briefly. Launches are therefore
// enqueued, and a worker thread encodes and submits them: promptly if the GPU is idle, and in
// batches that grow while it is busy.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "backends/webgpu/stream.h"

namespace treadle::runtime::webgpu {

struct Dispatch {
  Handle<WGPUComputePipeline> pipeline;
  Handle<WGPUBindGroup> bind_group;
  bool has_uniforms;
  size_t parameter_count;
  int64_t workgroup_count;
  double estimated_seconds;
};

void encode_dispatch(Stream& stream, const Dispatch& dispatch, std::span<const uint32_t> parameters,
                     const WGPUPassTimestampWrites* timestamps = nullptr);

class SubmitQueue {
 public:
  SubmitQueue(CheckedDevice& device, double max_submit_seconds, bool checks_completion);

  void enqueue(Dispatch dispatch, std::span<const uint32_t> parameters);

  // Encodes all enqueued launches, then runs `operation` on the calling thread. Any error except
  // MemoryError marks the device as lost.
  void run_on_stream(const std::function<void(Stream&)>& operation);

  // Waits for all enqueued launches without holding a lock.
  void synchronize();

 private:
  struct Batch {
    std::vector<Dispatch> dispatches;
    std::vector<uint32_t> parameters;
  };

  void run_on_locked_stream(const std::function<void(Stream&)>& operation);
  void notify_worker(std::unique_lock<std::mutex>& lock);
  void encode_pending();
  void run_worker_checked(const std::stop_token& stop);
  void run_worker(const std::stop_token& stop);

  CheckedDevice& device_;

  std::mutex stream_mutex_;  // lock order: before `mutex_`
  Stream stream_;
  Batch encoding_;

  std::mutex mutex_;
  Batch pending_;
  bool has_pending_work_ = false;
  bool is_worker_blocked_ = false;
  std::condition_variable_any worker_condition_;

  std::jthread worker_;
};

}  // namespace treadle::runtime::webgpu
