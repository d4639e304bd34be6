// The index of a sharded checkpoint, as Hugging Face's libraries write it:
// {"metadata": {...}, "weight_map": {"x": "model-00001-of-00002.safetensors", ...}}
#include <nlohmann/json.hpp>

#include "io/header.h"

namespace treadle::io::safetensors {
namespace {

// The check is lexical, because the Hugging Face cache stores each shard as a symlink to another
// directory. Windows' separator and drive letters are rejected on every platform.
bool is_contained_path(const std::string& name) {
  if (name.empty() || name.find_first_of(std::string_view("\\:\0", 3)) != std::string::npos)
    return false;
  const std::filesystem::path path(name);
  return !path.has_root_path() && std::ranges::find(path, "..") == path.end();
}

}  // namespace

ShardIndex parse_shard_index(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  if (json.is_discarded()) throw_error("the shard index is not valid JSON in UTF-8");
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end() || !weight_map->is_object())
    throw_error("this JSON file is not a shard index: it has no 'weight_map' object");
  ShardIndex index;
  for (const auto& item : weight_map->items()) {
    if (!item.value().is_string()) throw_error("the shard of '{}' is not a string", item.key());
    const auto& shard = item.value().get_ref<const std::string&>();
    if (!is_contained_path(shard))
      throw_error(
          "the shard of '{}' must be a relative path inside the index's directory, got '{}'",
          item.key(), shard);
    index.emplace(item.key(), shard);
  }
  return index;
}

}  // namespace treadle::io::safetensors
