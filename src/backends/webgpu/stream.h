// An in-order command stream over a WebGPU queue. Consecutive dispatches share one compute pass,
// and host-device copies go through reusable staging buffers.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "backends/webgpu/completion_check.h"
#include "base/integer.h"

namespace treadle::runtime::webgpu {

class Stream {
 public:
  // The maximum size of one launch's `words` in `stage_uniforms`.
  static constexpr size_t uniform_binding_bytes = 4096;

  // How long a wait for the device spins before it blocks.
  static constexpr std::chrono::microseconds max_spin_duration{1000};

  Stream(CheckedDevice& device, double max_submit_seconds, bool checks_completion);

  // Call before encoding a launch estimated at `seconds`. Submits the encoded commands first if the
  // total would exceed `max_submit_seconds`.
  void reserve_submit_time(double seconds);
  // Ends the open compute pass, if any, and returns the encoder for commands outside a pass.
  WGPUCommandEncoder get_encoder();
  // Returns the open compute pass or begins one. Non-null `timestamps` always begins a new pass.
  WGPUComputePassEncoder get_compute_pass(const WGPUPassTimestampWrites* timestamps = nullptr);

  // Returns the dynamic offset of `words` in the uniform buffer, for the next launch.
  uint32_t stage_uniforms(std::span<const uint32_t> words);
  WGPUBuffer get_uniform_buffer() const { return uniform_buffer_.get(); }

  void upload(WGPUBuffer buffer, size_t offset, std::span<const std::byte> bytes);
  void download(WGPUBuffer buffer, size_t offset, std::span<std::byte> bytes);

  bool has_commands() const { return encoder_ != nullptr; }
  // Whether all submissions are known to have completed.
  bool is_idle() const { return in_flight_.empty(); }
  void submit();
  native::SubmissionIndex get_last_submission() const { return last_submission_; }
  void mark_completed(native::SubmissionIndex submission);
  void synchronize();

 private:
  struct StagingBuffer {
    Handle<WGPUBuffer> buffer;
    native::SubmissionIndex last_use = 0;
    uint32_t expected_pass_count = 0;  // of a download, for `CompletionCheck::verify`
    // 0 until the map callback runs, on whichever thread is polling the device.
    std::atomic<int> map_status = 0;
  };
  using StagingBufferPtr = std::unique_ptr<StagingBuffer>;  // a callback holds its address

  void request_map(StagingBuffer& staging, WGPUMapMode mode, size_t bytes) const;
  void wait_for_map(StagingBuffer& staging);
  StagingBufferPtr create_staging_buffer(WGPUBufferUsage usage, size_t bytes, bool is_mapped) const;
  void acquire_upload_buffer();

  CheckedDevice& device_;
  std::optional<CompletionCheck> completion_check_;
  double max_submit_seconds_;
  double unsubmitted_seconds_ = 0;
  Handle<WGPUCommandEncoder> encoder_;
  Handle<WGPUComputePassEncoder> pass_;
  std::deque<native::SubmissionIndex> in_flight_;
  native::SubmissionIndex last_submission_ = 0;

  Handle<WGPUBuffer> uniform_buffer_;
  std::vector<uint32_t> staged_uniforms_;

  StagingBufferPtr current_upload_;  // mapped, and the source of copies not yet submitted
  size_t upload_offset_ = 0;
  std::deque<StagingBufferPtr> upload_buffers_;  // submitted, oldest first
  std::vector<StagingBufferPtr> download_buffers_;
};

}  // namespace treadle::runtime::webgpu
