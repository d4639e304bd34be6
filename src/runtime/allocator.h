// Caching allocator for device memory. Driver allocations are slow, so released blocks are cached
// by size class and reused. Commands execute in order, so a block is reusable as soon as its last
// launch is enqueued.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backend.h"

namespace treadle::runtime {

struct Block {
  std::unique_ptr<Memory> memory;
  int64_t bytes = 0;
  int64_t allocation_id = 0;
};

class CachingAllocator {
 public:
  // Requires `bytes <= max_block_bytes`, the device's largest allocation. After a MemoryError, the
  // caller may call `free_cached_blocks` and retry.
  Block allocate(Backend& backend, int64_t bytes, int64_t max_block_bytes);
  void release(Block block);
  // The device must have completed every command that uses a cached block.
  void free_cached_blocks();

  // Limits the sum of the bytes in use and the bytes cached. Returns the previous limit.
  std::optional<int64_t> set_limit(std::optional<int64_t> bytes);
  // Whether the cached blocks should be freed before the next driver allocation.
  bool should_trim_cache() const;

  int64_t get_bytes_in_use() const { return bytes_in_use_; }
  int64_t get_bytes_cached() const { return bytes_cached_; }
  int64_t get_peak_bytes() const { return peak_bytes_; }
  void reset_peak_bytes() { peak_bytes_ = bytes_in_use_; }

 private:
  std::map<int64_t, std::vector<Block>>
      free_blocks_;                        // by size class; min-heaps on `allocation_id`
  std::atomic<int64_t> bytes_in_use_ = 0;  // also read without the context's lock
  int64_t bytes_cached_ = 0, peak_bytes_ = 0, next_allocation_id_ = 0;
  std::optional<int64_t> limit_bytes_;
};

}  // namespace treadle::runtime
