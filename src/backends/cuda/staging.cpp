#include "backends/cuda/staging.h"

#include <algorithm>

#include "runtime/staging.h"

namespace treadle::runtime::cuda {
namespace {

constexpr size_t slot_bytes = 32 << 20;
constexpr std::string_view operation_name = "copying an array";

}  // namespace

StagingRing::Slot& StagingRing::get_slot(size_t index) {
  Slot& slot = slots_.at(index % slots_.size());
  if (!slot.memory)
    slot = {create_handle<PinnedMemory>("pinning host memory", get_driver().allocate_pinned,
                                        slot_bytes, 0),
            make_event(false)};
  return slot;
}

void StagingRing::upload(DevicePointer destination, std::span<const std::byte> bytes) {
  const auto acquire = [&](size_t max_bytes) {
    const Slot& slot = get_slot(upload_index_);
    if (upload_offset_ == 0)
      check_result(get_driver().synchronize_event(slot.copy_event.get()), operation_name);
    return std::span(slot.get_data() + upload_offset_,
                     std::min(max_bytes, slot_bytes - upload_offset_));
  };
  upload_in_chunks(bytes, acquire, [&](std::span<std::byte> staged, size_t offset) {
    check_result(
        get_driver().copy_to_device(destination + offset, staged.data(), staged.size(), stream_),
        operation_name);
    upload_offset_ = (upload_offset_ + staged.size()) % slot_bytes;
    if (upload_offset_ == 0) record_copy_event(upload_index_++);
  });
}

// The stream orders these copies after any upload that still reads the same slots.
void StagingRing::download(DevicePointer source, std::span<std::byte> bytes) {
  const auto enqueue_copy = [&](const DownloadChunk& chunk) {
    check_result(get_driver().copy_to_host(get_slot(chunk.slot).get_data(), source + chunk.offset,
                                           chunk.bytes, stream_),
                 operation_name);
    if (!chunk.is_last) record_copy_event(chunk.slot);
  };
  const auto read = [&](const DownloadChunk& chunk, const auto& consume) {
    const Slot& slot = get_slot(chunk.slot);
    check_result(chunk.is_last ? get_driver().synchronize_stream(stream_)
                               : get_driver().synchronize_event(slot.copy_event.get()),
                 "running kernels");
    consume(slot.get_data());
    if (chunk.is_last) upload_index_ = upload_offset_ = 0;
  };
  download_in_chunks(bytes, slots_.size(), slot_bytes, enqueue_copy, read);
}

void StagingRing::record_copy_event(size_t index) {
  check_result(get_driver().record_event(get_slot(index).copy_event.get(), stream_),
               operation_name);
}

}  // namespace treadle::runtime::cuda
