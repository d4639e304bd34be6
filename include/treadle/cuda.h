// CUDA interoperability: imports and exports device memory within this process, without a host
// copy. The other code must use the device's primary context, as the CUDA runtime API does.
#pragma once

#include "treadle/creation.h"

namespace treadle {

// A cudaStream_t as an integer. Where it is optional, `std::nullopt` skips stream synchronization.
using CudaStream = std::uintptr_t;

// Device memory, which lives as long as `owner`. Strides count bytes; without them the elements are
// in row-major order.
struct CudaView {
  void* data;
  HostType type;
  Shape shape;
  std::optional<Dims> strides{};
  Device device = default_device();
  std::shared_ptr<void> owner{};
};

// The stream that the device's kernels run on. It does not wait for the default stream.
CudaStream cuda_stream(Device device = default_device());

// Copies the memory as it is after the work now queued on `stream`, and waits for the copy.
// Elements are converted as those of a HostView are. The default device is the view's.
Array asarray(const CudaView& view, std::optional<CudaStream> stream,
              const CreationOptions& options = {});

// Imports the memory without a copy. Reads are ordered after the work already queued on `stream`.
// Arrays are lazy, so a later write may affect any result that has not completed. Throws ValueError
// if the elements are misaligned or their type is not a DType.
//
// `view.owner` is retained until the last kernel that reads the memory completes. A later call
// releases it under Treadle's locks, so its destructor must not wait for another thread that uses
// Treadle.
Array borrow(const CudaView& view, std::optional<CudaStream> stream);

// Evaluates `x` and exports its memory without a copy, for work queued on `stream` after this call.
// A write changes `x`, its views and their pending consumers; `lend(copy(x), stream)` avoids that.
// Throws ValueError for a flipped view, because few libraries support negative strides.
//
// Any thread may release `owner` once the work that uses the memory is queued, on any stream.
CudaView lend(const Array& x, std::optional<CudaStream> stream);

}  // namespace treadle
