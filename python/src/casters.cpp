#include "casters.h"

#include "host.h"
#include "operand.h"

namespace treadle::python {
namespace {

std::int64_t load_integer(nb::handle object) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), PyExc_OverflowError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

}  // namespace

bool Conversion<Array>::accepts(nb::handle object) {
  return is_array(object) || is_number(object) || is_host_data(object);
}

Array Conversion<Array>::load(nb::handle object) {
  if (is_array(object)) return nb::cast<const Variable&>(object).get();
  if (is_number(object)) return python::load<Scalar>(object);
  return from_python(object, {});
}

Arrays Conversion<Arrays>::load(nb::handle object) {
  const nb::list items(object);
  Arrays arrays;
  for (const nb::handle item : items) arrays.push_back(python::load<Array>(item));
  if (!std::ranges::contains(arrays, float64, &Array::dtype)) return arrays;
  for (size_t i = 0; i < arrays.size(); ++i) arrays[i] = Operand{arrays[i], items[i]}.promote(true);
  return arrays;
}

nb::object Conversion<Arrays>::dump(const Arrays& arrays) {
  nb::list list;
  for (const Array& x : arrays) list.append(x);
  return list;
}

StateDict Conversion<StateDict>::load(nb::handle object) {
  if (!nb::hasattr(object, "items"))
    throw TypeError("expected a mapping from names to arrays, got " + get_type_name(object));
  StateDict values;
  for (const nb::handle item : object.attr("items")()) {
    const auto key = nb::bytes(nb::str{nb::object{item[0]}}.attr("encode")());
    values.emplace(std::string(key.c_str(), key.size()), python::load<Array>(item[1]));
  }
  return values;
}

nb::object Conversion<StateDict>::dump(const StateDict& values) {
  nb::dict dict;
  for (const auto& [key, value] : values) dict[nb::cast(key)] = value;
  return dict;
}

Scalar Conversion<Scalar>::load(nb::handle object) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyLong_Check(object.ptr())) {
    int overflow = 0;
    const auto value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return value;
    const auto unsigned_value = PyLong_AsUnsignedLongLong(object.ptr());
    if (PyErr_Occurred() == nullptr) return unsigned_value;
    PyErr_Clear();
    throw std::overflow_error("the integer " + nb::cast<std::string>(nb::str(object)) +
                              " does not fit in int64 or uint64");
  }
  if (nb::isinstance(object, get_numpy().floating)) return PyFloat_AsDouble(object.ptr());
  // Unlike `item`, `float` raises instead of dropping a gradient.
  if (is_array(object) && is_floating(python::load<Array>(object).dtype()))
    return nb::cast<double>(nb::float_(object));
  if (is_number(object) || is_array(object)) return load(object.attr("item")());
  throw TypeError("expected a number, got " + get_type_name(object));
}

nb::object Conversion<Scalar>::dump(Scalar number) {
  return std::visit([](auto value) { return nb::cast(value); }, number.value);
}

Dims Conversion<Dims>::load(nb::handle object) {
  const bool is_sequence = is_array(object) || nb::isinstance(object, get_numpy().ndarray)
                               ? nb::cast<int>(object.attr("ndim")) > 0
                               : PySequence_Check(object.ptr()) != 0;
  if (!is_sequence) return {load_integer(object)};
  Dims dims;
  for (const nb::handle item : object) dims.push_back(load_integer(item));
  return dims;
}

nb::object Conversion<Dims>::dump(const Dims& dims) {
  nb::list list;
  for (const std::int64_t size : dims) list.append(size);
  return nb::tuple(list);
}

Axes Conversion<Axes>::load(nb::handle object) {
  return object.is_none() ? Axes() : Axes(python::load<Dims>(object));
}

nn::Size2d Conversion<nn::Size2d>::load(nb::handle object) {
  const Dims sizes = python::load<Dims>(object);
  if (sizes.empty() || sizes.size() > 2)
    throw ValueError("expected an integer or a (height, width) pair, got " + to_string(sizes));
  return {sizes[0], sizes[-1]};
}

}  // namespace treadle::python
