// Conversion between arrays and host data: Python numbers, sequences, buffers and NumPy arrays.
#pragma once

#include "binding.h"
#include "treadle/creation.h"

namespace treadle::python {

struct NumPyHandles {
  nb::handle module, empty, ndarray, boolean, integer, floating;
  std::vector<nb::handle> dtypes{};  // the NumPy dtype that `to_numpy` returns for each DType
};
void import_numpy();
const NumPyHandles& get_numpy();

// Python's numbers and NumPy's real scalars.
bool is_number(nb::handle object);
// Lists, tuples, buffers and other libraries' arrays.
bool is_host_data(nb::handle object);

// Accepts a number, host data or an array.
Array from_python(nb::handle object, const CreationOptions& options);

// NumPy has no bfloat16, so that dtype is converted to float32.
nb::object to_numpy(const Array& x);

// Whether `object` is a list or a tuple.
bool is_sequence(nb::handle object);

}  // namespace treadle::python
