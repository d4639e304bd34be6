#include "backends/webgpu/completion_check.h"

#include <cstring>

#include "base/check.h"

namespace treadle::runtime::webgpu {
namespace {

constexpr size_t counter_bytes = sizeof(uint32_t);

constexpr std::string_view increment_source = R"(
@group(0) @binding(0) var<storage, read_write> pass_count: u32;

@compute @workgroup_size(1)
fn main() {
  pass_count += 1u;
}
)";

}  // namespace

CompletionCheck::CompletionCheck(CheckedDevice& device)
    : counter_(
          device.create_buffer(WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc, counter_bytes)) {
  const Handle<WGPUShaderModule> module = device.create_shader_module(increment_source, true);
  pipeline_ = device.create_pipeline(module.get(), nullptr);
  device.check_errors("creating the completion check");

  const Handle<WGPUBindGroupLayout> layout(
      wgpuComputePipelineGetBindGroupLayout(pipeline_.get(), 0));
  const WGPUBindGroupEntry entry{nullptr, 0, counter_.get(), 0, counter_bytes, nullptr, nullptr};
  const WGPUBindGroupDescriptor descriptor{nullptr, {}, layout.get(), 1, &entry};
  bind_group_.reset(wgpuDeviceCreateBindGroup(device.get_handle(), &descriptor));
  device.check_errors("binding the completion counter");
}

void CompletionCheck::encode_increment(WGPUComputePassEncoder pass) {
  wgpuComputePassEncoderSetPipeline(pass, pipeline_.get());
  wgpuComputePassEncoderSetBindGroup(pass, 0, bind_group_.get(), 0, nullptr);
  wgpuComputePassEncoderDispatchWorkgroups(pass, 1, 1, 1);
  ++pass_count_;
}

uint32_t CompletionCheck::encode_copy(WGPUCommandEncoder encoder, WGPUBuffer destination) const {
  wgpuCommandEncoderCopyBufferToBuffer(encoder, counter_.get(), 0, destination, 0, counter_bytes);
  return pass_count_;
}

void CompletionCheck::verify(const std::byte* mapped, uint32_t expected_count) {
  uint32_t actual_count = 0;
  std::memcpy(&actual_count, mapped, counter_bytes);
  if (actual_count != expected_count) {
    throw_error<DeviceError>(
        "a command buffer failed: the device completed {} of {} compute passes", actual_count,
        expected_count);
  }
}

}  // namespace treadle::runtime::webgpu
