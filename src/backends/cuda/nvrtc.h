// Compilation of CUDA C++ with NVRTC, through the on-disk cubin cache.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "backends/cuda/driver.h"

namespace treadle::runtime::cuda {

// The subset of the NVRTC API that Treadle uses. tests/cpp/nvidia_abi_test.cpp checks it.
struct NvrtcApi {
  using RawProgram = struct OpaqueProgram*;

  DynamicLibrary library;

  Function<"nvrtcVersion", int*, int*> get_version{library};
  Function<"nvrtcGetNumSupportedArchs", int*> get_architecture_count{library};
  Function<"nvrtcGetSupportedArchs", int*> get_architectures{library};
  Function<"nvrtcCreateProgram", RawProgram*, const char*, const char*, int, const char* const*,
           const char* const*>
      create_program{library};
  Function<"nvrtcDestroyProgram", RawProgram*> destroy_program{library};
  Function<"nvrtcCompileProgram", RawProgram, int, const char* const*> compile_program{library};
  Function<"nvrtcGetProgramLogSize", RawProgram, size_t*> get_log_size{library};
  Function<"nvrtcGetProgramLog", RawProgram, char*> get_log{library};
  Function<"nvrtcGetCUBINSize", RawProgram, size_t*> get_cubin_size{library};
  Function<"nvrtcGetCUBIN", RawProgram, char*> get_cubin{library};
  Function<"nvrtcGetPTXSize", RawProgram, size_t*> get_ptx_size{library};
  Function<"nvrtcGetPTX", RawProgram, char*> get_ptx{library};
};

// Compiles for one GPU architecture. Thread-safe.
class NvrtcCompiler {
 public:
  // Selects the first installed NVRTC that supports `device_architecture`. If none does, the first
  // one generates PTX for its newest older architecture, which the driver compiles when it loads a
  // module. Throws DeviceError if no NVRTC is installed.
  explicit NvrtcCompiler(int device_architecture);

  // The architecture of the generated code, as 90 for sm_90 or compute_90.
  int get_architecture() const { return architecture_; }
  bool generates_ptx() const { return generates_ptx_; }
  // As "NVRTC 12.9", or "NVRTC 12.1 through PTX for compute_90".
  std::string get_description() const;

  // Returns a module image: a cubin, or null-terminated PTX.
  std::string compile(const std::string& name, const std::string& source) const;

 private:
  NvrtcApi api_;
  int architecture_;
  bool generates_ptx_ = false;
  std::array<int, 2> version_{};
};

}  // namespace treadle::runtime::cuda
