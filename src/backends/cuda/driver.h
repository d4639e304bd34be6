// The subset of the CUDA 12.0 driver API that Treadle uses, with RAII handles. It is declared here
// so that the build does not need the CUDA toolkit; tests/cpp/nvidia_abi_test.cpp checks it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/check.h"
#include "platform/dynamic_library.h"

namespace treadle::runtime::cuda {

using Result = int;
using DevicePointer = unsigned long long;  // CUdeviceptr
using RawContext = struct CUctx_st*;
using RawStream = struct CUstream_st*;
using RawEvent = struct CUevent_st*;
using RawModule = struct CUmod_st*;
using RawFunction = struct CUfunc_st*;
using RawGraph = struct CUgraph_st*;
using RawGraphNode = struct CUgraphNode_st*;
using RawGraphExec = struct CUgraphExec_st*;

// Enumerators and flags, named after those of cuda.h.
namespace cu {
inline constexpr Result success = 0, error_out_of_memory = 2, error_not_ready = 600;
inline constexpr int device_attribute_multiprocessor_count = 16;
inline constexpr int device_attribute_compute_capability_major = 75;
inline constexpr int device_attribute_compute_capability_minor = 76;
inline constexpr int device_attribute_max_shared_memory_per_block_optin = 97;
inline constexpr int func_attribute_max_dynamic_shared_size_bytes = 8;
inline constexpr int launch_attribute_programmatic_stream_serialization = 6;
inline constexpr int stream_capture_mode_relaxed = 2;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
}  // namespace cu

// A function of one of NVIDIA's libraries. It returns a status, which is 0 on success.
template <SymbolName Name, class... Arguments>
using Function = DynamicFunction<Name, int(Arguments...)>;

struct LaunchDims {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
};

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  LaunchDims dims;
  RawStream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNodeParams {
  RawFunction function;
  LaunchDims dims;
  void** arguments;
  std::array<void*, 3> unused{};
};

struct DriverApi {
  DynamicLibrary library;

  Function<"cuInit", unsigned> init{library};
  Function<"cuDriverGetVersion", int*> get_version{library};
  Function<"cuGetErrorString", Result, const char**> get_error_string{library};

  Function<"cuDeviceGetCount", int*> get_device_count{library};
  Function<"cuDeviceGet", int*, int> get_device{library};
  Function<"cuDeviceGetName", char*, int, int> get_device_name{library};
  Function<"cuDeviceGetAttribute", int*, int, int> get_device_attribute{library};
  Function<"cuDeviceTotalMem_v2", size_t*, int> get_device_total_memory{library};
  Function<"cuDevicePrimaryCtxRetain", RawContext*, int> retain_primary_context{library};
  Function<"cuCtxPushCurrent_v2", RawContext> push_context{library};
  Function<"cuCtxPopCurrent_v2", RawContext*> pop_context{library};
  Function<"cuCtxSynchronize"> synchronize_context{library};
  // Null before CUDA 12.5.
  Function<"cuCtxRecordEvent", RawContext, RawEvent> record_context_event{library,
                                                                          /*is_optional=*/true};

  Function<"cuStreamCreate", RawStream*, unsigned> create_stream{library};
  Function<"cuStreamDestroy_v2", RawStream> destroy_stream{library};
  Function<"cuStreamSynchronize", RawStream> synchronize_stream{library};
  Function<"cuStreamQuery", RawStream> query_stream{library};
  Function<"cuStreamWaitEvent", RawStream, RawEvent, unsigned> stream_wait_event{library};
  Function<"cuEventCreate", RawEvent*, unsigned> create_event{library};
  Function<"cuEventDestroy_v2", RawEvent> destroy_event{library};
  Function<"cuEventRecord", RawEvent, RawStream> record_event{library};
  Function<"cuEventSynchronize", RawEvent> synchronize_event{library};
  Function<"cuEventQuery", RawEvent> query_event{library};
  Function<"cuEventElapsedTime", float*, RawEvent, RawEvent> get_elapsed_time{library};

