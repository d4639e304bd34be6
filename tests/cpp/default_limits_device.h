// A WebGPU device that runs the kernels of the `wgsl` export target, with the workarounds for
// Metal.
#pragma once

#include <atomic>

#include "backends/webgpu/backend.h"
#include "faulty_device.h"
#include "trace/export_target.h"

namespace treadle::tests {

class LossyDevice final : public runtime::webgpu::CheckedDevice {
 public:
  using CheckedDevice::CheckedDevice;

  runtime::webgpu::native::SubmissionIndex submit(WGPUCommandBuffer commands) override {
    return drops_commands ? submit_empty() : CheckedDevice::submit(commands);
  }

  runtime::webgpu::native::SubmissionIndex submit_empty() {
    using runtime::webgpu::Handle;
    const Handle<WGPUCommandEncoder> encoder(wgpuDeviceCreateCommandEncoder(get_handle(), nullptr));
    return CheckedDevice::submit(
        Handle<WGPUCommandBuffer>(wgpuCommandEncoderFinish(encoder.get(), nullptr)).get());
  }

  // While set, command buffers complete without running, as a failed one does on Metal.
  std::atomic<bool> drops_commands = false;
};

inline std::unique_ptr<LossyDevice> open_lossy_device(
    std::span<const WGPUFeatureName> features = {}) {
  namespace native = runtime::webgpu::native;
  WGPUDeviceDescriptor descriptor{};
  descriptor.requiredFeatureCount = features.size();
  descriptor.requiredFeatures = features.data();
  const auto instance = native::create_instance();
  return std::make_unique<LossyDevice>(native::enumerate_adapters(instance.get()).at(0).get(),
                                       descriptor);
}

class DefaultLimitsAdapter final : public runtime::Adapter {
 public:
  explicit DefaultLimitsAdapter(LossyDevice*& opened_gpu) : opened_gpu_(opened_gpu) {}

  const Capabilities& get_capabilities() const override { return target_; }
  codegen::TargetDescription describe_target() const override { return target_; }

  std::unique_ptr<runtime::Backend> open() override {
    std::unique_ptr<LossyDevice> gpu = open_lossy_device();
    opened_gpu_ = gpu.get();
    return runtime::webgpu::make_backend(std::move(gpu),
                                         {.wgsl = {.needs_fast_math_workaround = true},
                                          .max_binding_bytes = target_.max_binding_bytes,
                                          .bounds_checks = true,
                                          .max_submit_seconds = 10e-6,
                                          .checks_completion = true});
  }

 private:
  LossyDevice*& opened_gpu_;
  codegen::TargetDescription target_ =
      trace::describe_export_target(trace::get_export_target("wgsl"), {});
};

}  // namespace treadle::tests
