#include "io/header.h"

namespace treadle::io {
namespace {

constexpr std::string_view json_whitespace = " \t\r\n";

bool starts_with_json_object(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  const size_t first = text.find_first_not_of(json_whitespace);
  return first != std::string_view::npos && text[first] == '{';
}

}  // namespace

int64_t ArrayEntry::get_byte_count() const {
  if (opaque_byte_count) return *opaque_byte_count;
  constexpr int64_t max_byte_count = INT64_MAX / 2;  // so that adding a file offset cannot overflow
  auto byte_count = static_cast<int64_t>(type.bytes);
  for (const int64_t size : shape) {
    if (size > max_byte_count / byte_count)
      throw_error("shape {} exceeds the maximum file size", shape);
    byte_count *= std::max<int64_t>(size, 1);
  }
  return shape.contains(0) ? 0 : byte_count;
}

void throw_pickle_error() {
  throw_error(
      "this is a pickle, as torch.save writes. Convert a state dict with "
      "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')");
}

FileFormat detect_format(std::string_view prefix) {
  if (prefix.starts_with(npy::magic)) return FileFormat::npy;
  // Safetensors has no magic number, and its length field can begin like another format, so test it
  // first. That field contains zero bytes, which JSON text cannot.
  if (prefix.size() > 8) {
    if (starts_with_json_object(prefix) && !prefix.contains('\0')) return FileFormat::shard_index;
    const bool is_length_valid = from_little_endian(prefix.substr(4, 4)) == 0;
    if (prefix[8] == '{' || (is_length_valid && json_whitespace.contains(prefix[8])))
      return FileFormat::safetensors;
  }
  if (prefix.starts_with("PK\3\4") || prefix.starts_with(empty_zip_magic)) return FileFormat::npz;
  if (prefix.size() > 1 && prefix[0] == '\x80' && prefix[1] >= 2 && prefix[1] <= 5)
    throw_pickle_error();
  if (prefix.starts_with("version https://git-lfs"))
    throw_error("this is a Git LFS pointer, not the file itself: run `git lfs pull`");
  if (prefix.size() <= 8) throw_error("the file is truncated: it has only {} bytes", prefix.size());
  throw_error("this is not a .npy, .npz or .safetensors file, or a shard index");
}

std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    number |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
  return number;
}

std::string to_little_endian(std::uint64_t number, int byte_count) {
  std::string text;
  for (; byte_count > 0; --byte_count, number /= 256) text += static_cast<char>(number % 256);
  return text;
}

void check_file_size(std::uint64_t expected_size, int64_t file_size) {
  if (std::cmp_equal(expected_size, file_size)) return;
  throw_error("the file is {}: it has {} bytes, and its header describes {}",
              std::cmp_greater(expected_size, file_size) ? "truncated" : "too long", file_size,
              expected_size);
}

}  // namespace treadle::io
