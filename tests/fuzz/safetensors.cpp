#include "harness.h"

using namespace treadle::io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const auto check = [](safetensors::Header header, int64_t header_size, int64_t file_size) {
    int64_t bytes = 0;
    for (auto& [name, entry] : header.entries) {
      require(entry.offset >= header_size && entry.offset + entry.get_byte_count() <= file_size);
      entry.offset -= header_size;
      bytes += entry.get_byte_count();
    }
    require(header_size + bytes == file_size);
    // A tensor with a foreign dtype is never saved.
    for (const auto& [name, entry] : header.entries) {
      if (!entry.foreign_dtype.empty()) return;
    }

    const std::string serialized = safetensors::serialize_header(header);
    const auto reparsed = safetensors::parse_header(serialized, std::ssize(serialized) + bytes);
    require(reparsed.metadata == header.metadata &&
            reparsed.entries.size() == header.entries.size());
    for (const auto& [name, entry] : reparsed.entries) {
      const ArrayEntry& original = header.entries.at(name);
      require(entry.type == original.type && entry.shape == original.shape);
    }
  };
  return fuzz_parser<FileFormat::safetensors, safetensors::get_header_size,
                     safetensors::parse_header>(data, size, check);
}
