// The .npz format: a zip archive with one .npy member for each array, stored or deflated.
#pragma once

#include "io/header.h"

namespace treadle::io::npz {

// Fills `bytes` from the given offset of the archive.
using ReadAt = std::function<void(int64_t offset, std::span<std::byte> bytes)>;
// Must read all of the array's data through `read_chunk`.
using VisitArray = std::function<void(const std::string& name, const ArrayEntry& entry,
                                      const ReadChunk& read_chunk)>;

// Calls `visit` for each array, and verifies its checksum afterwards. Members are inflated in
// chunks. Before the first call, the declared sizes are checked against what `file_size` bytes can
// inflate to, so a small archive cannot request a large allocation.
void for_each_array(const ReadAt& read_at, int64_t file_size, const VisitArray& visit);

}  // namespace treadle::io::npz
