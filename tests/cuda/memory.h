// Emulated global and shared memory. Both are initialized to NaN, and every access is checked for
// bounds and alignment.
#pragma once

#include <cstddef>

#include "interface.h"

namespace emulator {

inline constexpr size_t global_memory_bytes = size_t{6} << 30;
inline constexpr unsigned max_shared_bytes = 227 * 1024;
inline constexpr size_t stack_bytes = size_t{256} * 1024;

template <class T = char>
T* to_pointer(Word address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Word allocate_global(size_t bytes);  // returns 0 if out of memory
bool free_global(Word address);
size_t get_free_bytes();
bool is_allocated(Word address, size_t bytes);

void begin_block(const Entry& entry, unsigned shared_bytes);
const char* read_shared(Word offset, size_t bytes);
char* write_shared(Word offset, size_t bytes);

// wgmma reads through the async proxy, where a write is visible only after fence.proxy.async.
void fence_async_proxy();
const char* read_shared_via_async_proxy(Word offset);  // 16 bytes

}  // namespace emulator
