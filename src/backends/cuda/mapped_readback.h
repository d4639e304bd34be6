// Low-latency device-to-host copy of at most `capacity` (512) bytes. A kernel writes each 32-bit
// word and a ready flag to mapped pinned memory, and the host polls the flags. This avoids
// `cuMemcpyDtoHAsync` and `cuStreamSynchronize`.
#pragma once

#include "backends/cuda/launch_batch.h"

namespace treadle::runtime::cuda {

class MappedReadback {
 public:
  static constexpr size_t capacity = 512;  // bytes

  explicit MappedReadback(Backend& backend);

  void read(Memory& memory, size_t offset, std::span<std::byte> bytes);

 private:
  Backend& backend_;
  std::unique_ptr<Program> program_;
  PinnedMemory host_buffer_;
};

}  // namespace treadle::runtime::cuda
