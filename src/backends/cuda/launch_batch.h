// A batch of launches, with their arguments packed for `cuLaunchKernelEx`.
#pragma once

#include <atomic>
#include <functional>

#include "backends/cuda/driver.h"
#include "base/hash.h"
#include "runtime/backend.h"

namespace treadle::runtime::cuda {

struct CudaMemory : Memory {
  DevicePointer address = 0;
};

// A vendor library call, which may launch any number of kernels. `words` holds the buffer
// addresses, then the 32-bit parameters, two per word.
using LibraryCall = std::function<void(const std::uint64_t* words, RawStream)>;

struct CudaProgram : Program {
  static inline std::atomic<int64_t> last_id = 0;
  const int64_t id = ++last_id;  // unlike an address, never reused

  RawFunction function = nullptr;
  unsigned thread_count = 0, shared_bytes = 0;
  bool uses_pdl = false;  // programmatic dependent launch: may overlap the previous kernel's tail
  LibraryCall library_call;  // set if `function` is null
};

class LaunchBatch {
 public:
  void assign(std::span<const Command> commands);

  size_t size() const { return launches_.size(); }
  // Equal for batches that differ only in their arguments.
  Digest hash_programs() const;
  // Compares launch `i` of two batches with equal `hash_programs()`.
  bool has_different_arguments(size_t i, const LaunchBatch& other) const;

  bool has_library_call() const;
  bool is_library_call(size_t i) const { return launches_[i].program->function == nullptr; }

  void launch(size_t i, RawStream stream);
  void update_graph_node(size_t i, RawGraphExec graph, RawGraphNode node);

 private:
  struct PackedLaunch {
    const CudaProgram* program;
    // `words_[begin, end)` holds the workgroup count, the buffer addresses, then the parameters.
    size_t begin, buffer_count, end;
  };

  LaunchDims get_launch_dims(const PackedLaunch& packed) const;
  void** get_argument_pointers(const PackedLaunch& packed);

  std::vector<PackedLaunch> launches_;
  std::vector<std::uint64_t> words_;
  std::vector<void*> argument_pointers_;
};

}  // namespace treadle::runtime::cuda
