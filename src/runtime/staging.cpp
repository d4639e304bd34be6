#include "runtime/staging.h"

#include <cstdint>
#include <cstring>

#include "platform/thread_pool.h"

namespace treadle::runtime {

// One core reaches about half the bus bandwidth, and less on pages that are not yet faulted in.
// Each task copies one huge page of `destination`, because two threads that fault on the same page
// both zero it.
void copy_in_parallel(std::byte* destination, std::span<const std::byte> source) {
  using std::size_t;
  constexpr size_t page_bytes = 2 << 20;
  const size_t page_offset =
      source.size() <= page_bytes ? 0 : reinterpret_cast<std::uintptr_t>(destination) % page_bytes;
  parallel_for((page_offset + source.size() + page_bytes - 1) / page_bytes, [&](size_t i) {
    const size_t begin = std::max(i * page_bytes, page_offset) - page_offset;
    const size_t end = std::min((i + 1) * page_bytes - page_offset, source.size());
    std::memcpy(destination + begin, &source[begin], end - begin);
  });
}

}  // namespace treadle::runtime
