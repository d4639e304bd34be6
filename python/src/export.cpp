// Binding of `export` for a Python function from a list of arrays to a list of arrays.
#include "treadle/export.h"

#include <nanobind/stl/filesystem.h>

#include <algorithm>

#include "casters.h"
#include "revision.h"

namespace treadle::python {
namespace {

using OptionalLimit = std::optional<int>;

const Array::State* get_state_address(const Array& x) { return &x.state(); }

void export_flat_function(const nb::callable& f, const Arrays& arguments,
                          const std::filesystem::path& output_directory, const std::string& target,
                          const nn::NamedVariables& names, const ExportLimits& limits) {
  const auto flat_function = [&](const Arrays& inputs) {
    const GilAcquire gil;
    const TracedFunctionScope traced_scope;
    const nb::object placeholders = nb::cast(inputs);
    Outputs outputs{load<Arrays>(call_python(f, nb::make_tuple(placeholders)))};
    if (!std::ranges::equal(load<Arrays>(placeholders), inputs, {}, get_state_address,
                            get_state_address))
      throw ValueError("export: the function assigns to an argument: return the new value instead");
    return outputs;
  };
  const DeferredInvalidations invalidations;
  const GilRelease released;
  make_export(flat_function, arguments, {target, names, limits}).save(output_directory);
}

}  // namespace

void bind_export(nb::module_ module) {
  nb::class_<ExportLimits>(module, "ExportLimits")
      .def(nb::init<std::optional<std::int64_t>, OptionalLimit, OptionalLimit, OptionalLimit,
                    OptionalLimit, std::optional<bool>, OptionalLimit>(),
           "max_array_bytes"_a = nb::none(), "max_buffers"_a = nb::none(),
           "max_workgroup_size"_a = nb::none(), "workgroup_memory"_a = nb::none(),
           "subgroup_size"_a = nb::none(), "has_float16"_a = nb::none(),
           "cuda_architecture"_a = nb::none());
  module.def("export", export_flat_function);
}

}  // namespace treadle::python
