#include "backends/webgpu/stream.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/check.h"
#include "runtime/spin_wait.h"
#include "runtime/staging.h"

namespace treadle::runtime::webgpu {
namespace {

constexpr size_t staging_bytes = 16 << 20;
constexpr size_t max_upload_buffer_count = 4;
constexpr size_t download_buffer_count = 2;    // double buffering
constexpr size_t download_header_bytes = 256;  // for the completion counter
constexpr size_t uniform_bytes = 128 << 10;
constexpr int64_t uniform_alignment = 256;  // the largest minUniformBufferOffsetAlignment
// Bounds the memory that submitted commands retain while the host runs ahead of the device.
constexpr size_t max_in_flight = 16;

// WebGPU requires copy sizes that are multiples of 4, and map offsets that are multiples of 8.
size_t get_padded_size(size_t bytes) { return round_up(static_cast<int64_t>(bytes), 8); }

}  // namespace

Stream::Stream(CheckedDevice& device, double max_submit_seconds, bool checks_completion)
    : device_(device),
      max_submit_seconds_(max_submit_seconds),
      uniform_buffer_(device.create_buffer(WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst,
                                           uniform_bytes + uniform_binding_bytes)) {
  if (checks_completion) completion_check_.emplace(device);
}

void Stream::reserve_submit_time(double seconds) {
  if (unsubmitted_seconds_ > 0 && unsubmitted_seconds_ + seconds > max_submit_seconds_) submit();
  unsubmitted_seconds_ += seconds;
}

WGPUCommandEncoder Stream::get_encoder() {
  if (pass_) {
    if (completion_check_) completion_check_->encode_increment(pass_.get());
    wgpuComputePassEncoderEnd(std::exchange(pass_, nullptr).get());
  }
  if (!encoder_) encoder_.reset(wgpuDeviceCreateCommandEncoder(device_.get_handle(), nullptr));
  return encoder_.get();
}

WGPUComputePassEncoder Stream::get_compute_pass(const WGPUPassTimestampWrites* timestamps) {
  if (!pass_ || timestamps != nullptr) {
    WGPUComputePassDescriptor descriptor{};
    descriptor.timestampWrites = timestamps;
    pass_.reset(wgpuCommandEncoderBeginComputePass(get_encoder(), &descriptor));
  }
  return pass_.get();
}

uint32_t Stream::stage_uniforms(std::span<const uint32_t> words) {
  if (staged_uniforms_.size() * 4 >= uniform_bytes) submit();
  const size_t offset = staged_uniforms_.size() * 4;
  staged_uniforms_.insert(staged_uniforms_.end(), words.begin(), words.end());
  staged_uniforms_.resize(round_up(std::ssize(staged_uniforms_), uniform_alignment / 4));
  return static_cast<uint32_t>(offset);
}

void Stream::submit() {
  if (!encoder_) return;
  const Handle<WGPUCommandBuffer> commands(wgpuCommandEncoderFinish(get_encoder(), nullptr));
  encoder_.reset();
  unsubmitted_seconds_ = 0;
  if (!staged_uniforms_.empty()) {
    wgpuQueueWriteBuffer(device_.get_queue(), get_uniform_buffer(), 0, staged_uniforms_.data(),
                         4 * staged_uniforms_.size());
    staged_uniforms_.clear();
  }
  if (current_upload_) wgpuBufferUnmap(current_upload_->buffer.get());

  last_submission_ = device_.submit(commands.get());
  in_flight_.push_back(last_submission_);
  if (current_upload_) {
    request_map(*current_upload_, WGPUMapMode_Write, staging_bytes);
    upload_buffers_.push_back(std::move(current_upload_));
  }
  if (in_flight_.size() > max_in_flight) {
    device_.wait_for_submission(in_flight_.front());
    in_flight_.pop_front();
  }
}

void Stream::mark_completed(native::SubmissionIndex submission) {
  while (!in_flight_.empty() && in_flight_.front() <= submission) in_flight_.pop_front();
}

void Stream::synchronize() {
  submit();
  if (!in_flight_.empty()) device_.wait_for_submission(last_submission_);
  in_flight_.clear();
  device_.check_errors("running commands");
}

void Stream::request_map(StagingBuffer& staging, WGPUMapMode mode, size_t bytes) const {
  staging.last_use = last_submission_;
  staging.map_status = 0;
  const auto on_mapped = [](WGPUMapAsyncStatus status, WGPUStringView, void* flag, void*) {
    *static_cast<std::atomic<int>*>(flag) = status;
  };
  wgpuBufferMapAsync(
      staging.buffer.get(), mode, 0, bytes,
      {nullptr, WGPUCallbackMode_AllowSpontaneous, on_mapped, &staging.map_status, nullptr});
}

void Stream::wait_for_map(StagingBuffer& staging) {
  const auto is_mapped = [&] {
    if (staging.map_status == 0) device_.poll();
    device_.check_errors("mapping a buffer");
    return staging.map_status != 0;
  };
  spin_then_block(is_mapped, max_spin_duration,
                  [&] { device_.wait_for_submission(staging.last_use); });
  if (staging.map_status != WGPUMapAsyncStatus_Success) {
    throw_error<DeviceError>("WebGPU could not map a staging buffer (WGPUMapAsyncStatus {})",
                             staging.map_status.load());
  }
}

Stream::StagingBufferPtr Stream::create_staging_buffer(WGPUBufferUsage usage, size_t bytes,
                                                       bool is_mapped) const {
  auto staging = std::make_unique<StagingBuffer>();
  staging->buffer = device_.create_buffer(usage, bytes, is_mapped);
  return staging;
}

void Stream::acquire_upload_buffer() {
  if (upload_buffers_.size() < max_upload_buffer_count &&
      (upload_buffers_.empty() || upload_buffers_.front()->map_status == 0)) {
    current_upload_ = create_staging_buffer(WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc,
                                            staging_bytes, true);
  } else {
    wait_for_map(*upload_buffers_.front());
    current_upload_ = std::move(upload_buffers_.front());
    upload_buffers_.pop_front();
  }
  upload_offset_ = 0;
}

void Stream::upload(WGPUBuffer buffer, size_t offset, std::span<const std::byte> bytes) {
  const auto acquire = [&](size_t max_bytes) {
    if (!current_upload_) acquire_upload_buffer();
    const size_t chunk_bytes = std::min(max_bytes, staging_bytes - upload_offset_);
    void* const mapped = wgpuBufferGetMappedRange(current_upload_->buffer.get(), upload_offset_,
                                                  get_padded_size(chunk_bytes));
    return std::span(static_cast<std::byte*>(mapped), chunk_bytes);
  };
  upload_in_chunks(bytes, acquire, [&](std::span<std::byte> staged, size_t chunk_offset) {
    const size_t copy_bytes = get_padded_size(staged.size());
    wgpuCommandEncoderCopyBufferToBuffer(get_encoder(), current_upload_->buffer.get(),
                                         upload_offset_, buffer, offset + chunk_offset, copy_bytes);
    upload_offset_ += copy_bytes;
    if (upload_offset_ == staging_bytes) submit();
  });
}

void Stream::download(WGPUBuffer buffer, size_t offset, std::span<std::byte> bytes) {
  // Each chunk's copy starts `misalignment` bytes early, at a multiple of 8.
  const size_t misalignment = offset % 8;
  const auto get_copy_bytes = [&](const DownloadChunk& chunk) {
    return get_padded_size(misalignment + chunk.bytes);
  };
  // Allocated up front, so that a MemoryError leaves no buffer mapped.
  while (download_buffers_.size() < download_buffer_count &&
         download_buffers_.size() * staging_bytes < bytes.size()) {
    download_buffers_.push_back(
        create_staging_buffer(WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst,
                              download_header_bytes + staging_bytes + 8, false));
  }
  const auto enqueue_copy = [&](const DownloadChunk& chunk) {
    StagingBuffer& staging = *download_buffers_[chunk.slot];
    // The extra pass changes the counter, so a failed copy cannot leave a matching one behind.
    if (completion_check_) get_compute_pass();
    wgpuCommandEncoderCopyBufferToBuffer(get_encoder(), buffer,
                                         offset - misalignment + chunk.offset, staging.buffer.get(),
                                         download_header_bytes, get_copy_bytes(chunk));
    if (completion_check_)
      staging.expected_pass_count =
          completion_check_->encode_copy(get_encoder(), staging.buffer.get());
    submit();
    request_map(staging, WGPUMapMode_Read, download_header_bytes + get_copy_bytes(chunk));
  };
  const auto read = [&](const DownloadChunk& chunk, const auto& consume) {
    StagingBuffer& staging = *download_buffers_[chunk.slot];
    wait_for_map(staging);
    const auto* mapped = static_cast<const std::byte*>(wgpuBufferGetConstMappedRange(
        staging.buffer.get(), 0, download_header_bytes + get_copy_bytes(chunk)));
    if (completion_check_) CompletionCheck::verify(mapped, staging.expected_pass_count);
    consume(mapped + download_header_bytes + misalignment);
    wgpuBufferUnmap(staging.buffer.get());
    mark_completed(staging.last_use);
  };
  download_in_chunks(bytes, download_buffer_count, staging_bytes, enqueue_copy, read);
}

}  // namespace treadle::runtime::webgpu
