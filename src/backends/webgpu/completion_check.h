// Detection of failed command buffers. On Metal, wgpu never checks a command buffer's error, so one
// that the driver aborts looks completed. Each compute pass therefore ends with a dispatch that
// increments a counter, and each download compares the counter with the number of passes encoded.
#pragma once

#include "backends/webgpu/checked_device.h"

namespace treadle::runtime::webgpu {

class CompletionCheck {
 public:
  explicit CompletionCheck(CheckedDevice& device);

  // Call as the last command of every compute pass. wgpu gives each pass a Metal command buffer of
  // its own, so a command after the pass would run even if the pass failed.
  void encode_increment(WGPUComputePassEncoder pass);
  // Copies the 4-byte counter to the start of `destination`, and returns its expected value.
  uint32_t encode_copy(WGPUCommandEncoder encoder, WGPUBuffer destination) const;
  // Throws DeviceError unless the counter that was copied to `mapped` equals `expected_count`.
  static void verify(const std::byte* mapped, uint32_t expected_count);

 private:
  Handle<WGPUBuffer> counter_;
  Handle<WGPUComputePipeline> pipeline_;
  Handle<WGPUBindGroup> bind_group_;
  uint32_t pass_count_ = 0;
};

}  // namespace treadle::runtime::webgpu
