#include "runtime/allocator.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/check.h"
#include "base/integer.h"

namespace treadle::runtime {
namespace {

// Eight size classes per power of two limit internal fragmentation to 1/8. Every class is a
// multiple of 16 bytes, so a kernel may access an array's last 16-byte vector in full.
int64_t round_to_size_class(int64_t bytes) {
  const auto power_of_two = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(power_of_two / 8, 256));
}

}  // namespace

Block CachingAllocator::allocate(Backend& backend, int64_t bytes, int64_t max_block_bytes) {
  const int64_t block_bytes = std::min(round_to_size_class(bytes), max_block_bytes);
  std::vector<Block>& heap = free_blocks_[block_bytes];
  if (limit_bytes_ &&
      bytes_in_use_ + bytes_cached_ + (heap.empty() ? block_bytes : 0) > *limit_bytes_) {
    throw_error<MemoryError>(
        "out of memory: allocating {} bytes would exceed the memory limit of {} bytes "
        "(bytes_in_use={}, bytes_cached={})",
        block_bytes, *limit_bytes_, get_bytes_in_use(), bytes_cached_);
  }
  Block block;
  if (heap.empty()) {
    if (should_trim_cache()) {
      backend.synchronize();
      free_cached_blocks();
    }
    block = {backend.allocate(block_bytes), block_bytes, next_allocation_id_++};
  } else {
    // Reusing the oldest block gives each iteration of a loop the same addresses, so the back end's
    // caches (CUDA graphs, bind groups) hit.
    std::ranges::pop_heap(heap, std::greater{}, &Block::allocation_id);
    block = std::move(heap.back());
    heap.pop_back();
    bytes_cached_ -= block_bytes;
  }
  bytes_in_use_ += block_bytes;
  peak_bytes_ = std::max(peak_bytes_, get_bytes_in_use());
  return block;
}

// Without this bound, a workload with varying sizes would leave a block cached in every size class.
bool CachingAllocator::should_trim_cache() const {
  constexpr int64_t base_cache_bytes = int64_t{256} << 20;
  return bytes_cached_ > base_cache_bytes + 2 * peak_bytes_ ||
         (limit_bytes_ && bytes_in_use_ + bytes_cached_ > *limit_bytes_);
}

std::optional<int64_t> CachingAllocator::set_limit(std::optional<int64_t> bytes) {
  return std::exchange(limit_bytes_, bytes);
}

void CachingAllocator::release(Block block) {
  bytes_in_use_ -= block.bytes;
  bytes_cached_ += block.bytes;
  std::vector<Block>& heap = free_blocks_[block.bytes];
  heap.push_back(std::move(block));
  std::ranges::push_heap(heap, std::greater{}, &Block::allocation_id);
}

void CachingAllocator::free_cached_blocks() {
  free_blocks_.clear();
  bytes_cached_ = 0;
}

}  // namespace treadle::runtime
