// The ring of pinned staging buffers for host-device transfers (see runtime/staging.h).
#pragma once

#include <span>

#include "backends/cuda/driver.h"

namespace treadle::runtime::cuda {

class StagingRing {
 public:
  explicit StagingRing(RawStream stream) : stream_(stream) {}

  void upload(DevicePointer destination, std::span<const std::byte> bytes);
  void download(DevicePointer source, std::span<std::byte> bytes);

 private:
  struct Slot {
    PinnedMemory memory;
    Event copy_event;

    std::byte* get_data() const { return static_cast<std::byte*>(memory.get()); }
  };
  Slot& get_slot(size_t index);
  void record_copy_event(size_t index);

  RawStream stream_;
  std::array<Slot, 3> slots_;
  size_t upload_index_ = 0, upload_offset_ = 0;  // the slot and the byte offset of the next upload
};

}  // namespace treadle::runtime::cuda
