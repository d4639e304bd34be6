// Programs that call a vendor library (cuBLASLt, cuDNN) instead of a generated kernel.
#pragma once

#include "backends/cuda/launch_queue.h"

namespace treadle::runtime::cuda {

// One vendor library's handles for one device. A handle serves one thread at a time, and planning
// can take a quarter of a second, so launches have a handle of their own.
class LibraryHandles {
 public:
  // Creates both handles on first use. The context must be current.
  std::unique_lock<std::mutex> lock_planning_handle(int (*create)(void**), int (*destroy)(void*));

  void* get_planning_handle() const { return planning_handle_.get(); }
  // Needs no lock, since the caller serializes launches.
  void* get_launch_handle() const { return launch_handle_.get(); }

 private:
  std::mutex planning_mutex_;
  std::shared_ptr<void> planning_handle_, launch_handle_;
};

// Defined in cublaslt.cpp and cudnn.cpp. The context must be current.
LibraryCall make_library_call(LibraryHandles& handles, const LibraryGemm& gemm);
LibraryCall make_library_call(LibraryHandles& handles, const LibraryAttention& attention);

// The vendor libraries of one back end. Thread-safe.
class VendorLibraries {
 public:
  VendorLibraries(RawContext context, LaunchQueue& launch_queue)
      : context_(context), launch_queue_(launch_queue) {}

  // Throws DeviceError if the library is missing or does not support `op`.
  std::unique_ptr<Program> create_program(const LibraryOp& op);

 private:
  RawContext context_;
  LaunchQueue& launch_queue_;
  std::array<LibraryHandles, std::variant_size_v<LibraryOp>> handles_;  // by `LibraryOp::index`
};

}  // namespace treadle::runtime::cuda
