// A WGPUDevice wrapper that converts errors to exceptions. wgpu-native aborts the process on a
// submit, poll or release of a lost device, so those calls are guarded here.
#pragma once

#include <atomic>
#include <chrono>

#include "backends/webgpu/native.h"
#include "runtime/device_lost.h"

namespace treadle::runtime::webgpu {

class CheckedDevice {
 public:
  // Throws DeviceError with the driver's message if the device request fails.
  CheckedDevice(WGPUAdapter adapter, WGPUDeviceDescriptor descriptor);
  CheckedDevice(const CheckedDevice&) = delete;
  CheckedDevice& operator=(const CheckedDevice&) = delete;
  virtual ~CheckedDevice();

  WGPUDevice get_handle() const { return device_.get(); }
  WGPUQueue get_queue() const { return queue_.get(); }
  DeviceLostState& get_lost_state() { return lost_state_; }

  // Throws DeviceError if a WebGPU call on this thread has failed since the previous check.
  void check_errors(std::string_view operation_name);

  // Throws MemoryError if the device is out of memory, the only recoverable device error.
  Handle<WGPUBuffer> create_buffer(WGPUBufferUsage usage, size_t bytes, bool is_mapped = false);

  // The caller checks for errors after these two. A null `layout` is derived from the shader.
  Handle<WGPUShaderModule> create_shader_module(std::string_view source,
                                                bool has_bounds_checks) const;
  Handle<WGPUComputePipeline> create_pipeline(WGPUShaderModule module,
                                              WGPUPipelineLayout layout) const;

  // The caller serializes submits. Virtual so that tests can drop a command buffer.
  virtual native::SubmissionIndex submit(WGPUCommandBuffer commands);

  // The next three also run the callbacks of completed buffer mappings.
  void poll();
  // Other threads' submits block meanwhile, on a lock inside wgpu.
  void wait_for_submission(native::SubmissionIndex submission);
  // Does not block other threads. Spins for `spin_duration`, then sleeps between polls.
  void poll_until_complete(native::SubmissionIndex submission,
                           std::chrono::microseconds spin_duration);

 private:
  bool can_block_;
  DeviceLostState lost_state_;
  std::atomic<native::SubmissionIndex> completed_submission_ = 0;  // must outlive `device_`
  Handle<WGPUDevice> device_;
  Handle<WGPUQueue> queue_;
};

}  // namespace treadle::runtime::webgpu
