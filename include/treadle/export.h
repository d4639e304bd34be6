// Exports a function as files that run without Treadle: kernel sources, a launch plan and weights.
// docs/export.md specifies the format.
#pragma once

#include <filesystem>

#include "treadle/compile.h"
#include "treadle/variable.h"

namespace treadle {

// The device limits that the exported kernels may require. Unset fields default to WebGPU's default
// limits for "wgsl", an Apple GPU's for "msl", and those of `cuda_architecture` for "cuda".
struct ExportLimits {
  std::optional<std::int64_t> max_array_bytes{};
  std::optional<int> max_buffers{}, max_workgroup_size{}, workgroup_memory{}, subgroup_size{};
  std::optional<bool> has_float16{};
  std::optional<int> cuda_architecture{};  // default 75; tensor cores are used if >= 80
};

struct ExportOptions {
  std::string target = "wgsl";  // or "msl" or "cuda"
  nn::NamedVariables names{};   // for the weights, such as `model.named_state()`
  ExportLimits limits{};
};

// The files of an export, in memory.
struct Export {
  std::string plan;                            // JSON
  std::map<std::string, std::string> kernels;  // by file name, which sorts in launch order
  StateDict weights;

  // Writes the files to the directory `folder`, replacing a previous export. Throws instead of
  // overwriting any other file.
  void save(const std::filesystem::path& folder) const;
};

// Plans `f` for the shapes and dtypes of `arguments`, without running it or assigning to variables.
Export make_export(const FlatFunction& f, const Arrays& arguments,
                   const ExportOptions& options = {});

// Exports `f`, which has the same requirements as for `compile`, to the directory `folder`.
// Example: `export_plan(model, {images}, "exported")`.
template <class F, std::size_t N>
void export_plan(const F& f, const Array (&arguments)[N],  // NOLINT(*-avoid-c-arrays): deduces N
                 const std::filesystem::path& folder, const ExportOptions& options = {}) {
  make_export(detail::flatten<N>(f), Arrays(arguments, arguments + N), options).save(folder);
}

}  // namespace treadle
