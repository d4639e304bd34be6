#include "trace/export_target.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "codegen/cpp.h"
#include "codegen/cuda.h"
#include "codegen/msl.h"
#include "codegen/wgsl.h"

namespace treadle::trace {
namespace {

constexpr int64_t mebibyte = int64_t{1024} * 1024;

// WebGPU's default limits, which are the minimum that the kernels support.
Capabilities get_webgpu_capabilities() {
  return {.name = "WebGPU",
          .api = "WebGPU",
          .driver = "",
          .max_array_bytes = 128 * mebibyte,
          .max_buffers = 8,
          .max_workgroup_size = 256,
          .workgroup_memory = 16384};
}

// Apple A13, M1 and later.
Capabilities get_apple_capabilities() {
  return {.name = "Apple GPU",
          .api = "Metal",
          .driver = "",
          .max_array_bytes = 256 * mebibyte,
          .max_buffers = codegen::max_metal_buffers,
          .max_workgroup_size = 256,
          .workgroup_memory = 32768,
          .subgroup_size = 32,
          .has_float16 = true};
}

constexpr int min_architecture = 75;
constexpr int hopper_shared_memory_bytes = 227 << 10;

// Limits common to all GPUs that run code for `architecture`. For `min_architecture`, the shared
// memory limit needs no opt-in.
Capabilities get_nvidia_capabilities(int architecture) {
  if (architecture < min_architecture)
    throw_error("export: cuda_architecture must be >= {}, got {}", min_architecture, architecture);
  return {.name = "NVIDIA GPU",
          .api = "CUDA",
          .driver = "",
          .max_array_bytes = 4096 * mebibyte,
          .max_buffers = 64,
          .max_workgroup_size = 1024,
          .workgroup_memory = architecture == 90 ? hopper_shared_memory_bytes
                                                 : (architecture >= 80 ? 99 : 48) << 10,
          .subgroup_size = 32,
          .has_float16 = true,
          .has_float64 = true,
          .cuda_architecture = architecture};
}

Capabilities apply_limits(const ExportTarget& target, const ExportLimits& limits) {
  const bool is_cuda = target.default_capabilities.cuda_architecture != 0;
  if (limits.cuda_architecture && !is_cuda)
    throw_error("export: cuda_architecture requires target 'cuda', got '{}'", target.name);
  Capabilities device = limits.cuda_architecture
                            ? get_nvidia_capabilities(*limits.cuda_architecture)
                            : target.default_capabilities;
  const auto set_limit = [&]<class T>(const char* name, T Capabilities::* field,
                                      std::optional<T> value, std::type_identity_t<T> max_value) {
    const T min_value = get_webgpu_capabilities().*field;
    device.*field = value.value_or(device.*field);
    if (device.*field < min_value || device.*field > max_value)
      throw_error("export: {} must be in [{}, {}], got {}", name, min_value, max_value,
                  device.*field);
  };
  set_limit("max_array_bytes", &Capabilities::max_array_bytes, limits.max_array_bytes,
            4096 * mebibyte);
  device.max_binding_bytes = device.max_array_bytes;
  set_limit("max_buffers", &Capabilities::max_buffers, limits.max_buffers,
            target.name == "msl" ? codegen::max_metal_buffers : 64);
  set_limit("max_workgroup_size", &Capabilities::max_workgroup_size, limits.max_workgroup_size,
            1024);
  set_limit("workgroup_memory", &Capabilities::workgroup_memory, limits.workgroup_memory,
            is_cuda ? hopper_shared_memory_bytes : 65536);
  set_limit("subgroup_size", &Capabilities::subgroup_size, limits.subgroup_size,
            is_cuda ? 32 : 128);
  set_limit("has_float16", &Capabilities::has_float16, limits.has_float16, true);
  if (!std::has_single_bit(static_cast<unsigned>(device.subgroup_size)))
    throw_error("export: subgroup_size must be a power of two, got {}", device.subgroup_size);
  return device;
}

// WGSL allows `fma` to round twice, and the device that will run the kernels is unknown.
codegen::TargetDescription describe_wgsl_target(const Capabilities& capabilities) {
  return codegen::describe_portable_target(capabilities, /*has_fused_multiply_add=*/false);
}

codegen::TargetDescription describe_msl_target(const Capabilities& capabilities) {
  return codegen::describe_portable_target(capabilities, /*has_fused_multiply_add=*/true);
}

}  // namespace

const ExportTarget& get_export_target(std::string_view name) {
  static const std::array<ExportTarget, 3> targets{{
      {"wgsl", "wgsl", get_webgpu_capabilities(), describe_wgsl_target,
       [](const lang::Kernel& kernel) {
         return codegen::generate_wgsl(
             kernel, {.needs_subgroups_directive = true, .needs_f16_pack_workaround = true});
       },
       [](const lang::Kernel&) { return std::string("main"); }},
      {"msl", "metal", get_apple_capabilities(), describe_msl_target, codegen::generate_msl,
       codegen::get_entry_point_name},
      {"cuda", "cu", get_nvidia_capabilities(min_architecture), codegen::describe_cuda_target,
       codegen::generate_cuda, codegen::get_entry_point_name},
  }};
  const auto* const found = std::ranges::find(targets, name, &ExportTarget::name);
  if (found == targets.end())
    throw_error("export: target must be 'wgsl', 'msl' or 'cuda', got '{}'", name);
  return *found;
}

codegen::TargetDescription describe_export_target(const ExportTarget& target,
                                                  const ExportLimits& limits) {
  return target.describe(apply_limits(target, limits));
}

}  // namespace treadle::trace
