#include "memory.h"

#include <array>
#include <cstdlib>
#include <cstring>
#include <map>

#include "block.h"

namespace emulator {
namespace {

struct Write {
  const Thread* thread;
  Word time;
};

// Never destroyed, since a program may free memory as it exits.
auto& allocations = *new std::map<Word, size_t, std::greater<>>;
size_t bytes_in_use = 0;
std::array<std::pair<Word, size_t>, 4> recent_allocations;  // lookup cache for `allocations`
size_t miss_count = 0;
std::pair<Word, size_t> module_range;  // address range that contains the running kernel's constants

alignas(1024) std::array<char, max_shared_bytes> shared;
unsigned shared_bytes = 0;
std::array<Write, max_shared_bytes / 16> last_writes;
Word write_clock = 0;

bool contains_range(std::pair<Word, size_t> range, Word address, size_t bytes) {
  return address - range.first < range.second && address - range.first + bytes <= range.second;
}

void check_access(Word address, size_t bytes, bool is_write) {
  const Word offset = address - reinterpret_cast<Word>(shared.data());
  if (offset < shared.size()) {
    is_write ? write_shared(offset, bytes) : read_shared(offset, bytes);
  } else if (address - reinterpret_cast<Word>(__builtin_frame_address(0)) > stack_bytes &&
             !contains_range(module_range, address, bytes)) {
    expect(is_allocated(address, bytes), "out-of-bounds global memory access");
    expect((address & (bytes - 1)) == 0, "misaligned global memory access");
  }
}

}  // namespace

Word allocate_global(size_t bytes) {
  void* memory = nullptr;
  if (bytes > get_free_bytes() || posix_memalign(&memory, 256, bytes) != 0) return 0;
  std::memset(memory, 0xff, std::min(bytes, size_t{1} << 24));
  bytes_in_use += bytes;
  return allocations.emplace(reinterpret_cast<Word>(memory), bytes).first->first;
}

bool free_global(Word address) {
  const auto allocation = allocations.extract(address);
  if (!allocation) return false;
  bytes_in_use -= allocation.mapped();
  recent_allocations = {};
  std::free(to_pointer(address));
  return true;
}

size_t get_free_bytes() { return global_memory_bytes - bytes_in_use; }

bool is_allocated(Word address, size_t bytes) {
  for (const auto& range : recent_allocations)
    if (contains_range(range, address, bytes)) return true;
  const auto found = allocations.lower_bound(address);
  return found != allocations.end() &&
         contains_range(recent_allocations[++miss_count % recent_allocations.size()] = *found,
                        address, bytes);
}

char* get_shared_memory() { return shared.data(); }

void begin_block(const Entry& entry, unsigned bytes) {
  module_range = {reinterpret_cast<Word>(entry.module_start),
                  entry.module_end - entry.module_start};
  shared_bytes = bytes;
  std::memset(shared.data(), 0xff, bytes);
  std::fill_n(last_writes.begin(), (bytes + 15) / 16, Write{});
}

const char* read_shared(Word offset, size_t bytes) {
  expect(contains_range({0, shared_bytes}, offset, bytes), "out-of-bounds shared memory access");
  expect((offset & (bytes - 1)) == 0, "misaligned shared memory access");
  return &shared[offset];
}

char* write_shared(Word offset, size_t bytes) {
  read_shared(offset, bytes);
  last_writes[offset / 16] = {current_thread, ++write_clock};
  return &shared[offset];
}

void fence_async_proxy() { current_thread->proxy_fence_time = write_clock; }

const char* read_shared_via_async_proxy(Word offset) {
  const char* bytes = read_shared(offset, 16);
  const auto [writer, write_time] = last_writes[offset / 16];
  expect(writer == nullptr ||
             std::max(writer->proxy_fence_time, current_thread->proxy_fence_time) >= write_time,
         "wgmma: shared memory was written after the last fence.proxy.async");
  return bytes;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler calls these before a kernel's accesses.
#define DEFINE_ACCESS_HOOKS(bytes)                              \
  extern "C" void __asan_load##bytes##_noabort(Word address) {  \
    check_access(address, bytes, false);                        \
  }                                                             \
  extern "C" void __asan_store##bytes##_noabort(Word address) { \
    check_access(address, bytes, true);                         \
  }
DEFINE_ACCESS_HOOKS(1)
DEFINE_ACCESS_HOOKS(2)
DEFINE_ACCESS_HOOKS(4)
DEFINE_ACCESS_HOOKS(8)
DEFINE_ACCESS_HOOKS(16)
extern "C" void __asan_loadN_noabort(Word address, size_t bytes) {
  check_access(address + bytes - 1, 1, false);
}
extern "C" void __asan_storeN_noabort(Word address, size_t bytes) {
  check_access(address + bytes - 1, 1, true);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace emulator
