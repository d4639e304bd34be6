// Bindings of .npy and .safetensors serialization and of checkpoints.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "casters.h"
#include "treadle/io.h"

namespace treadle::python {

template <>
struct Conversion<LoadResult> {
  static constexpr auto name = const_name("typing.Any");  // Array or dict, depending on the file
  static nb::object dump(const LoadResult& loaded) {
    return std::visit([](const auto& value) { return nb::cast(value); }, loaded.value);
  }
};

namespace {

using Path = std::filesystem::path;
using OptionalDType = std::optional<DType>;
using OptionalDevice = std::optional<Device>;
using OptionalMetadata = std::optional<Metadata>;

// OSError selects its subclass, such as FileNotFoundError, from the errno value.
void translate_file_error(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const FileError& file_error) {
    const nb::tuple arguments = nb::make_tuple(file_error.code.value(), file_error.code.message(),
                                               nb::str(nb::cast(file_error.path)));
    PyErr_SetObject(PyExc_OSError, arguments.ptr());
  }
}

void save_value(const Path& path, nb::handle value, const OptionalMetadata& metadata) {
  if (nb::hasattr(value, "keys")) {
    const auto arrays = load<StateDict>(value);
    const GilRelease released;
    return save(path, arrays, metadata.value_or(Metadata{}));
  }
  if (metadata) throw TypeError("save: metadata requires a dict of arrays, got a single array");
  const auto x = load<Array>(value);
  const GilRelease released;
  save(path, x);
}

nn::Module get_native_module(nb::handle model) {
  if (!nb::isinstance(model, nb::module_::import_("treadle.nn").attr("Module")))
    throw TypeError("checkpoint: model must be a Module, got " + get_type_name(model));
  return nb::cast<nn::Module>(model.attr("_native"));
}

void bind_safetensors_file(nb::module_& module) {
  using File = SafetensorsFile;
  nb::class_<File>(
      module, "SafetensorsFile",
      "An open .safetensors file or sharded checkpoint, for loading single arrays or rows.")
      .def(nb::init<const Path&>(), "path"_a, WithoutGil())
      .def_prop_ro("metadata", &File::metadata, "The header's metadata, as a dict of strings.")
      .def("keys", &File::keys, "The names of the arrays, sorted.")
      .def("__contains__",
           [](const File& self, const std::string& key) {
             return std::ranges::binary_search(self.keys(), key);
           })
      .def("shape", &File::shape, "key"_a, "The shape of an array, without reading it.")
      .def(
          "load",
          [](const File& self, const std::string& key, OptionalDType dtype, OptionalDevice device) {
            const GilRelease released;
            return self.load(key, {dtype, device});
          },
          "key"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
          "Loads the array named `key`.")
      .def(
          "load_rows",
          [](const File& self, const std::string& key, std::int64_t start, std::int64_t stop,
             OptionalDType dtype, OptionalDevice device) {
            const GilRelease released;
            return self.load_rows(key, start, stop, {dtype, device});
          },
          "key"_a, "start"_a, "stop"_a, nb::kw_only(), "dtype"_a = nb::none(),
          "device"_a = nb::none(), "`load(key)[start:stop]`, without reading the rest.");
}

}  // namespace

void bind_files(nb::module_ module) {
  nb::register_exception_translator(translate_file_error);
  bind_safetensors_file(module);
  module.def(
      "load",
      [](const Path& path, OptionalDType dtype, OptionalDevice device) {
        const GilRelease released;
        return treadle::load(path, {dtype, device});
      },
      "path"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "The array in a .npy file, or the dict in a .safetensors file, .npz file or sharded "
      "checkpoint.\n\n"
      "For a sharded checkpoint, `path` is its index or its directory. Elements are converted as "
      "by\n"
      "`asarray`. In a dict, `dtype` applies only to floating-point arrays, and float8 requires "
      "it.");
  module.def(
      "save", save_value, "path"_a, "value"_a, "metadata"_a = nb::none(),
      "Saves an array as .npy, or a dict of arrays with string `metadata` as .safetensors.\n\n"
      "The write is atomic: after an error or a system crash, an existing file is unchanged.");
  module.def(
      "save_checkpoint",
      [](const Path& path, nb::handle model, const optim::Optimizer& optimizer,
         const OptionalMetadata& metadata) {
        const nn::Module state = get_native_module(model);
        const GilRelease released;
        save_checkpoint(path, state, optimizer, metadata.value_or(Metadata{}));
      },
      "path"_a, "model"_a, "optimizer"_a, "metadata"_a = nb::none(),
      "Saves the model, optimizer and random state in one .safetensors file.");
  module.def(
      "load_checkpoint",
      [](const Path& path, nb::handle model, const optim::Optimizer& optimizer) {
        const nn::Module state = get_native_module(model);
        const GilRelease released;
        return load_checkpoint(path, state, optimizer);
      },
      "path"_a, "model"_a, "optimizer"_a,
      "Restores a checkpoint and returns its metadata. If it raises, no state changes.");
}

}  // namespace treadle::python
