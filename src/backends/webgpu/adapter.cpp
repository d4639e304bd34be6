#include "backends/webgpu/adapter.h"

#include <algorithm>

#include "backends/webgpu/backend.h"
#include "backends/webgpu/native.h"
#include "base/check.h"
#include "platform/environment.h"
#include "runtime/arithmetic_probe.h"
#include "runtime/limits.h"

namespace treadle::runtime::webgpu {
namespace {

std::string get_api_name(WGPUBackendType type) {
  if (type == WGPUBackendType_Vulkan) return "Vulkan";
  if (type == WGPUBackendType_Metal) return "Metal";
  return type == WGPUBackendType_D3D12 ? "Direct3D 12" : "WebGPU";
}

// wgpu-native reports subgroup sizes of 0, so this falls back to the vendor's minimum.
int get_min_subgroup_size(const WGPUAdapterInfo& info) {
  constexpr uint32_t nvidia = 0x10de;
  constexpr uint32_t amd = 0x1002;
  constexpr uint32_t intel = 0x8086;
  if (info.subgroupMinSize != 0) return static_cast<int>(info.subgroupMinSize);
  if (info.vendorID == nvidia || info.vendorID == amd) return 32;
  return info.vendorID == intel ? 8 : 4;  // 4 is WebGPU's minimum
}

// Desktop GPU watchdogs reset a device after 2 s in one submit. The result is in estimated time on
// the reference GPU, where each submit costs 10 us. A low-end discrete GPU is about 50 times slower
// than the reference, and an integrated GPU 200 times.
double get_max_submit_seconds(const WGPUAdapterInfo& info) {
  return info.adapterType == WGPUAdapterType_DiscreteGPU ? 8e-3 : 2e-3;
}

// WebGPU's default limits, which every implementation supports.
void apply_default_limits(WGPULimits& limits) {
  limits.maxBufferSize = 256 << 20;
  limits.maxStorageBufferBindingSize = 128 << 20;
  limits.maxStorageBuffersPerShaderStage = 8;
  limits.maxComputeWorkgroupStorageSize = 16384;
  limits.maxComputeInvocationsPerWorkgroup = 256;
  limits.maxComputeWorkgroupSizeX = 256;
}

class WebGpuAdapter final : public Adapter {
 public:
  WebGpuAdapter(std::shared_ptr<WGPUInstanceImpl> instance, Handle<WGPUAdapter> adapter)
      : instance_(std::move(instance)), adapter_(std::move(adapter)) {
    WGPUAdapterInfo info{};
    wgpuAdapterGetInfo(adapter_.get(), &info);
    const std::unique_ptr<WGPUAdapterInfo, void (*)(WGPUAdapterInfo*)> info_guard(
        &info, [](WGPUAdapterInfo* owner) { wgpuAdapterInfoFreeMembers(*owner); });
    const bool is_metal = info.backendType == WGPUBackendType_Metal;
    const std::string_view mode = get_limits_mode();
    const bool is_minimal = mode == "minimal";
    const auto request_feature = [&](WGPUFeatureName feature) {
      const bool is_available = !is_minimal && wgpuAdapterHasFeature(adapter_.get(), feature) != 0;
      if (is_available) features_.push_back(feature);
      return is_available;
    };
    wgpuAdapterGetLimits(adapter_.get(), &limits_);
    if (is_minimal) apply_default_limits(limits_);
    if (mode == "split") limits_.maxStorageBufferBindingSize = split_binding_bytes;
    if (!request_feature(native::immediates_feature)) limits_.maxImmediateSize = 0;

    // wgpu reports Metal's limit for the device. That of a pipeline can be as low as 256 threads,
    // and Metal skips a larger dispatch without an error.
    if (is_metal)
      limits_.maxComputeInvocationsPerWorkgroup =
          std::min(limits_.maxComputeInvocationsPerWorkgroup, 256U);

    const auto clamp_limit = [](std::uint64_t limit, std::uint64_t max_value) {
      return static_cast<int>(std::min(limit, max_value));
    };
    sort_key_ =
        info.adapterType == WGPUAdapterType_CPU ? WGPUAdapterType_Force32 : info.adapterType;
    capabilities_ = {
        .name = std::string(convert_string_view(info.device)),
        .api = get_api_name(info.backendType),
        .driver = fmt::format("{} {}", convert_string_view(info.vendor),
                              convert_string_view(info.description)),
        .is_software = info.adapterType == WGPUAdapterType_CPU,
        .max_array_bytes = static_cast<int64_t>(
            std::min<std::uint64_t>(limits_.maxBufferSize, INT64_MAX) / 256 * 256),
        .max_binding_bytes = static_cast<int64_t>(
            std::min(limits_.maxStorageBufferBindingSize, limits_.maxBufferSize) / 256 * 256),
        // Metal has 31 buffer slots, of which wgpu reserves some.
        .max_buffers = clamp_limit(limits_.maxStorageBuffersPerShaderStage, is_metal ? 28 : 64),
        .max_workgroup_size = clamp_limit(limits_.maxComputeInvocationsPerWorkgroup,
                                          limits_.maxComputeWorkgroupSizeX),
        .workgroup_memory = static_cast<int>(limits_.maxComputeWorkgroupStorageSize),
        .subgroup_size =
            request_feature(native::subgroups_feature) ? get_min_subgroup_size(info) : 1,
        .has_float16 = request_feature(WGPUFeatureName_ShaderF16),
        // naga can bitcast an f64 only to a u64.
        .has_float64 = request_feature(native::f64_feature) && request_feature(native::i64_feature),
        .has_timestamps = request_feature(WGPUFeatureName_TimestampQuery),
    };
    // "minimal" enables the workarounds for Metal too, so that other devices can test them.
    options_ = {
        .wgsl = {.max_immediate_bytes = limits_.maxImmediateSize,
                 .supports_component_stores =
                     !is_minimal && info.backendType == WGPUBackendType_Vulkan,
                 .needs_fast_math_workaround = is_metal || is_minimal},
        .max_binding_bytes = capabilities_.max_binding_bytes,
        .bounds_checks = get_env_choice("TREADLE_BOUNDS_CHECKS", {"0", "1"}) == "1",
        .has_timestamps = capabilities_.has_timestamps,
        .max_submit_seconds = get_max_submit_seconds(info),
        .checks_completion = is_metal || is_minimal,
    };
    can_use_fused_multiply_add_ = !capabilities_.is_software && !is_minimal;
  }

