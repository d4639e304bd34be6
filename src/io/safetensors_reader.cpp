#include "io/safetensors_reader.h"

#include <fmt/ranges.h>

#include <set>

namespace treadle::io {
namespace {

namespace fs = std::filesystem;

// Bounds the memory of the JSON parser. The index of a model with 100,000 tensors is about 10 MB.
constexpr int64_t max_index_bytes = 64'000'000;

// Prefers the same names as Hugging Face's transformers, and otherwise requires a single candidate.
fs::path find_checkpoint(const fs::path& directory) try {
  std::set<std::string> indexes, files;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors.index.json")) indexes.insert(name);
    if (name.ends_with(".safetensors")) files.insert(name);
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (files.contains(name) || indexes.contains(name)) return directory / name;
  }
  const std::set<std::string>& candidates = indexes.empty() ? files : indexes;
  if (candidates.empty()) throw_error("the directory contains no .safetensors file or shard index");
  const std::string& first = *candidates.begin();
  if (indexes.empty() && first.contains("-of-"))
    throw_error("the directory contains the shard '{}', but no .safetensors.index.json file",
                first);
  if (candidates.size() > 1)
    throw_error("the directory contains several checkpoints: pass the path of one of {}",
                fmt::join(candidates, ", "));
  return directory / first;
} catch (const fs::filesystem_error& error) {
  throw FileError("load", directory, error.code());
}

FileFormat detect_file_format(const InputFile& file) {
  return detect_format(file.read_prefix(file_prefix_bytes));
}

}  // namespace

SafetensorsReader::SafetensorsReader(const fs::path& path) {
  std::error_code ignored;  // opening the file reports it
  const InputFile& file =
      files_.emplace_back(fs::is_directory(path, ignored) ? find_checkpoint(path) : path);
  if (detect_file_format(file) == FileFormat::shard_index) {
    add_shards(file);
  } else {
    add_tensors(file);
  }
}

void SafetensorsReader::add_shards(const InputFile& index_file) {
  if (index_file.size() > max_index_bytes)
    throw_error("the shard index is too large: {} bytes, maximum {}", index_file.size(),
                max_index_bytes);
  const auto index = safetensors::parse_shard_index(index_file.read_prefix(index_file.size()));
  std::set<std::string> shard_names;
  for (const auto& [name, shard_name] : index) shard_names.insert(shard_name);
  for (const std::string& shard_name : shard_names) {
    const InputFile& shard = files_.emplace_back(index_file.get_path().parent_path() / shard_name);
    run_with_error_context(shard_name, [&] { add_tensors(shard, index, shard_name); });
  }
  for (const auto& [name, shard_name] : index) {
    if (!tensors_.contains(name))
      throw_error("the index assigns '{}' to {}, which does not contain it", name, shard_name);
  }
}

void SafetensorsReader::add_tensors(const InputFile& file, const safetensors::ShardIndex& index,
                                    const std::string& shard_name) {
  if (const FileFormat format = detect_file_format(file); format != FileFormat::safetensors) {
    throw_error("expected a .safetensors file, got {}", format == FileFormat::npy ? "a .npy file"
                                                        : format == FileFormat::npz
                                                            ? "a zip archive"
                                                            : "a JSON file");
  }
  const int64_t header_size =
      safetensors::get_header_size(file.read_prefix(file_prefix_bytes), file.size());
  safetensors::Header header =
      safetensors::parse_header(file.read_prefix(header_size), file.size());
  metadata_.merge(header.metadata);
  for (auto& [name, entry] : header.entries) {
    if (const auto listed = index.find(name); listed != index.end() && listed->second != shard_name)
      continue;
    if (!tensors_.emplace(name, Tensor{&file, std::move(entry)}).second)
      throw_error("'{}' is also in another shard, and the index does not list it", name);
  }
}

}  // namespace treadle::io
