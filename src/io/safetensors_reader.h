// Opens a .safetensors file, or all shards of a sharded checkpoint, as one set of named arrays.
#pragma once

#include <list>

#include "io/header.h"
#include "platform/file.h"

namespace treadle::io {

class SafetensorsReader {
 public:
  struct Tensor {
    const InputFile* file;
    ArrayEntry entry;
  };

  // `path` is a .safetensors file, a shard index, or a directory that contains either. Reads and
  // validates every header.
  explicit SafetensorsReader(const std::filesystem::path& path);
  SafetensorsReader(const SafetensorsReader&) = delete;
  SafetensorsReader& operator=(const SafetensorsReader&) = delete;

  const std::map<std::string, Tensor>& get_tensors() const { return tensors_; }
  // The union over all shards.
  const Metadata& get_metadata() const { return metadata_; }

 private:
  void add_shards(const InputFile& index_file);
  // Skips the tensors that `index` assigns to a shard other than `shard_name`.
  void add_tensors(const InputFile& file, const safetensors::ShardIndex& index = {},
                   const std::string& shard_name = {});

  std::list<InputFile> files_;
  std::map<std::string, Tensor> tensors_;
  Metadata metadata_;
};

}  // namespace treadle::io