  const Capabilities& get_capabilities() const override { return capabilities_; }
  codegen::TargetDescription describe_target() const override {
    return codegen::describe_portable_target(capabilities_, can_use_fused_multiply_add_);
  }
  WGPUAdapterType get_sort_key() const { return sort_key_; }

  std::unique_ptr<Backend> open() override {
    WGPUDeviceDescriptor descriptor{};
    descriptor.requiredFeatureCount = features_.size();
    descriptor.requiredFeatures = features_.data();
    descriptor.requiredLimits = &limits_;
    auto backend =
        make_backend(std::make_unique<CheckedDevice>(adapter_.get(), descriptor), options_);
    // A software device always gets the unfused variants, and compiles slowly.
    if (capabilities_.is_software) return backend;
    const ArithmeticProperties arithmetic = probe_arithmetic(*backend);
    if (!arithmetic.respects_optimization_barriers) {
      throw_error<DeviceError>(
          "the shader compiler of {} discards rounding errors, infinities or NaNs, so the scalar "
          "functions would be wrong",
          capabilities_.name);
    }
    can_use_fused_multiply_add_ &= arithmetic.has_fused_multiply_add;
    return backend;
  }

 private:
  std::shared_ptr<WGPUInstanceImpl> instance_;
  Handle<WGPUAdapter> adapter_;
  WGPULimits limits_{};
  std::vector<WGPUFeatureName> features_;
  WGPUAdapterType sort_key_;
  Capabilities capabilities_;
  Options options_;
  bool can_use_fused_multiply_add_;
};

}  // namespace

std::vector<std::unique_ptr<Adapter>> enumerate_adapters() {
  const std::shared_ptr<WGPUInstanceImpl> instance = native::create_instance();
  std::vector<std::unique_ptr<WebGpuAdapter>> adapters;
  if (instance) {
    for (Handle<WGPUAdapter>& adapter : native::enumerate_adapters(instance.get())) {
      adapters.push_back(std::make_unique<WebGpuAdapter>(instance, std::move(adapter)));
    }
  }
  if (adapters.empty()) {
    throw_error<DeviceError>(
        "no adapter was found. On Linux, install the Vulkan loader and your GPU's Vulkan driver; "
        "without a GPU, install Mesa's lavapipe (Debian and Ubuntu: apt install libvulkan1 "
        "mesa-vulkan-drivers)");
  }
  std::ranges::stable_sort(adapters, {}, &WebGpuAdapter::get_sort_key);
  return {std::make_move_iterator(adapters.begin()), std::make_move_iterator(adapters.end())};
}

}  // namespace treadle::runtime::webgpu
