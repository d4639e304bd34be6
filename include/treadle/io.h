// Serialization: one array in NumPy's .npy format, or named arrays in a .safetensors file.
// NumPy's .npz archives and sharded .safetensors checkpoints can be loaded too.
// A malformed file throws ValueError. An unsupported element type throws TypeError.
#pragma once

#include <filesystem>

#include "treadle/creation.h"
#include "treadle/file_error.h"
#include "treadle/optim.h"

namespace treadle {

using Metadata = std::map<std::string, std::string>;

// The result of `load`. Converting it to the alternative that it does not hold throws TypeError.
struct LoadResult {
  operator Array() const;
  operator StateDict() const;

  std::variant<Array, StateDict> value;
};

// `Array x = load("x.npy")`, or `model.load_state_dict(load("model.safetensors"))`. `path` may also
// be a .npz file, the index of a sharded checkpoint, or a directory that contains an index or a
// .safetensors file. Elements are converted as by `asarray`. In a StateDict, `options.dtype`
// applies only to floating-point arrays. A float8 tensor requires `options.dtype`.
LoadResult load(const std::filesystem::path& path, const CreationOptions& options = {});

// `path` must end in .npy for an Array and in .safetensors for a StateDict. The write is atomic:
// after an error or a system crash, an existing file at `path` is unchanged.
void save(const std::filesystem::path& path, const Array& x);
void save(const std::filesystem::path& path, const StateDict& arrays,
          const Metadata& metadata = {});

// An open .safetensors file or sharded checkpoint (given its index or directory), from which
// individual arrays or row ranges can be loaded. An unsupported dtype affects only its own tensor.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  const Metadata& metadata() const;
  std::vector<std::string> keys() const;
  Shape shape(const std::string& key) const;

  Array load(const std::string& key, const CreationOptions& options = {}) const;
  // Loads the indices [start, stop) of axis 0.
  Array load_rows(const std::string& key, std::int64_t start, std::int64_t stop,
                  const CreationOptions& options = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// A checkpoint is one .safetensors file with the model, optimizer and random state, from which
// training resumes exactly. `load_checkpoint` returns the metadata; if it throws, no state changes.
void save_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                     const optim::Optimizer& optimizer, const Metadata& metadata = {});
Metadata load_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                         const optim::Optimizer& optimizer);

}  // namespace treadle
