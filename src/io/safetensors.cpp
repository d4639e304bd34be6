// The .safetensors format: the JSON header's length, the JSON header, and contiguous array data:
// {"__metadata__": {"a": "b"}, "x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
#include <nlohmann/json.hpp>
#include <set>

#include "io/float8.h"
#include "io/header.h"

namespace treadle::io::safetensors {
namespace {

using Json = nlohmann::json;
using Kind = HostType::Kind;

constexpr int length_bytes = 8;
constexpr std::uint64_t max_text_bytes = 100'000'000;  // the format's own limit
constexpr std::string_view metadata_key = "__metadata__";

constexpr std::array<std::pair<std::string_view, HostType>, 13> host_types{{
    {"BOOL", {Kind::boolean, 1}},
    {"I8", {Kind::signed_integer, 1}},
    {"I16", {Kind::signed_integer, 2}},
    {"I32", {Kind::signed_integer, 4}},
    {"I64", {Kind::signed_integer, 8}},
    {"U8", {Kind::unsigned_integer, 1}},
    {"U16", {Kind::unsigned_integer, 2}},
    {"U32", {Kind::unsigned_integer, 4}},
    {"U64", {Kind::unsigned_integer, 8}},
    {"BF16", {Kind::bfloat, 2}},
    {"F16", {Kind::ieee_float, 2}},
    {"F32", {Kind::ieee_float, 4}},
    {"F64", {Kind::ieee_float, 8}},
}};

// A SAX parser for the header. A DOM would hide duplicate keys, and could take gigabytes of memory
// for a malicious header.
class HeaderSaxHandler final : public Json::json_sax_t {
 public:
  Header header;

  bool start_object(size_t /*size*/) override {
    if (depth_ > 1) check_ignorable_value();
    ++depth_;
    return true;
  }

  bool end_object() override {
    if (--depth_ == 1 && name_ != metadata_key) add_entry();
    return true;
  }

  bool key(std::string& key) override {
    if (depth_ == 1) {
      name_ = std::move(key);
      if (!names_.insert(name_).second) throw_error("'{}' is listed twice", name_);
      fields_.clear();
      entry_ = {};
      offsets_ = {};
    } else if (depth_ == 2) {
      field_ = std::move(key);
      if (!fields_.insert(field_).second) throw_error("'{}' has '{}' twice", name_, field_);
    }
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (!is_in_field(2, "shape") && !is_in_field(2, "data_offsets")) check_ignorable_value();
    ++depth_;
    return true;
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && name_ == metadata_key) {
      header.metadata.emplace(field_, std::move(text));
      return true;
    }
    if (!is_in_field(2, "dtype")) return check_ignorable_value();
    const auto type_entry =
        std::ranges::find(host_types, text, &decltype(host_types)::value_type::first);
    if (type_entry != host_types.end()) {
      entry_.type = type_entry->second;
    } else {
      // Only loading this tensor fails, so the others stay readable.
      if (text.empty()) return check_ignorable_value();
      entry_.type = {Kind::unsigned_integer, 1};
      entry_.foreign_dtype = std::move(text);
    }
    return true;
  }

