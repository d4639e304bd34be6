// Loading and saving of arrays. Data is streamed between the file and the device in chunks.
#include <bit>

#include "io/npz.h"
#include "io/read_array.h"
#include "io/safetensors_reader.h"
#include "treadle/stream.h"

namespace treadle {

using namespace io;
namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "file I/O assumes a little-endian host");

namespace {

void check_dict_options(const CreationOptions& options) {
  if (options.dtype && !is_floating(*options.dtype))
    throw_error<TypeError>("dtype must be floating-point for a file of named arrays, got {}",
                           *options.dtype);
}

auto run_with_array_context(const std::string& name, const auto& function) {
  return run_with_error_context(fmt::format("'{}'", name), function);
}

StateDict load_safetensors(const fs::path& path, const CreationOptions& options) {
  check_dict_options(options);
  const SafetensorsReader reader(path);
  // An unsupported dtype is reported before anything is uploaded.
  for (const auto& [name, tensor] : reader.get_tensors())
    run_with_array_context(name, [&] { check_loadable(tensor.entry, options); });
  StateDict arrays;
  for (const auto& [name, tensor] : reader.get_tensors()) {
    const CreationOptions entry_options = get_dict_entry_options(tensor.entry, options);
    run_with_array_context(
        name, [&] { arrays.emplace(name, read_array(*tensor.file, tensor.entry, entry_options)); });
  }
  return arrays;
}

StateDict load_npz(const InputFile& file, const CreationOptions& options) {
  check_dict_options(options);
  StateDict arrays;
  npz::for_each_array(
      std::bind_front(&InputFile::read, &file), file.size(),
      [&](const std::string& name, const ArrayEntry& entry, const ReadChunk& read_chunk) {
        arrays.emplace(name, read_array(read_chunk, entry, get_dict_entry_options(entry, options)));
      });
  return arrays;
}

Array load_npy(const InputFile& file, const CreationOptions& options) {
  const int64_t header_size =
      npy::get_header_size(file.read_prefix(npy::max_preamble_bytes), file.size());
  return read_array(file, npy::parse_header(file.read_prefix(header_size), file.size()), options);
}

void write_file(const fs::path& path, std::string_view header, const Arrays& arrays) {
  OutputFile file(path);
  file.write(std::as_bytes(std::span(header)));
  for (const Array& x : arrays)
    stream_to(x, [&](std::span<const std::byte> chunk) { file.write(chunk); });
  file.commit();
}

}  // namespace

LoadResult::operator Array() const {
  if (const auto* array = std::get_if<Array>(&value)) return *array;
  throw_error<TypeError>("load: a .safetensors or .npz file holds a StateDict, not an Array");
}

LoadResult::operator StateDict() const {
  if (const auto* arrays = std::get_if<StateDict>(&value)) return *arrays;
  throw_error<TypeError>("load: a .npy file holds an Array, not a StateDict");
}

LoadResult load(const fs::path& path, const CreationOptions& options) {
  return run_with_error_context("load: " + path.string(), [&] -> LoadResult {
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
      const InputFile file(path);
      const FileFormat format = detect_format(file.read_prefix(file_prefix_bytes));
      if (format == FileFormat::npy) return {load_npy(file, options)};
      if (format == FileFormat::npz) return {load_npz(file, options)};
    }
    return {load_safetensors(path, options)};
  });
}

void save(const fs::path& path, const Array& x) {
  run_with_error_context("save: " + path.string(), [&] {
    if (path.extension() != ".npy") throw_error("a single array requires a path that ends in .npy");
    write_file(path, npy::serialize_header(HostType::of(x.dtype()), x.shape()), {x});
  });
}

void save(const fs::path& path, const StateDict& arrays, const Metadata& metadata) {
  run_with_error_context("save: " + path.string(), [&] {
    if (path.extension() != ".safetensors")
      throw_error("named arrays require a path that ends in .safetensors");
    safetensors::Header header{{}, metadata};
    Arrays ordered_arrays;
    int64_t offset = 0;
    // Descending element size keeps every array aligned for readers that memory-map the file.
    for (const size_t element_bytes : {8, 4, 2, 1}) {
      for (const auto& [name, x] : arrays) {
        if (itemsize(x.dtype()) != element_bytes) continue;
        const ArrayEntry entry{HostType::of(x.dtype()), x.shape(), offset};
        header.entries.emplace(name, entry);
        ordered_arrays.push_back(x);
        offset += entry.get_byte_count();
      }
    }
    write_file(path, safetensors::serialize_header(header), ordered_arrays);
  });
}

struct SafetensorsFile::State {
  using Tensor = SafetensorsReader::Tensor;

  explicit State(const fs::path& path)
      : context("load: " + path.string()),
        reader(run_with_error_context(context, [&] { return SafetensorsReader(path); })) {}

  const Tensor& get_tensor(const std::string& key) const {
    const auto found = reader.get_tensors().find(key);
    if (found == reader.get_tensors().end())
      throw_error("{}: there is no array named '{}'", context, key);
    return found->second;
  }

  Array read_tensor(const std::string& key, const Tensor& tensor,
                    const CreationOptions& options) const {
    return run_with_error_context(fmt::format("{}: '{}'", context, key),
                                  [&] { return read_array(*tensor.file, tensor.entry, options); });
  }

  std::string context;
  SafetensorsReader reader;
};

SafetensorsFile::SafetensorsFile(const fs::path& path) : state_(std::make_shared<State>(path)) {}

const Metadata& SafetensorsFile::metadata() const { return state_->reader.get_metadata(); }

std::vector<std::string> SafetensorsFile::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, tensor] : state_->reader.get_tensors()) keys.push_back(key);
  return keys;
}

Shape SafetensorsFile::shape(const std::string& key) const {
  return state_->get_tensor(key).entry.shape;
}

Array SafetensorsFile::load(const std::string& key, const CreationOptions& options) const {
  return state_->read_tensor(key, state_->get_tensor(key), options);
}

Array SafetensorsFile::load_rows(const std::string& key, int64_t start, int64_t stop,
                                 const CreationOptions& options) const {
  State::Tensor tensor = state_->get_tensor(key);
  ArrayEntry& entry = tensor.entry;
  if (entry.shape.empty() || start < 0 || start > stop || stop > entry.shape[0]) {
    throw_error<IndexError>("{}: rows [{}, {}) are out of range for '{}' of shape {}",
                            state_->context, start, stop, key, entry.shape);
  }
  entry.shape[0] = start;
  entry.offset += entry.get_byte_count();
  entry.shape[0] = stop - start;
  return state_->read_tensor(key, tensor, options);
}

}  // namespace treadle