  Function<"cuMemAlloc_v2", DevicePointer*, size_t> allocate{library};
  Function<"cuMemFree_v2", DevicePointer> free{library};
  Function<"cuMemHostAlloc", void**, size_t, unsigned> allocate_pinned{library};
  Function<"cuMemFreeHost", void*> free_pinned{library};
  Function<"cuMemcpyHtoDAsync_v2", DevicePointer, const void*, size_t, RawStream> copy_to_device{
      library};
  Function<"cuMemcpyDtoHAsync_v2", void*, DevicePointer, size_t, RawStream> copy_to_host{library};

  Function<"cuModuleLoadData", RawModule*, const void*> load_module{library};
  Function<"cuModuleUnload", RawModule> unload_module{library};
  Function<"cuModuleGetFunction", RawFunction*, RawModule, const char*> get_function{library};
  Function<"cuFuncSetAttribute", RawFunction, int, int> set_function_attribute{library};
  Function<"cuLaunchKernelEx", const LaunchConfig*, RawFunction, void**, void**> launch_kernel{
      library};

  Function<"cuStreamBeginCapture_v2", RawStream, int> begin_capture{library};
  Function<"cuStreamEndCapture", RawStream, RawGraph*> end_capture{library};
  Function<"cuStreamGetCaptureInfo_v2", RawStream, int*, std::uint64_t*, RawGraph*,
           const RawGraphNode**, size_t*>
      get_capture_info{library};
  Function<"cuGraphDestroy", RawGraph> destroy_graph{library};
  Function<"cuGraphInstantiateWithFlags", RawGraphExec*, RawGraph, unsigned long long>
      instantiate_graph{library};
  Function<"cuGraphExecDestroy", RawGraphExec> destroy_graph_exec{library};
  Function<"cuGraphExecKernelNodeSetParams_v2", RawGraphExec, RawGraphNode, const KernelNodeParams*>
      set_kernel_node_params{library};
  Function<"cuGraphLaunch", RawGraphExec, RawStream> launch_graph{library};
};

// Loads the driver on first use. Throws DeviceError if it is not installed.
const DriverApi& get_driver();

// 1000 * major + 10 * minor: 12030 for CUDA 12.3.
int get_driver_version();

// Candidate paths of the library `file_name`: the loader's search path, which through Treadle's
// RUNPATH covers NVIDIA's Python packages, then the CUDA toolkit's directories.
std::vector<std::string> list_library_paths(const std::string& file_name);
// The same for `stem`.N, for each major version N that the driver supports, newest first.
std::vector<std::string> list_versioned_library_paths(std::string_view stem);

// Throws MemoryError or DeviceError, naming `operation_name`, unless `result` is CUDA_SUCCESS.
void check_result(Result result, std::string_view operation_name);

// Makes `context` current on this thread, and restores the application's context on destruction.
class ContextGuard {
 public:
  explicit ContextGuard(RawContext context) : is_pushed_(driver_.push_context(context) == 0) {}
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (is_pushed_) driver_.pop_context(nullptr);
  }

 private:
  const DriverApi& driver_ = get_driver();
  bool is_pushed_;  // if false, the next driver call fails and reports the error
};

// The context must be current when these handles are created and destroyed.
template <auto Destroy>
struct Deleter {
  void operator()(auto* raw) const { (get_driver().*Destroy)(raw); }
};
using Stream = std::unique_ptr<CUstream_st, Deleter<&DriverApi::destroy_stream>>;
using Event = std::unique_ptr<CUevent_st, Deleter<&DriverApi::destroy_event>>;
using Module = std::unique_ptr<CUmod_st, Deleter<&DriverApi::unload_module>>;
using Graph = std::unique_ptr<CUgraph_st, Deleter<&DriverApi::destroy_graph>>;
using GraphExec = std::unique_ptr<CUgraphExec_st, Deleter<&DriverApi::destroy_graph_exec>>;
using PinnedMemory = std::unique_ptr<void, Deleter<&DriverApi::free_pinned>>;

// Calls a function that returns a new handle through its first argument.
template <class Handle, class Create, class... Arguments>
Handle create_handle(std::string_view operation_name, Create create, Arguments... arguments) {
  typename Handle::pointer raw = nullptr;
  check_result(create(&raw, arguments...), operation_name);
  return Handle(raw);
}

// A non-blocking stream, which does not synchronize with the application's default stream.
Stream make_stream();
Event make_event(bool enable_timing);

}  // namespace treadle::runtime::cuda
