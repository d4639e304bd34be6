#include "host.h"

#include "casters.h"
#include "dlpack.h"
#include "shared_uploads.h"
#include "treadle/manipulation.h"
#include "tree.h"

namespace treadle::python {
namespace {

using Kind = HostType::Kind;

NumPyHandles numpy_handles;

// A buffer-protocol view of a NumPy array. Unlike DLPack, it supports arbitrary byte strides.
class Buffer {
 public:
  Buffer(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  HostView get_view(Kind kind) const {
    return {view_.buf,
            {kind, static_cast<size_t>(view_.itemsize)},
            Shape(view_.shape, view_.shape + view_.ndim),
            Dims(view_.strides, view_.strides + view_.ndim)};
  }
  std::span<std::byte> get_bytes() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

Array upload_array(const HostView& host, const CreationOptions& options) {
  const GilRelease released;
  return asarray(host, options);
}

// NumPy stores integers wider than 64 bits with the object dtype.
nb::object convert_object_array(const nb::object& array, std::optional<DType> dtype) {
  for (const nb::handle element : array.attr("flat")) {
    if (!is_number(element))
      throw TypeError("asarray: expected real numbers, got " + get_type_name(element));
    if (!dtype || !is_floating(*dtype)) load<Scalar>(element);  // throws if it needs over 64 bits
  }
  return dtype && is_floating(*dtype) ? array.attr("astype")("f8")
                                      : get_numpy().module.attr("array")(array.attr("tolist")());
}

// The buffer of a `numpy.ma` array holds arbitrary values under its mask.
void require_unmasked(nb::handle object) {
  const auto* const ndarray = reinterpret_cast<PyTypeObject*>(get_numpy().ndarray.ptr());
  if (Py_TYPE(object.ptr()) == ndarray || is_number(object) ||
      !nb::isinstance(object, get_numpy().ndarray))
    return;
  if (nb::cast<bool>(nb::bool_(nb::module_::import_("numpy.ma").attr("is_masked")(object)))) {
    throw TypeError(
        "asarray: a masked array would lose its mask: pass x.filled(value) or x.compressed()");
  }
}

Array from_numpy(nb::object array, const CreationOptions& options) {
  require_unmasked(array);
  const nb::object dtype = array.attr("dtype");
  const char kind_code = nb::cast<char>(dtype.attr("kind"));
  if (kind_code == 'O') return from_numpy(convert_object_array(array, options.dtype), options);
  if (kind_code == 'f' && nb::cast<size_t>(dtype.attr("itemsize")) > sizeof(double))
    return from_numpy(array.attr("astype")("f8"), options);
  if (!nb::cast<bool>(dtype.attr("isnative")))
    array = array.attr("astype")(dtype.attr("newbyteorder")("="));

  constexpr std::array kinds{Kind::boolean, Kind::signed_integer, Kind::unsigned_integer,
                             Kind::ieee_float};
  if (const size_t kind_index = std::string_view("biuf").find(kind_code); kind_index < kinds.size())
    return upload_array(Buffer(array, PyBUF_STRIDES).get_view(kinds.at(kind_index)), options);
  const auto name = nb::cast<std::string>(dtype.attr("name"));
  if (name != "bfloat16") throw TypeError("asarray: expected real numbers, got " + name);
  return upload_array(Buffer(array.attr("view")("u2"), PyBUF_STRIDES).get_view(Kind::bfloat),
                      options);
}

// Also rejects masked elements, whose mask `numpy.asarray` would drop.
bool contains_arrays(nb::handle sequence) {
  bool found = false;
  for_each_leaf(sequence, [&](nb::handle leaf) {
    require_unmasked(leaf);
    found = found || is_array(leaf);
  });
  return found;
}

Array apply_creation_options(const Array& x, const CreationOptions& options) {
  Array cast = options.dtype ? astype(x, *options.dtype) : x;
  if (!options.device) return cast;
  const GilRelease released;
  return cast.to_device(*options.device);
}

// Converts nested lists. NumPy infers float64 for Python floats, and also, losing precision, for
// integers that mix int64 and uint64.
Array from_sequence(nb::handle sequence, CreationOptions options) {
  nb::object array = get_numpy().module.attr("asarray")(sequence);
  if (nb::cast<char>(array.attr("dtype").attr("char")) != 'd') return from_numpy(array, options);
  bool has_numpy_floats = false;
  bool has_only_integers = nb::cast<size_t>(array.attr("size")) != 0;
  for_each_leaf(sequence, [&](nb::handle leaf) {
    const bool is_integer_leaf =
        PyLong_Check(leaf.ptr()) || nb::isinstance(leaf, get_numpy().integer);
    has_only_integers = has_only_integers && is_integer_leaf;
    has_numpy_floats = has_numpy_floats ||
                       (!is_integer_leaf && !PyFloat_CheckExact(leaf.ptr()) && !is_sequence(leaf));
  });
  if (has_only_integers && is_integer(options.dtype.value_or(uint64)))
    array = get_numpy().module.attr("asarray")(sequence, name(options.dtype.value_or(uint64)));
  else if (!options.dtype && !has_numpy_floats)
    options.dtype = float32;
  return from_numpy(array, options);
}

}  // namespace

// The references are never released.
void import_numpy() {
  const nb::handle module = nb::module_::import_("numpy").release();
  const auto get_attribute = [&](const char* name) { return nb::getattr(module, name).release(); };
  numpy_handles = {module,
                   get_attribute("empty"),
                   get_attribute("ndarray"),
                   get_attribute("bool_"),
                   get_attribute("integer"),
                   get_attribute("floating")};
  for (const DType dtype : list_dtypes())
    numpy_handles.dtypes.push_back(
        module.attr("dtype")(name(dtype == bfloat16 ? float32 : dtype)).release());
}

const NumPyHandles& get_numpy() { return numpy_handles; }

bool is_number(nb::handle object) {
  const auto is_instance = [&](nb::handle type) {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
  };
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         is_instance(get_numpy().floating) || is_instance(get_numpy().integer) ||
         is_instance(get_numpy().boolean);
}

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

bool is_host_data(nb::handle object) {
  return is_sequence(object) || PyRange_Check(object.ptr()) ||
         PyObject_CheckBuffer(object.ptr()) != 0 || nb::hasattr(object, "__array__") ||
         nb::hasattr(object, "__dlpack__");
}

Array from_python(nb::handle object, const CreationOptions& options) {
  if (is_array(object))
    return apply_creation_options(nb::cast<const Variable&>(object).get_snapshot(), options);
  if (nb::isinstance(object, get_numpy().ndarray))
    return SharedUploads::upload(nb::borrow(object), options, from_numpy);
  if (PyFloat_CheckExact(object.ptr()) || PyLong_Check(object.ptr()))
    return full({}, load<Scalar>(object), options);
  if (nb::hasattr(object, "__dlpack__")) return from_dlpack(object, options);
  // Conversion through NumPy would copy these arrays to the host and detach them from autograd.
  if (is_sequence(object) && contains_arrays(object))
    return apply_creation_options(stack(load<Arrays>(object)), options);
  if (is_sequence(object)) return from_sequence(object, options);
  // `numpy.asarray` would interpret a bytes object as one string.
  if (PyBytes_Check(object.ptr()))
    return from_numpy(get_numpy().module.attr("frombuffer")(object, "u1"), options);
  return from_numpy(get_numpy().module.attr("asanyarray")(object), options);
}

nb::object to_numpy(const Array& x) {
  nb::object array =
      get_numpy().empty(x.shape(), get_numpy().dtypes.at(static_cast<size_t>(x.dtype())));
  const Buffer buffer(array, PyBUF_WRITABLE);
  {
    const GilRelease released;
    if (x.dtype() == bfloat16) {
      const std::vector<float> values = x.to_vector<float>();
      std::ranges::copy(std::as_bytes(std::span(values)), buffer.get_bytes().begin());
    } else {
      x.copy_to(buffer.get_bytes());
    }
  }
  return array;
}

}  // namespace treadle::python
