#include "backends/webgpu/native.h"

#include <wgpu.h>

namespace treadle::runtime::webgpu::native {

const WGPUFeatureName subgroups_feature = static_cast<WGPUFeatureName>(WGPUNativeFeature_Subgroup);
const WGPUFeatureName immediates_feature =
    static_cast<WGPUFeatureName>(WGPUNativeFeature_Immediates);
const WGPUFeatureName f64_feature = static_cast<WGPUFeatureName>(WGPUNativeFeature_ShaderF64);
const WGPUFeatureName i64_feature = static_cast<WGPUFeatureName>(WGPUNativeFeature_ShaderInt64);

Handle<WGPUInstance> create_instance() {
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  WGPUInstanceDescriptor descriptor{};
  descriptor.nextInChain = &extras.chain;
  return Handle<WGPUInstance>(wgpuCreateInstance(&descriptor));
}

std::vector<Handle<WGPUAdapter>> enumerate_adapters(WGPUInstance instance) {
  std::vector<WGPUAdapter> adapters(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!adapters.empty()) wgpuInstanceEnumerateAdapters(instance, nullptr, adapters.data());
  return {adapters.begin(), adapters.end()};
}

WGPUShaderModule create_trusted_module(WGPUDevice device,
                                       const WGPUShaderModuleDescriptor& descriptor) {
  return wgpuDeviceCreateShaderModuleTrusted(device, &descriptor, WGPUShaderRuntimeChecks_None);
}

SubmissionIndex submit(WGPUQueue queue, WGPUCommandBuffer commands) {
  return wgpuQueueSubmitForIndex(queue, 1, &commands);
}

void wait_for_submission(WGPUDevice device, SubmissionIndex submission) {
  wgpuDevicePoll(device, 1, &submission);
}

void poll(WGPUDevice device) { wgpuDevicePoll(device, 0, nullptr); }

double get_seconds_per_tick(WGPUQueue queue) { return 1e-9 * wgpuQueueGetTimestampPeriod(queue); }

}  // namespace treadle::runtime::webgpu::native
