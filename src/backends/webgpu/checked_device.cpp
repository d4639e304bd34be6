#include "backends/webgpu/checked_device.h"

#include <optional>
#include <string>
#include <utility>

#include "base/check.h"
#include "runtime/spin_wait.h"

namespace treadle::runtime::webgpu {
namespace {

struct CapturedError {
  WGPUErrorType type;
  std::string message;

  // wgpu-native inspects the wrong level of the error chain, and reports out-of-memory and
  // device-lost errors as validation errors.
  bool is_out_of_memory() const {
    return type == WGPUErrorType_OutOfMemory || has_text("Not enough memory left");
  }
  bool is_device_lost() const {
    return type == WGPUErrorType_Unknown || has_text("device is lost");
  }
  bool has_text(std::string_view text) const { return message.find(text) != std::string::npos; }
};

// wgpu-native invokes the error callback on the calling thread, before the failed call returns.
thread_local std::optional<CapturedError> first_error;

void record_error(WGPUErrorType type, WGPUStringView message) {
  if (!first_error) first_error = CapturedError{type, std::string(convert_string_view(message))};
}

// On Metal, wgpu's blocking wait never returns if the command buffer has failed.
bool supports_blocking_wait(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  wgpuAdapterGetInfo(adapter, &info);
  const bool is_metal = info.backendType == WGPUBackendType_Metal;
  wgpuAdapterInfoFreeMembers(info);
  return !is_metal;
}

}  // namespace

CheckedDevice::CheckedDevice(WGPUAdapter adapter, WGPUDeviceDescriptor descriptor)
    : can_block_(supports_blocking_wait(adapter)) {
  // Without these two callbacks, wgpu-native aborts the process on any error.
  descriptor.uncapturedErrorCallbackInfo.callback = [](const WGPUDevice*, WGPUErrorType type,
                                                       WGPUStringView message, void*,
                                                       void*) { record_error(type, message); };
  descriptor.deviceLostCallbackInfo.mode = WGPUCallbackMode_AllowSpontaneous;
  descriptor.deviceLostCallbackInfo.callback = [](const WGPUDevice*, WGPUDeviceLostReason,
                                                  WGPUStringView message, void*, void*) {
    record_error(WGPUErrorType_Unknown, message);
  };

  // wgpu-native invokes the callback before `wgpuAdapterRequestDevice` returns.
  std::string error_message;
  const auto on_device_request = [](WGPURequestDeviceStatus, WGPUDevice opened,
                                    WGPUStringView message, void* handle, void* text) {
    static_cast<Handle<WGPUDevice>*>(handle)->reset(opened);
    *static_cast<std::string*>(text) = convert_string_view(message);
  };
  wgpuAdapterRequestDevice(
      adapter, &descriptor,
      {nullptr, WGPUCallbackMode_AllowSpontaneous, on_device_request, &device_, &error_message});
  if (!device_) throw_error<DeviceError>("WebGPU could not open the device: {}", error_message);
  queue_.reset(wgpuDeviceGetQueue(get_handle()));
}

CheckedDevice::~CheckedDevice() {
  // A lost device is leaked, because its last release would wait on it.
  if (lost_state_.is_lost()) wgpuDeviceAddRef(get_handle());
}

void CheckedDevice::check_errors(std::string_view operation_name) {
  if (!first_error) return;
  const CapturedError error = *std::exchange(first_error, std::nullopt);
  const std::string cause =
      fmt::format("WebGPU failed while {}: {}", operation_name, error.message);
  if (error.is_device_lost() || error.is_out_of_memory()) lost_state_.mark_lost(cause);
  throw DeviceError(cause);
}

Handle<WGPUBuffer> CheckedDevice::create_buffer(WGPUBufferUsage usage, size_t bytes,
                                                bool is_mapped) {
  WGPUBufferDescriptor descriptor{};
  descriptor.usage = usage;
  descriptor.size = bytes;
  descriptor.mappedAtCreation = is_mapped ? 1 : 0;
  check_errors("recording commands");
  Handle<WGPUBuffer> buffer(wgpuDeviceCreateBuffer(get_handle(), &descriptor));
  if (first_error && first_error->is_out_of_memory()) {
    first_error.reset();
    throw_error<MemoryError>("out of memory: the device could not allocate {} bytes", bytes);
  }
  check_errors("allocating memory");
  return buffer;
}

Handle<WGPUShaderModule> CheckedDevice::create_shader_module(std::string_view source,
                                                             bool has_bounds_checks) const {
  WGPUShaderSourceWGSL wgsl{{nullptr, WGPUSType_ShaderSourceWGSL}, convert_string_view(source)};
  const WGPUShaderModuleDescriptor descriptor{&wgsl.chain, {}};
  return Handle<WGPUShaderModule>(has_bounds_checks
                                      ? wgpuDeviceCreateShaderModule(get_handle(), &descriptor)
                                      : native::create_trusted_module(get_handle(), descriptor));
}

Handle<WGPUComputePipeline> CheckedDevice::create_pipeline(WGPUShaderModule module,
                                                           WGPUPipelineLayout layout) const {
  const WGPUComputePipelineDescriptor descriptor{
      nullptr, {}, layout, {nullptr, module, convert_string_view("main"), 0, nullptr}};
  return Handle<WGPUComputePipeline>(wgpuDeviceCreateComputePipeline(get_handle(), &descriptor));
}

native::SubmissionIndex CheckedDevice::submit(WGPUCommandBuffer commands) {
  check_errors("recording commands");  // wgpu-native also aborts on an invalid command buffer
  lost_state_.throw_if_lost();
  const native::SubmissionIndex submission = native::submit(get_queue(), commands);
  // Several threads poll, so these callbacks may run out of order.
  const auto on_complete = [](WGPUQueueWorkDoneStatus, WGPUStringView, void* counter, void* index) {
    auto& completed = *static_cast<std::atomic<native::SubmissionIndex>*>(counter);
    const native::SubmissionIndex desired = reinterpret_cast<std::uintptr_t>(index);
    native::SubmissionIndex current = completed;
    while (current < desired && !completed.compare_exchange_weak(current, desired)) {
    }
  };
  wgpuQueueOnSubmittedWorkDone(
      get_queue(), {nullptr, WGPUCallbackMode_AllowSpontaneous, on_complete, &completed_submission_,
                    reinterpret_cast<void*>(submission)});  // NOLINT(performance-no-int-to-ptr)
  return submission;
}

void CheckedDevice::wait_for_submission(native::SubmissionIndex submission) {
  if (!can_block_) return poll_until_complete(submission, {});
  lost_state_.throw_if_lost();
  native::wait_for_submission(get_handle(), submission);
}

void CheckedDevice::poll_until_complete(native::SubmissionIndex submission,
                                        std::chrono::microseconds spin_duration) {
  const auto is_complete = [&] {
    if (completed_submission_ < submission) poll();
    check_errors("running commands");
    return completed_submission_ >= submission;
  };
  spin_then_sleep(is_complete, spin_duration);
}

void CheckedDevice::poll() {
  lost_state_.throw_if_lost();
  native::poll(get_handle());
}

}  // namespace treadle::runtime::webgpu
