// Device enumeration and capabilities.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace treadle {

namespace runtime {
class Context;
}

// A device's limits and features, after TREADLE_LIMITS has been applied.
struct Capabilities {
  std::string name;                    // "NVIDIA H100 80GB HBM3"
  std::string api;                     // "CUDA", "Vulkan", "Metal", "Direct3D 12"
  std::string driver;                  // the driver's own description
  bool is_software = false;            // runs on the CPU, as lavapipe does
  std::int64_t max_array_bytes = 0;    // the maximum size of a buffer
  std::int64_t max_binding_bytes = 0;  // the maximum size of a range that a launch binds
  int max_buffers = 0;                 // storage buffers per kernel
  int max_workgroup_size = 0;          // threads
  int workgroup_memory = 0;            // bytes
  int subgroup_size = 1;               // the minimum subgroup size; 1 without subgroups
  bool has_float16 = false;            // if false, stored in pairs: slower for odd shapes
  bool has_float64 = false;            // if false, creating a float64 array throws TypeError
  bool has_timestamps = false;
  int multiprocessor_count = 0;  // 0 if the device does not report it
  int cuda_architecture = 0;     // the compilation target, such as 90 for sm_90; 0 on WebGPU
};

// A handle that is cheap to copy. The device is opened on first use and is never closed.
class Device {
 public:
  explicit Device(runtime::Context& context) : context_(&context) {}

  // The identifier that TREADLE_DEVICE accepts, such as "cuda:0" or "webgpu:0".
  const std::string& id() const;
  const Capabilities& capabilities() const;
  runtime::Context& context() const { return *context_; }

  friend bool operator==(Device, Device) = default;

 private:
  runtime::Context* context_;
};

// Returns all devices on this machine, the fastest device type first.
std::vector<Device> devices();

// Returns, for each back end that has no device on this machine, the reason.
std::vector<std::string> missing_back_ends();

// Returns the device that TREADLE_DEVICE selects or, if it is unset, the first that can be opened.
Device default_device();

}  // namespace treadle
