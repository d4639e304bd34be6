// Format detection, and the parsing and serialization of .npy and .safetensors headers and shard
// indexes, as pure functions of bytes. The parsers validate every size against `file_size`, so each
// entry that they return is within the file.
#pragma once

#include <functional>

#include "base/check.h"
#include "base/integer.h"
#include "treadle/io.h"

namespace treadle::io {

// The element type, shape, offset and layout of an array in a file.
struct ArrayEntry {
  HostType type{};
  Shape shape{};
  int64_t offset = 0;
  bool is_big_endian = false;
  bool is_column_major = false;
  // The file's name for an element type that no HostType describes, such as "F8_E4M3" or "C64".
  // `type` is then uint8.
  std::string foreign_dtype{};
  // The size of the data if the size of an element is unknown.
  std::optional<int64_t> opaque_byte_count{};

  // Throws ValueError if the byte count would overflow.
  int64_t get_byte_count() const;
};

// Fills `chunk` with the next bytes of an array's data.
using ReadChunk = std::function<void(std::span<std::byte> chunk)>;

enum class FileFormat : std::uint8_t { npy, npz, safetensors, shard_index };

inline constexpr std::string_view empty_zip_magic = "PK\5\6";

// The length of the file prefix that determines the format and the header size.
inline constexpr int64_t file_prefix_bytes = 64;

// For an unsupported format, throws ValueError, with conversion instructions if it is recognized.
FileFormat detect_format(std::string_view prefix);
[[noreturn]] void throw_pickle_error();

// Calls `function`, and prefixes `context` to the message of a ValueError, TypeError or
// MemoryError.
auto run_with_error_context(const std::string& context, const auto& function) {
  try {
    return function();
  } catch (const ValueError& error) {
    throw_error("{}: {}", context, error.what());
  } catch (const TypeError& error) {
    throw_error<TypeError>("{}: {}", context, error.what());
  } catch (const MemoryError& error) {
    throw_error<MemoryError>("{}: {}", context, error.what());
  }
}

std::uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(std::uint64_t number, int byte_count);

// Throws ValueError unless `file_size` equals `expected_size`, the size that the header implies.
void check_file_size(std::uint64_t expected_size, int64_t file_size);

// In both formats, "header" means all bytes before the array data.

namespace npy {

inline constexpr std::string_view magic = "\x93NUMPY";
// The magic string, the version and the length field: all that `get_header_size` reads.
inline constexpr int64_t max_preamble_bytes = magic.size() + 2 + 4;

int64_t get_header_size(std::string_view prefix, int64_t file_size);
ArrayEntry parse_header(std::string_view header, int64_t file_size);
std::string serialize_header(HostType type, const Shape& shape);

}  // namespace npy

namespace safetensors {

struct Header {
  std::map<std::string, ArrayEntry> entries;
  Metadata metadata;
};

int64_t get_header_size(std::string_view prefix, int64_t file_size);
Header parse_header(std::string_view header, int64_t file_size);
// The offsets in `header` are relative to the end of the header.
std::string serialize_header(const Header& header);

// Maps each tensor's name to its shard: a relative path inside the index's directory.
using ShardIndex = std::map<std::string, std::string>;
ShardIndex parse_shard_index(std::string_view text);

}  // namespace safetensors
}  // namespace treadle::io
