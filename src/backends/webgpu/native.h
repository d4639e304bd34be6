// The wgpu-native extensions to the standard webgpu.h that this back end uses.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/webgpu/handle.h"

namespace treadle::runtime::webgpu::native {

extern const WGPUFeatureName subgroups_feature;
extern const WGPUFeatureName immediates_feature;
extern const WGPUFeatureName f64_feature;
extern const WGPUFeatureName i64_feature;

// Enables Vulkan, Metal and Direct3D 12, without validation layers.
Handle<WGPUInstance> create_instance();
std::vector<Handle<WGPUAdapter>> enumerate_adapters(WGPUInstance instance);

// A module without the bounds checks and loop counters that WebGPU adds to untrusted code.
WGPUShaderModule create_trusted_module(WGPUDevice device,
                                       const WGPUShaderModuleDescriptor& descriptor);

// `submit`, `wait_for_submission` and `poll` abort the process if the driver reports an error.
using SubmissionIndex = std::uint64_t;
SubmissionIndex submit(WGPUQueue queue, WGPUCommandBuffer commands);
void wait_for_submission(WGPUDevice device, SubmissionIndex submission);
void poll(WGPUDevice device);

double get_seconds_per_tick(WGPUQueue queue);

}  // namespace treadle::runtime::webgpu::native
