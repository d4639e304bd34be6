#include "backends/cuda/mapped_readback.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "runtime/spin_wait.h"
#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::runtime::cuda {
namespace {

using namespace lang;

// One more than `capacity` needs, because `offset` need not be word-aligned.
constexpr int max_word_count = MappedReadback::capacity / 4 + 1;
constexpr std::chrono::microseconds max_spin_duration{200};

// Each word and its ready flag are written by one aligned 8-byte store, so they become visible
// together.
Kernel build_readback_kernel() {
  return Builder::build_kernel("read_back", max_word_count, {}, [] {
    const U32 first_word(add_scalar_argument(Type::U32, 0));
    const U32 word_count(add_scalar_argument(Type::U32, 1));
    const Pointer words = Pointer::make_input(0, Type::U32);
    when(thread_index() < word_count, [&] {
      Pointer::make_output(1, Type::U32, 2)
          .store(thread_index(), {words.load(first_word + thread_index())[0], U32(1)});
    });
  });
}

}  // namespace

MappedReadback::MappedReadback(Backend& backend)
    : backend_(backend),
      host_buffer_(create_handle<PinnedMemory>("pinning host memory", get_driver().allocate_pinned,
                                               8 * max_word_count, 0)) {
  const Kernel kernel = build_readback_kernel();
  program_ = backend.compile(kernel, backend.generate_source(kernel));
}

void MappedReadback::read(Memory& memory, size_t offset, std::span<std::byte> bytes) {
  const std::span host_entries(static_cast<std::uint64_t*>(host_buffer_.get()),
                               (offset % 4 + bytes.size() + 3) / 4);
  std::ranges::fill(host_entries, 0);
  CudaMemory host_memory;
  host_memory.address = reinterpret_cast<DevicePointer>(host_entries.data());
  const size_t range_offset = offset % BufferRange::alignment;
  const std::array<Binding, 2> buffers{
      {{&memory, {static_cast<int64_t>(offset - range_offset)}}, {&host_memory, {}}}};
  const std::array parameters{static_cast<uint32_t>(range_offset / 4),
                              static_cast<uint32_t>(host_entries.size())};
  backend_.launch(std::array{Command{program_.get(), buffers, parameters, 1, {}}});

  std::array<uint32_t, max_word_count> words{};
  for (size_t i = 0; i < host_entries.size(); ++i) {
    const std::atomic_ref entry(host_entries[i]);
    // After a device error the flag is never set, and only the driver can report that.
    spin_then_block([&] { return entry != 0; }, max_spin_duration, [&] { backend_.synchronize(); });
    words.at(i) = static_cast<uint32_t>(entry);
  }
  std::memcpy(bytes.data(), std::as_bytes(std::span(words)).subspan(offset % 4).data(),
              bytes.size());
}

}  // namespace treadle::runtime::cuda
