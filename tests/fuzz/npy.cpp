#include "harness.h"

using namespace treadle::io;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const auto check = [](const ArrayEntry& entry, int64_t header_size, int64_t file_size) {
    require(entry.offset == header_size && entry.offset + entry.get_byte_count() == file_size);

    const std::string serialized = npy::serialize_header(entry.type, entry.shape);
    const ArrayEntry reparsed =
        npy::parse_header(serialized, std::ssize(serialized) + entry.get_byte_count());
    require(reparsed.type == entry.type && reparsed.shape == entry.shape);
  };
  return fuzz_parser<FileFormat::npy, npy::get_header_size, npy::parse_header>(data, size, check);
}
