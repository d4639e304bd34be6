// Chunked host-device transfers through a back end's staging buffers. The host's memcpy of one
// chunk overlaps the device's copy of another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace treadle::runtime {

// A multithreaded memcpy.
void copy_in_parallel(std::byte* destination, std::span<const std::byte> source);

// `acquire(max_bytes)` returns a non-empty span of staging memory, of at most `max_bytes`.
// `enqueue_copy(staged, offset)` enqueues its copy to `offset` in the destination.
void upload_in_chunks(std::span<const std::byte> bytes, const auto& acquire,
                      const auto& enqueue_copy) {
  for (std::size_t offset = 0; offset < bytes.size();) {
    const std::span<std::byte> staged = acquire(bytes.size() - offset);
    copy_in_parallel(staged.data(), bytes.subspan(offset, staged.size()));
    enqueue_copy(staged, offset);
    offset += staged.size();
  }
}

// The part of a download that passes through the staging buffer `slot`.
struct DownloadChunk {
  std::size_t slot, offset, bytes;
  bool is_last;
};

// Downloads through a ring of `slot_count` staging buffers of `slot_bytes` each.
// `enqueue_copy(chunk)` enqueues the copy from the device. `read(chunk, consume)` waits for that
// copy, and calls `consume` with the address of the chunk's data.
void download_in_chunks(std::span<std::byte> bytes, std::size_t slot_count, std::size_t slot_bytes,
                        const auto& enqueue_copy, const auto& read) {
  const std::size_t chunk_count = (bytes.size() + slot_bytes - 1) / slot_bytes;
  const auto get_chunk = [&](std::size_t index) {
    const std::size_t offset = index * slot_bytes;
    return DownloadChunk{index % slot_count, offset, std::min(slot_bytes, bytes.size() - offset),
                         index + 1 == chunk_count};
  };
  for (std::size_t index = 0, enqueued_count = 0; index < chunk_count; ++index) {
    for (; enqueued_count < std::min(chunk_count, index + slot_count); ++enqueued_count)
      enqueue_copy(get_chunk(enqueued_count));
    const DownloadChunk chunk = get_chunk(index);
    read(chunk, [&](const std::byte* staged) {
      copy_in_parallel(&bytes[chunk.offset], {staged, chunk.bytes});
    });
  }
}

}  // namespace treadle::runtime
