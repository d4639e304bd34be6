// Declarations shared by the nanobind binding. A Python `Array` is a C++ `Variable`: a mutable cell
// whose value item assignment replaces, and whose reads and writes `compile` tracks.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "gil.h"
#include "treadle/variable.h"

namespace treadle::python {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<GilRelease>;

// An array that transforms track by object identity instead of by value.
struct Parameter : Variable {
  using Variable::Variable;
};

inline bool is_array(nb::handle object) { return nb::isinstance<Variable>(object); }
inline bool is_parameter(nb::handle object) { return nb::isinstance<Parameter>(object); }
inline std::string get_type_name(nb::handle object) { return nb::inst_name(object).c_str(); }

void bind_dtypes(const nb::module_& module);
void bind_runtime(nb::module_ module);
void bind_array(const nb::module_& module);
void bind_creation(nb::module_ module);
void bind_elementwise(nb::module_ module);
void bind_manipulation(nb::module_ module);
void bind_reductions(nb::module_ module);
void bind_files(nb::module_ module);
void bind_random(nb::module_ module);
void bind_functional(nb::module_ module);
void bind_fann(nb::module_ module);
void bind_modules(nb::module_ module);
void bind_optimizers(nb::module_ module);
void bind_gradients(nb::module_ module);
void bind_compile(nb::module_ module);
void bind_export(nb::module_ module);

}  // namespace treadle::python
