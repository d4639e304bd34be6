// The `Array` class: attributes, operators, indexing and conversions.
#include <algorithm>

#include "casters.h"
#include "dlpack.h"
#include "host.h"
#include "operand.h"
#include "treadle/elementwise.h"
#include "treadle/gradient.h"
#include "treadle/linalg.h"

namespace treadle::python {
namespace {

using ArrayClass = nb::class_<Variable>;
using Self = const Variable&;
using SelfObject = nb::pointer_and_handle<Variable>;
using BinaryFunction = Array (*)(const Array&, const Array&);

struct Operator {
  std::string_view name;
  BinaryFunction function;
};

// Each also has a reflected and an in-place form.
constexpr auto arithmetic_operators = std::to_array<Operator>({{"add", add},
                                                               {"sub", subtract},
                                                               {"mul", multiply},
                                                               {"truediv", divide},
                                                               {"floordiv", floor_divide},
                                                               {"mod", remainder},
                                                               {"pow", pow},
                                                               {"matmul", matmul},
                                                               {"and", bitwise_and},
                                                               {"or", bitwise_or},
                                                               {"xor", bitwise_xor},
                                                               {"lshift", bitwise_left_shift},
                                                               {"rshift", bitwise_right_shift}});
constexpr auto comparison_operators = std::to_array<Operator>({{"eq", equal},
                                                               {"ne", not_equal},
                                                               {"lt", less},
                                                               {"le", less_equal},
                                                               {"gt", greater},
                                                               {"ge", greater_equal}});

// Out-of-range integers are clamped to Py_ssize_t, as in Python's own slices.
std::int64_t to_clamped_index(nb::handle object) {
  const Py_ssize_t index = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

Index parse_index(nb::handle object) {
  if (object.is_none()) return newaxis;
  if (object.is(Py_Ellipsis)) return ellipsis;
  if (PySlice_Check(object.ptr())) {
    const auto get_bound = [&](const char* name) {
      const nb::object bound = object.attr(name);
      return bound.is_none() ? std::nullopt : std::optional(to_clamped_index(bound));
    };
    return Slice{get_bound("start"), get_bound("stop"), get_bound("step").value_or(1)};
  }
  if (is_array(object)) return load<Array>(object);
  if (is_number(object)) {
    const Scalar number = load<Scalar>(object);
    if (const auto* integer = std::get_if<std::int64_t>(&number.value)) return *integer;
    if (std::holds_alternative<std::uint64_t>(number.value)) return INT64_MAX;
    if (const auto* boolean = std::get_if<bool>(&number.value)) return Array(*boolean);
  } else if (is_host_data(object)) {
    const Array indices = load<Array>(object);
    const bool is_empty_list = indices.size() == 0 && is_floating(indices.dtype());
    return is_empty_list ? astype(indices, int32) : indices;
  } else if (PyIndex_Check(object.ptr()) != 0) {
    return to_clamped_index(object);
  }
  throw IndexError("index: expected an integer, slice, None, ... or array, got " +
                   get_type_name(object));
}

std::vector<Index> parse_indices(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return {parse_index(key)};
  std::vector<Index> indices;
  for (const nb::handle element : nb::borrow<nb::tuple>(key))
    indices.push_back(parse_index(element));
  return indices;
}

// Whether only the expression being evaluated references this array, as it does `x[0]` in
// `x[0][1] = 5`. A write to it could never be read.
bool is_temporary(nb::handle array) {
#if PY_VERSION_HEX >= 0x030E0000  // which does not count references from the operand stack
  const bool is_unique = PyUnstable_Object_IsUniqueReferencedTemporary(array.ptr()) != 0;
#else
  const bool is_unique = Py_REFCNT(array.ptr()) == 1;
#endif
  return is_unique && nb::inst_ready(array) &&
         nb::inst_ptr<Variable>(array)->cell().use_count() == 1;
}

[[noreturn]] void throw_temporary_write_error() {
  throw TypeError(
      "assignment to a temporary array would have no effect, because slices and views are copies: "
      "index the array itself, as in x[0, 1] = value instead of x[0][1] = value");
}

bool is_mutating_method(PyObject* name) {
  const char* const text = PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : nullptr;
  if (text == nullptr) {
    PyErr_Clear();
    return false;
  }
  const std::string_view method(text);
  return method == "__setitem__" ||
         (method.starts_with("__i") && method.ends_with("__") &&
          std::ranges::contains(arithmetic_operators, method.substr(3, method.size() - 5),
                                &Operator::name));
}

// An in-place operator must preserve the shape and the dtype kind (bool, integer or floating
// point).
void assign_in_place(Self self, const Array& result) {
  const Array old_value = self;
  if (result.shape() != old_value.shape()) {
    throw ValueError("in-place operator: result shape " + to_string(result.shape()) +
                     " must equal the array's shape " + to_string(old_value.shape()));
  }
  if (is_floating(result.dtype()) != is_floating(old_value.dtype()) ||
      is_integer(result.dtype()) != is_integer(old_value.dtype())) {
    throw TypeError("in-place operator: cannot cast result dtype " +
                    std::string(name(result.dtype())) + " to the array's dtype " +
                    std::string(name(old_value.dtype())));
  }
  self.set(astype(result, old_value.dtype()));
}

Array apply_operator(BinaryFunction f, const Array& x, const Operand& other) {
  return f(x, other.promote(x.dtype() == float64));
}

void def_binary(ArrayClass& array, const std::string& name, BinaryFunction f) {
  array.def(("__" + name + "__").c_str(),
            [f](Self self, const Operand& other) { return apply_operator(f, self, other); },
            nb::is_operator());
}

void def_arithmetic(ArrayClass& array, const std::string& name, BinaryFunction f) {
  def_binary(array, name, f);
  array.def(("__r" + name + "__").c_str(),
            [f](Self self, const Operand& other) {
              const Array x = self;
              return f(other.promote(x.dtype() == float64), x);
            },
            nb::is_operator());
  array.def(
      ("__i" + name + "__").c_str(),
      [f](SelfObject self, const Operand& other) {
        assign_in_place(*self.p, apply_operator(f, *self.p, other));
        return nb::borrow(self.h);
      },
      nb::is_operator(),
      nb::sig(("def __i" + name + "__(self, other: treadle._types.ArrayLike, /) -> typing.Self")
                  .c_str()));
}

void def_operators(ArrayClass& array) {
  for (const auto& [name, f] : arithmetic_operators) def_arithmetic(array, std::string(name), f);
  for (const auto& [name, f] : comparison_operators) def_binary(array, std::string(name), f);
  array.def("__neg__", [](Self self) { return negative(self); })
      .def("__pos__", [](Self self) { return positive(self); })
      .def("__abs__", [](Self self) { return abs(self); })
      .def("__invert__", [](Self self) { return bitwise_invert(self); });
  array.attr("__hash__") = nb::none();
  // Makes NumPy's operators defer to this class's reflected operators.
  array.attr("__array_priority__") = 100;
}

std::int64_t get_length(Self self) {
  const Array x = self;
  if (x.ndim() == 0) throw TypeError("len: the array must have rank >= 1, got rank 0");
  return x.shape(0);
}

void def_indexing(ArrayClass& array) {
  array
      .def(
          "__getitem__", [](Self self, nb::handle key) { return self.get()[parse_indices(key)]; },
          "key"_a.none())
      .def(
          "__setitem__",
          [](SelfObject self, nb::handle key, nb::handle value) {
            if (is_temporary(self.h)) throw_temporary_write_error();
            Array x = *self.p;
            // As in NumPy, a list is converted directly to the dtype of `x`.
            x.set(parse_indices(key),
                  is_sequence(value)
                      ? from_python(value, {.dtype = x.dtype(), .device = x.device()})
                      : load<Array>(value));
            self.p->set(x);
          },
          "key"_a.none(), "value"_a)
      .def("__len__", get_length)
      .def("__iter__", [](SelfObject self) {
        return nb::steal<nb::typed<nb::iterator, Variable>>(
            nb::module_::import_("builtins")
                .attr("map")(self.h.attr("__getitem__"),
                             nb::handle(&PyRange_Type)(get_length(*self.p)))
                .release());
      });
}

Scalar read_item(Self self) {
  const GilRelease released;
  return self.get().item();
}

// Unlike `item`, it raises for an array that is being differentiated: `math.exp(x)` calls it.
double read_float(Self self) {
  const GilRelease released;
  const Array x = self;
  return x.size() == 1 ? x.to_vector<double>()[0] : x.item<double>();
}

std::string format_values(Self self) {
  const GilRelease released;
  return to_string(self.get());
}

std::string format_repr(SelfObject self) {
  const Array x = *self.p;
  const auto type = nb::cast<std::string>(self.h.type().attr("__name__"));
  const std::string dtype = "dtype=" + std::string(name(x.dtype()));
  const std::string shape = "shape=" + to_string(x.shape());
  std::string result = type + "(";
  try {
    char previous = 0;
    for (const char next : format_values(*self.p)) {
      if (previous == '\n' && next != '\n') result.append(type.size() + 1, ' ');
      result += previous = next;
    }
  } catch (const ValueError&) {  // a traced array has no values, but debuggers still call repr
    return type + "(<traced>, " + shape + ", " + dtype + ")";
  }
  return result + ", " + (x.size() == 0 ? shape + ", " : "") + dtype + ")";
}

void def_conversions(ArrayClass& array) {
  array.def("item", read_item, "The only element, as a Python number.")
      .def(
          "tolist", [](Self self) { return to_numpy(stop_gradient(self)).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "The elements as nested lists.")
      .def("__bool__",
           [](Self self) {
             if (const Array x = self; x.size() != 1) {
               throw ValueError("the truth value of an array of shape " + to_string(x.shape()) +
                                " is ambiguous: use any or all");
             }
             return read_item(self).as<bool>();
           })
      .def("__float__", read_float)
      .def("__int__", [](Self self) { return nb::int_(nb::cast(read_item(self))); })
      .def("__index__",
           [](Self self) {
             if (const Array x = self; x.ndim() != 0 || !is_integer(x.dtype())) {
               throw TypeError("__index__: expected an integer array of rank 0, got shape " +
                               to_string(x.shape()) + " and dtype " + std::string(name(x.dtype())));
             }
             return nb::int_(nb::cast(read_item(self)));
           })
      .def("__repr__", format_repr)
      .def("__str__", format_values)
      .def("__format__",
           [](Self self, const nb::str& format) {
             return nb::str(nb::len(format) == 0
                                ? nb::cast(format_values(self))
                                : nb::cast(read_item(self)).attr("__format__")(format));
           })
      .def(
          "__array__",
          [](Self self, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false)
              throw ValueError("__array__: copy=False, but a device-to-host transfer needs a copy");
            const nb::object values = to_numpy(self);
            return dtype.is_none() ? values : get_numpy().module.attr("asarray")(values, dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None)"
                  " -> numpy.typing.NDArray[typing.Any]"))
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           "Exports a copy, or with `copy=False` a CUDA array's device memory.\n\n"
           "The copy is on the device that `__dlpack_device__` reports, unless `dl_device` is the "
           "CPU.")
      .def("__dlpack_device__", get_dlpack_device)
      .def("__copy__", [](SelfObject self) { return self.h.type()(self.h); })
      .def("__deepcopy__", [](SelfObject self, nb::handle) { return self.h.type()(self.h); })
      .def("__reduce__", [](SelfObject self) {
        const Array x = *self.p;
        return nb::make_tuple(self.h.type(), nb::make_tuple(to_numpy(x), x.dtype()));
      });
}

void def_attributes(ArrayClass& array) {
  array.def_prop_ro(
           "shape", [](Self self) { return self.get().shape(); }, "The size of each axis.")
      .def_prop_ro(
          "ndim", [](Self self) { return self.get().ndim(); }, "The number of axes.")
      .def_prop_ro(
          "size", [](Self self) { return self.get().size(); }, "The number of elements.")
      .def_prop_ro(
          "nbytes", [](Self self) { return self.get().nbytes(); }, "The total size in bytes.")
      .def_prop_ro(
          "dtype", [](Self self) { return self.get().dtype(); }, "The type of the elements.")
      .def_prop_ro(
          "device", [](Self self) { return self.get().device(); }, "The array's device.")
      .def_prop_ro(
          "T", [](Self self) { return self.get().T(); }, "The transpose of a matrix.")
      .def_prop_ro(
          "mT", [](Self self) { return self.get().mT(); }, "The last two axes swapped.")
      .def(
          "to_device",
          [](Self self, Device device, std::nullptr_t) { return self.get().to_device(device); },
          "device"_a, nb::kw_only(), "stream"_a = nb::none(), WithoutGil(),
          "The same values on another device.")
      .def(
          "__array_namespace__",
          [](Self, std::optional<std::string> api_version) {
            nb::object package = nb::module_::import_("treadle");
            const auto latest_version =
                nb::cast<std::string>(package.attr("__array_api_version__"));
            if (api_version && (*api_version < "2021.12" || *api_version > latest_version))
              throw ValueError("__array_namespace__: api_version must be between 2021.12 and " +
                               latest_version + ", got " + *api_version);
            return package;
          },
          nb::kw_only(), "api_version"_a = nb::none(), "The `treadle` module.");
}

// `tp_getattro`: adds a suggested replacement to the AttributeError for a missing attribute.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  // NumPy probes these attributes in every conversion, and formatting two messages would take 2 us.
  for (const char* protocol_name : {"__array_struct__", "__array_interface__"}) {
    if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, protocol_name) == 0) {
      PyErr_SetObject(PyExc_AttributeError, name);
      return nullptr;
    }
  }
  // Operators bypass this lookup, so `x[0] += 1`, which assigns its result back, is not affected.
  if (is_temporary(self) && is_mutating_method(name))
    return nb::cpp_function([](const nb::args&) { throw_temporary_write_error(); }).release().ptr();
  PyObject* attribute = PyObject_GenericGetAttr(self, name);
  if (attribute != nullptr || PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return attribute;
  PyErr_Clear();
  const nb::object hints = nb::steal(PyImport_ImportModule("treadle._hints"));
  return hints ? PyObject_CallMethod(hints.ptr(), "raise_array_attribute_error", "OO", self, name)
               : nullptr;
}

template <class VariableType>
void construct_array(VariableType* self, nb::handle data, std::optional<DType> dtype) {
  new (self) VariableType(from_python(data, {dtype}));
}

}  // namespace

void bind_array(const nb::module_& module) {
  ArrayClass array(module, "Array", nb::pooled(),
                   "An array on a device, computed when it is read or passed to `eval`.\n\n"
                   "Arrays never share elements: assigning to one changes no slice or copy of it.");
  array.def("__init__", construct_array<Variable>, "data"_a, "dtype"_a = nb::none(),
            "As `asarray`.");
  def_attributes(array);
  def_operators(array);
  def_indexing(array);
  def_conversions(array);
  reinterpret_cast<PyTypeObject*>(array.ptr())->tp_getattro = get_attribute;

  nb::class_<Parameter, Variable>(
      module, "Parameter", nb::is_weak_referenceable(),
      "A trainable array of a module. Gradients accumulate over every use of it in a function.")
      .def("__init__", construct_array<Parameter>, "data"_a, "dtype"_a = nb::none())
      .def("__hash__", [](const Parameter& self) { return std::hash<const void*>()(&self); });
}

}  // namespace treadle::python
