#include "backends/cuda/adapter.h"

#include <fmt/format.h>

#include "backends/cuda/backend.h"
#include "runtime/limits.h"

namespace treadle::runtime::cuda {
namespace {

constexpr int min_architecture = 75;
constexpr std::string_view operation_name = "querying device attributes";

int get_device_attribute(int device, int attribute) {
  int value = 0;
  check_result(get_driver().get_device_attribute(&value, attribute, device), operation_name);
  return value;
}

// The architecture whose instructions the kernels may use. Those for sm_90 use `wgmma`, which PTX
// for later GPUs cannot contain.
int get_feature_architecture(const NvrtcCompiler& compiler) {
  return compiler.generates_ptx() && compiler.get_architecture() == 90
             ? 89
             : compiler.get_architecture();
}

class CudaAdapter final : public Adapter {
 public:
  explicit CudaAdapter(int device)
      : device_(device),
        architecture_(
            10 * get_device_attribute(device, cu::device_attribute_compute_capability_major) +
            get_device_attribute(device, cu::device_attribute_compute_capability_minor)),
        compiler_(architecture_) {
    std::array<char, 256> name{};
    check_result(get_driver().get_device_name(name.data(), name.size() - 1, device_),
                 operation_name);
    size_t total_bytes = 0;
    check_result(get_driver().get_device_total_memory(&total_bytes, device_), operation_name);

    // "minimal" reports sm_80 with 99 KiB of shared memory, the lowest limits of the GPUs that use
    // the tensor-core kernels, so that a newer GPU can test those code paths.
    const std::string_view mode = get_limits_mode();
    const bool is_minimal = mode == "minimal";
    capabilities_ = {
        .name = name.data(),
        .api = "CUDA",
        .driver = fmt::format("driver {}.{}, {}", get_driver_version() / 1000,
                              get_driver_version() % 1000 / 10, compiler_.get_description()),
        .max_array_bytes = static_cast<int64_t>(total_bytes / 256 * 256),
        .max_binding_bytes =
            mode == "split" ? split_binding_bytes : static_cast<int64_t>(total_bytes / 256 * 256),
        .max_buffers = 64,
        .max_workgroup_size = 1024,
        .workgroup_memory = std::min(
            get_device_attribute(device_, cu::device_attribute_max_shared_memory_per_block_optin),
            is_minimal ? 99 << 10 : INT32_MAX),
        .subgroup_size = 32,
        .has_float16 = true,
        .has_float64 = true,
        .has_timestamps = true,
        .multiprocessor_count =
            get_device_attribute(device_, cu::device_attribute_multiprocessor_count),
        .cuda_architecture =
            std::min(get_feature_architecture(compiler_), is_minimal ? 80 : INT32_MAX),
    };
  }

  const Capabilities& get_capabilities() const override { return capabilities_; }
  codegen::TargetDescription describe_target() const override {
    return codegen::describe_cuda_target(capabilities_);
  }

  std::unique_ptr<Backend> open() override {
    if (architecture_ < min_architecture)
      throw_error<DeviceError>("Treadle needs sm_{} or newer, got sm_{}", min_architecture,
                               architecture_);
    // All libraries in the process use the primary context, which lets them share memory.
    RawContext context = nullptr;
    check_result(get_driver().retain_primary_context(&context, device_), "opening the device");
    return make_backend(context, compiler_);
  }

 private:
  int device_;
  int architecture_;
  NvrtcCompiler compiler_;
  Capabilities capabilities_;
};

}  // namespace

std::vector<std::unique_ptr<Adapter>> enumerate_adapters() {
  check_result(get_driver().init(0), "initializing the driver");
  int device_count = 0;
  check_result(get_driver().get_device_count(&device_count), "counting devices");
  if (device_count == 0) throw_error<DeviceError>("the CUDA driver reports no devices");
  std::vector<std::unique_ptr<Adapter>> adapters;
  for (int ordinal = 0; ordinal < device_count; ++ordinal) {
    int device = 0;
    check_result(get_driver().get_device(&device, ordinal), operation_name);
    adapters.push_back(std::make_unique<CudaAdapter>(device));
  }
  return adapters;
}

}  // namespace treadle::runtime::cuda
