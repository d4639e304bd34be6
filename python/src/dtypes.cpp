// The Python `DType` class, with one singleton object per dtype.
#include "casters.h"
#include "host.h"

namespace treadle::python {
namespace {

struct DTypeObject {
  DType dtype;
};

// Indexed by DType.
const std::vector<DTypeObject>& get_dtype_objects() {
  static const std::vector<DTypeObject> objects = [] {
    std::vector<DTypeObject> list;
    for (const DType dtype : list_dtypes()) list.push_back({dtype});
    return list;
  }();
  return objects;
}

std::string get_dtype_name(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (object.is(nb::handle(&PyFloat_Type))) return "float32";
  if (object.is(nb::handle(&PyLong_Type))) return "int64";
  if (!object.is_type() && !nb::isinstance(object, get_numpy().module.attr("dtype")))
    throw TypeError("expected a dtype, got " + get_type_name(object));
  return nb::cast<std::string>(get_numpy().module.attr("dtype")(object).attr("name"));
}

}  // namespace

DType Conversion<DType>::load(nb::handle object) {
  if (nb::isinstance<DTypeObject>(object)) return nb::cast<const DTypeObject&>(object).dtype;
  const std::string requested_name = get_dtype_name(object);
  std::string supported_names;
  for (const auto [dtype] : get_dtype_objects()) {
    if (treadle::name(dtype) == requested_name) return dtype;
    supported_names.append(supported_names.empty() ? "" : ", ").append(treadle::name(dtype));
  }
  throw TypeError("unsupported dtype " + requested_name + ": the supported dtypes are " +
                  supported_names);
}

nb::object Conversion<DType>::dump(DType dtype) {
  return nb::cast(&get_dtype_objects().at(static_cast<size_t>(dtype)), nb::rv_policy::reference);
}

void bind_dtypes(const nb::module_& module) {
  const auto get_name = [](const DTypeObject& self) { return name(self.dtype); };
  nb::class_<DTypeObject>(module, "DType", "The type of an array's elements.")
      .def_prop_ro("name", get_name, "Such as 'float32'.")
      .def_prop_ro(
          "itemsize", [](const DTypeObject& self) { return itemsize(self.dtype); },
          "The size of one element in bytes.")
      .def("__reduce__", get_name)
      .def("__repr__",
           [](const DTypeObject& self) { return "treadle." + std::string(name(self.dtype)); });
  for (const auto [dtype] : get_dtype_objects()) module.attr(nb::cast(name(dtype))) = dtype;
}

}  // namespace treadle::python