  bool number_unsigned(std::uint64_t number) override {
    Dims* list = is_in_field(3, "shape")          ? &entry_.shape
                 : is_in_field(3, "data_offsets") ? &offsets_
                                                  : nullptr;
    if (list == nullptr || !std::in_range<int64_t>(number)) return check_ignorable_value();
    if (list->size() == max_rank)
      throw_error("'{}' has more than {} values in '{}'", name_, max_rank, field_);
    list->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool null() override { return (depth_ == 1 && name_ == metadata_key) || check_ignorable_value(); }
  bool boolean(bool /*value*/) override { return check_ignorable_value(); }
  bool number_integer(int64_t /*negative*/) override { return check_ignorable_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return check_ignorable_value();
  }
  bool binary(Json::binary_t& /*value*/) override { return check_ignorable_value(); }

  bool parse_error(size_t byte_offset, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    throw_error("the header is not valid JSON in UTF-8, at byte {}", byte_offset);
  }

 private:
  static constexpr std::array<std::string_view, 3> required_fields{"dtype", "shape",
                                                                   "data_offsets"};

  bool is_in_field(int depth, std::string_view field) const {
    return depth_ == depth && name_ != metadata_key && field_ == field;
  }

  // Throws unless the current value is in a field that the format does not define.
  bool check_ignorable_value() const {
    if (depth_ == 0) throw_error("the header is not a JSON object");
    if (depth_ == 1) throw_error("'{}' is not a JSON object", name_);
    if (name_ == metadata_key) throw_error("the metadata's '{}' is not a string", field_);
    if (std::ranges::count(required_fields, field_) != 0)
      throw_error("'{}' has invalid '{}'", name_, field_);
    return true;
  }

  void add_entry() {
    for (const std::string_view field : required_fields) {
      if (!fields_.contains(field)) throw_error("'{}' lacks '{}'", name_, field);
    }
    if (!entry_.foreign_dtype.empty() && find_float8_table(entry_.foreign_dtype) == nullptr) {
      if (offsets_.size() != 2 || offsets_[1] < offsets_[0])
        throw_error("'{}' has invalid 'data_offsets'", name_);
      entry_.opaque_byte_count = offsets_[1] - offsets_[0];
    }
    if (offsets_.size() != 2 || offsets_[1] - offsets_[0] != entry_.get_byte_count()) {
      throw_error("'{}' has shape {}, which takes {} bytes, but data_offsets {}", name_,
                  entry_.shape, entry_.get_byte_count(), offsets_);
    }
    entry_.offset = offsets_[0];
    header.entries.emplace(name_, entry_);
  }

  int depth_ = 0;
  std::set<std::string, std::less<>> names_, fields_;
  std::string name_, field_;
  ArrayEntry entry_;
  Dims offsets_;
};

// Checks that the arrays are contiguous, without gaps or overlaps, and returns their total bytes.
int64_t compute_data_size(const Header& header) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> ranges;
  ranges.reserve(header.entries.size());
  for (const auto& [name, entry] : header.entries)
    ranges.emplace_back(entry.offset, entry.get_byte_count(), name);
  std::ranges::sort(ranges);
  int64_t end = 0;
  for (const auto& [offset, bytes, name] : ranges) {
    if (offset < end) throw_error("'{}' overlaps the array before it", name);
    if (offset > end) throw_error("{} bytes before '{}' belong to no array", offset - end, name);
    end += bytes;
  }
  return end;
}

}  // namespace

int64_t get_header_size(std::string_view prefix, int64_t file_size) {
  const std::uint64_t length = from_little_endian(prefix.substr(0, length_bytes));
  if (length > max_text_bytes)
    throw_error("the header is too large: {} bytes, maximum {}", length, max_text_bytes);
  if (std::cmp_greater(length_bytes + length, file_size))
    throw_error("the file is truncated: it ends within its header");
  return static_cast<int64_t>(length_bytes + length);
}

Header parse_header(std::string_view header, int64_t file_size) {
  const std::string_view text = header.substr(length_bytes);
  // The JSON parser would treat a zero byte as the end of the input.
  if (text.find('\0') != std::string_view::npos) throw_error("the header contains a zero byte");
  HeaderSaxHandler handler;
  Json::sax_parse(text, &handler);
  check_file_size(header.size() + compute_data_size(handler.header), file_size);
  for (auto& [name, entry] : handler.header.entries) entry.offset += std::ssize(header);
  return std::move(handler.header);
}

std::string serialize_header(const Header& header) {
  Json json = Json::object();
  if (!header.metadata.empty()) json[std::string(metadata_key)] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    if (name == metadata_key)
      throw_error("the name '{}' is reserved by the .safetensors format", name);
    json[name] = {{"dtype", std::ranges::find(host_types, entry.type,
                                              &decltype(host_types)::value_type::second)
                                ->first},
                  {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
                  {"data_offsets", {entry.offset, entry.offset + entry.get_byte_count()}}};
  }
  std::string text;
  try {
    text = json.dump();
  } catch (const Json::type_error&) {
    throw_error("names and metadata must be valid UTF-8");
  }
  text.resize(round_up(std::ssize(text), 8), ' ');  // so that the elements are aligned
  if (text.size() > max_text_bytes)
    throw_error("the header is too large: {} bytes, maximum {}", text.size(), max_text_bytes);
  return to_little_endian(text.size(), length_bytes) + text;
}

}  // namespace treadle::io::safetensors
