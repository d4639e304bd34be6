// The .npy format: a magic string, a version, the header text's length, the header text and the
// data. The text is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include <charconv>
#include <set>

#include "io/header.h"

namespace treadle::io::npy {
namespace {

using Kind = HostType::Kind;

constexpr size_t length_offset = magic.size() + 2;
constexpr int64_t alignment = 64;
// Only structured dtypes, which are unsupported, need a long header.
constexpr std::uint64_t max_text_bytes = 1'000'000;

constexpr std::array<std::pair<std::string_view, HostType>, 12> host_types{{
    {"b1", {Kind::boolean, 1}},
    {"i1", {Kind::signed_integer, 1}},
    {"i2", {Kind::signed_integer, 2}},
    {"i4", {Kind::signed_integer, 4}},
    {"i8", {Kind::signed_integer, 8}},
    {"u1", {Kind::unsigned_integer, 1}},
    {"u2", {Kind::unsigned_integer, 2}},
    {"u4", {Kind::unsigned_integer, 4}},
    {"u8", {Kind::unsigned_integer, 8}},
    {"f2", {Kind::ieee_float, 2}},
    {"f4", {Kind::ieee_float, 4}},
    {"f8", {Kind::ieee_float, 8}},
}};

// The versions differ in the width of the length field, and in the text encoding, which affects
// only the field names of structured dtypes.
size_t get_text_offset(std::string_view prefix) {
  if (prefix.size() < length_offset)
    throw_error("the file is truncated: it ends within its header");
  const int major = static_cast<unsigned char>(prefix[magic.size()]);
  const int minor = static_cast<unsigned char>(prefix[magic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0)
    throw_error("version {}.{} of the .npy format is unknown", major, minor);
  return length_offset + (major == 1 ? 2 : 4);
}

// A parser for the subset of Python literal syntax that .npy headers use.
class LiteralParser {
 public:
  explicit LiteralParser(std::string_view text) : text_size_(text.size()), remaining_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!remaining_.starts_with(token)) return false;
    remaining_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw_syntax_error(fmt::format("'{}'", token));
  }

  void expect_end() {
    skip_spaces();
    if (!remaining_.empty()) throw_syntax_error("the end of the header");
  }

  // Parses comma-separated items between `open` and `close`. A trailing comma is allowed.
  void parse_items(std::string_view open, std::string_view close, const auto& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view parse_string() {
    const std::string_view quote = accept("'") ? "'" : accept("\"") ? "\"" : "";
    const std::string_view text = remaining_.substr(0, remaining_.find(quote));
    const auto is_printable = [](char c) { return c >= ' ' && c <= '~'; };
    if (quote.empty() || !std::ranges::all_of(text, is_printable)) throw_syntax_error("a string");
    remaining_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  bool parse_boolean() {
    if (accept("True")) return true;
    if (!accept("False")) throw_syntax_error("True or False");
    return false;
  }

  int64_t parse_size() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] =
        std::from_chars(remaining_.data(), remaining_.data() + remaining_.size(), value);
    if (error != std::errc{} || value < 0) throw_syntax_error("a size from 0 to 2^63 - 1");
    remaining_.remove_prefix(end - remaining_.data());
    accept("L");  // Python 2's suffix for long integers
    return value;
  }

 private:
  void skip_spaces() {
    remaining_.remove_prefix(std::min(remaining_.find_first_not_of(" \t\r\n"), remaining_.size()));
  }

  [[noreturn]] void throw_syntax_error(std::string_view expected) const {
    throw_error("the header is malformed: expected {} at character {}", expected,
                text_size_ - remaining_.size());
  }

  size_t text_size_;
  std::string_view remaining_;
};

void parse_descr(LiteralParser& parser, ArrayEntry& entry) {
  if (parser.accept("["))
    throw_error<TypeError>("structured arrays are not supported: save each field");
  const std::string_view descr = parser.parse_string();
  const size_t byte_order_length = descr.find_first_of("<>|=") == 0 ? 1 : 0;
  const std::string_view code = descr.substr(byte_order_length);
  const auto type_entry =
      std::ranges::find(host_types, code, &decltype(host_types)::value_type::first);
  if (code.starts_with('O'))
    throw_error<TypeError>(
        "pickled Python objects are not supported: convert them with astype and save again");
  if (code == "V2")
    throw_error<TypeError>(
        "untyped 2-byte elements ('V2') are not supported: save bfloat16 as .safetensors");
  if (type_entry == host_types.end())
    throw_error<TypeError>("elements of type '{:.40}' are not supported", descr);
  entry.type = type_entry->second;
  entry.is_big_endian = descr.starts_with('>');
}

}  // namespace

int64_t get_header_size(std::string_view prefix, int64_t file_size) {
  const size_t offset = get_text_offset(prefix);
  const std::uint64_t length =
      from_little_endian(prefix.substr(length_offset, offset - length_offset));
  if (std::cmp_greater(offset + length, file_size))
    throw_error("the file is truncated: it ends within its header");
  if (length > max_text_bytes)
    throw_error("the header is too large: {} bytes, maximum {}", length, max_text_bytes);
  return static_cast<int64_t>(offset + length);
}

ArrayEntry parse_header(std::string_view header, int64_t file_size) {
  ArrayEntry entry{.offset = std::ssize(header)};
  LiteralParser parser(header.substr(get_text_offset(header)));
  std::set<std::string_view> missing_keys{"descr", "fortran_order", "shape"};
  parser.parse_items("{", "}", [&] {
    const std::string_view key = parser.parse_string();
    if (missing_keys.erase(key) == 0)
      throw_error("the header has an unknown or repeated key '{:.40}'", key);
    parser.expect(":");
    if (key == "descr") parse_descr(parser, entry);
    if (key == "fortran_order") entry.is_column_major = parser.parse_boolean();
    if (key == "shape")
      parser.parse_items("(", ")", [&] { entry.shape.push_back(parser.parse_size()); });
  });
  parser.expect_end();
  if (!missing_keys.empty()) throw_error("the header lacks the key '{}'", *missing_keys.begin());
  check_file_size(entry.offset + entry.get_byte_count(), file_size);
  return entry;
}

std::string serialize_header(HostType type, const Shape& shape) {
  const auto type_entry =
      std::ranges::find(host_types, type, &decltype(host_types)::value_type::second);
  if (type_entry == host_types.end())
    throw_error<TypeError>("NumPy has no bfloat16: convert to float32, or save as .safetensors");
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                                 type.bytes == 1 ? '|' : '<', type_entry->first, shape);
  constexpr int64_t framing_bytes =
      length_offset + 2 + 1;  // magic, version, length and final newline
  text.resize(round_up(framing_bytes + std::ssize(text), alignment) - framing_bytes, ' ');
  return std::string(magic) + '\1' + '\0' + to_little_endian(text.size() + 1, 2) + text + '\n';
}

}  // namespace treadle::io::npy
