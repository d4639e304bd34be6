#include "io/npz.h"

#include "harness.h"

using namespace treadle::io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const auto file = std::as_bytes(std::span(data, size));
  const auto read_at = [&](int64_t offset, std::span<std::byte> bytes) {
    require(offset >= 0 && offset + std::ssize(bytes) <= std::ssize(file));
    std::ranges::copy(file.subspan(offset, bytes.size()), bytes.begin());
  };
  int64_t total_bytes = 0;
  const auto read_array = [&](const std::string&, const ArrayEntry& entry,
                              const ReadChunk& read_chunk) {
    total_bytes += entry.get_byte_count();
    require(total_bytes <= 1032 * std::ssize(file));  // DEFLATE's maximum ratio
    std::vector<std::byte> bytes(entry.get_byte_count());
    read_chunk(bytes);
  };
  try {
    npz::for_each_array(read_at, std::ssize(file), read_array);
  } catch (const treadle::Error&) {
    return 0;
  }
  return 0;
}
