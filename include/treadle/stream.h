// Chunked host-to-device and device-to-host transfers, which bound the host memory that a large
// array needs. Each chunk holds complete elements, and chunks are in row-major order.
#pragma once

#include <functional>

#include "treadle/creation.h"

namespace treadle {

struct HostStream {
  std::function<void(std::span<std::byte>)> read;  // fills the next chunk
  HostType type;
  Shape shape;
};

// Elements are converted as those of a HostView are.
Array asarray(const HostStream& host, const CreationOptions& options = {});

// Waits for `x`, and calls `write` with each chunk of its elements, without dtype conversion.
void stream_to(const Array& x, const std::function<void(std::span<const std::byte>)>& write);

}  // namespace treadle
