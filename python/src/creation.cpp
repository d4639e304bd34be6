// Bindings of array creation, random number generation and dtype queries.
#include "treadle/creation.h"

#include "casters.h"
#include "dlpack.h"
#include "host.h"
#include "treadle/elementwise.h"
#include "treadle/manipulation.h"
#include "treadle/random.h"

namespace treadle::python {

template <>
struct Conversion<FloatInfo> {
  static constexpr auto name = const_name("treadle._types.FloatInfo");
  static nb::object dump(const FloatInfo& info) {
    return make_named_tuple("FloatInfo", info.bits, info.eps, info.max, info.min,
                            info.smallest_normal, info.dtype);
  }
};

template <>
struct Conversion<IntegerInfo> {
  static constexpr auto name = const_name("treadle._types.IntegerInfo");
  static nb::object dump(const IntegerInfo& info) {
    return make_named_tuple("IntegerInfo", info.bits, info.max, info.min, info.dtype);
  }
};

namespace {

using OptionalDType = std::optional<DType>;
using OptionalDevice = std::optional<Device>;

// Defines a function whose last parameters are the keywords `dtype` and `device`.
void def_creation(nb::module_& module, const char* name, auto f, const char* doc,
                  const auto&... parameters) {
  module.def(name, f, parameters..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
             doc);
}

void def_filled(nb::module_& module, const std::string& name,
                Array (*create_from_shape)(const Shape&, const CreationOptions&),
                Array (*create_like)(const Array&, const CreationOptions&),
                const std::string& doc) {
  def_creation(
      module, name.c_str(),
      [create_from_shape](const Shape& shape, OptionalDType dtype, OptionalDevice device) {
        return create_from_shape(shape, {dtype, device});
      },
      (doc + ", float32 by default.").c_str(), "shape"_a);
  def_creation(
      module, (name + "_like").c_str(),
      [create_like](const Array& x, OptionalDType dtype, OptionalDevice device) {
        return create_like(x, {dtype, device});
      },
      (doc + ", with the shape, dtype and device of `x`.").c_str(), "x"_a);
}

// `copy=True` materializes the result in a new buffer. Only `copy=False` imports another library's
// memory without a copy.
Array convert_to_array(Array (*import_array)(nb::handle, const CreationOptions&), nb::handle object,
                       const CreationOptions& options, std::optional<bool> must_copy) {
  if (must_copy == false) {
    const std::optional<Array> x = is_array(object) ? load<Array>(object) : borrow_dlpack(object);
    if (!x || options.dtype.value_or(x->dtype()) != x->dtype() ||
        options.device.value_or(x->device()) != x->device()) {
      throw ValueError("copy=False, but this conversion needs a copy");
    }
    return *x;
  }
  const Array x = import_array(object, options);
  return must_copy == true && is_array(object) ? copy(x) : x;
}

DType get_dtype(nb::handle object) {
  return is_array(object) ? load<Array>(object).dtype() : load<DType>(object);
}

bool is_of_kind(DType dtype, nb::handle kind) {
  if (nb::isinstance<nb::str>(kind)) return isdtype(dtype, nb::cast<std::string_view>(kind));
  if (!nb::isinstance<nb::tuple>(kind)) return dtype == load<DType>(kind);
  bool matches = false;
  for (const nb::handle element : kind) matches = is_of_kind(dtype, element) || matches;
  return matches;
}

DType compute_result_type(const nb::args& arguments) {
  OptionalDType promoted_dtype;
  for (const nb::handle element : arguments) {
    if (!is_number(element))
      promoted_dtype = result_type(promoted_dtype.value_or(bool_), get_dtype(element));
  }
  if (!promoted_dtype) throw ValueError("result_type: expected at least one array or dtype");
  for (const nb::handle element : arguments) {
    if (is_number(element))
      promoted_dtype = where(true, astype(0, *promoted_dtype), load<Array>(element)).dtype();
  }
  return *promoted_dtype;
}

void bind_dtype_functions(nb::module_& module) {
  module.def(
      "astype",
      [](const Array& x, DType dtype, bool /*copy*/, OptionalDevice device) {
        return device ? astype(x, dtype).to_device(*device) : astype(x, dtype);
      },
      "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
      "Converts the elements. Floats become integers by truncation, saturating; NaN becomes 0.");
  module.def(
      "can_cast", [](nb::handle from, DType to) { return can_cast(get_dtype(from), to); },
      "from_"_a, "to"_a,
      "Whether `to` is of the same kind as `from_`, a dtype or array, and represents all its "
      "values.");
  module.def(
      "finfo", [](nb::handle type) { return finfo(get_dtype(type)); }, "type"_a,
      "The limits of a floating-point dtype or array.");
  module.def(
      "iinfo", [](nb::handle type) { return iinfo(get_dtype(type)); }, "type"_a,
      "The limits of an integer dtype or array.");
  module.def(
      "isdtype", is_of_kind, "dtype"_a, "kind"_a,
      "Whether a dtype matches `kind`: a dtype, a name like 'integral', or a tuple of them.");
  module.def("result_type", compute_result_type, "arrays_and_dtypes"_a,
             "The dtype of an operation on these arrays, dtypes and numbers.");
}

}  // namespace

void bind_creation(nb::module_ module) {
  module.def(
      "asarray",
      [](nb::handle object, OptionalDType dtype, OptionalDevice device, std::optional<bool> copy) {
        return convert_to_array(from_python, object, {dtype, device}, copy);
      },
      "obj"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "copy"_a = nb::none(),
      "An array from a number, nested lists, a buffer or another library's array.\n\n"
      "Another library's array keeps its dtype. Python integers are int64, and floats float32.\n"
      "`copy=True` materializes a view or a constant in a new row-major buffer.");
  module.def(
      "from_dlpack",
      [](nb::handle object, OptionalDevice device, std::optional<bool> copy) {
        return convert_to_array(from_dlpack, object, {.device = device}, copy);
      },
      "x"_a, nb::kw_only(), "device"_a = nb::none(), "copy"_a = nb::none(),
      "Copies another library's array, or with `copy=False` shares its CUDA memory.");

  def_filled(module, "zeros", zeros, zeros_like, "An array of zeros");
  def_filled(module, "ones", ones, ones_like, "An array of ones");
  def_filled(module, "empty", empty, empty_like, "An array with unspecified values");
  def_creation(
      module, "full",
      [](const Shape& shape, Scalar value, OptionalDType dtype, OptionalDevice device) {
        return full(shape, value, {dtype, device});
      },
      "An array filled with `fill_value`.", "shape"_a, "fill_value"_a);
  def_creation(
      module, "full_like",
      [](const Array& x, Scalar value, OptionalDType dtype, OptionalDevice device) {
        return full_like(x, value, {dtype, device});
      },
      "An array filled with `fill_value`, with the shape, dtype and device of `x`.", "x"_a,
      "fill_value"_a);
  def_creation(
      module, "arange",
      [](Scalar start, std::optional<Scalar> stop, Scalar step, OptionalDType dtype,
         OptionalDevice device) {
        return arange(stop ? start : 0, stop.value_or(start), step, {dtype, device});
      },
      "Evenly spaced values from `start`, or from 0, up to but not including `stop`.", "start"_a,
      "stop"_a = nb::none(), "step"_a = 1);
  module.def(
      "linspace",
      [](double start, double stop, std::int64_t num, OptionalDType dtype, OptionalDevice device,
         bool endpoint) { return linspace(start, stop, num, {dtype, device, endpoint}); },
      "start"_a, "stop"_a, "num"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
      "endpoint"_a = true, "`num` evenly spaced values from `start` to `stop`.");
  module.def(
      "eye",
      [](std::int64_t row_count, std::optional<std::int64_t> column_count, std::int64_t k,
         OptionalDType dtype,
         OptionalDevice device) { return eye(row_count, {column_count, k, dtype, device}); },
      "n_rows"_a, "n_cols"_a = nb::none(), nb::kw_only(), "k"_a = 0, "dtype"_a = nb::none(),
      "device"_a = nb::none(), "A matrix with ones on diagonal `k` and zeros elsewhere.");
  module.def("tril", tril, "x"_a, "k"_a = 0, "Zeroes each matrix above diagonal `k`.");
  module.def("triu", triu, "x"_a, "k"_a = 0, "Zeroes each matrix below diagonal `k`.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, std::string_view indexing) {
        return meshgrid(load<Arrays>(arrays), indexing);
      },
      "arrays"_a, "indexing"_a = "xy",
      "Coordinate grids from vectors. `indexing` is 'xy' or 'ij'.");
  bind_dtype_functions(module);
}

void bind_random(nb::module_ module) {
  module.def("seed", random::seed, "seed"_a,
             "Reseeds the random number generator. The initial seed comes from the system.");
  module.def("get_state", random::get_state, "The generator's state: its seed and counter.");
  module.def("set_state", random::set_state, "state"_a,
             "Restores a state that `get_state` returned.");
  def_creation(
      module, "uniform",
      [](double low, double high, const Shape& shape, OptionalDType dtype, OptionalDevice device) {
        return random::uniform(shape, {low, high, dtype.value_or(float32), device});
      },
      "Floats from `low` up to, but not including, `high`.", "low"_a = 0.0, "high"_a = 1.0,
      "shape"_a = nb::tuple());
  def_creation(
      module, "normal",
      [](double loc, double scale, const Shape& shape, OptionalDType dtype, OptionalDevice device) {
        return random::normal(shape, {loc, scale, dtype.value_or(float32), device});
      },
      "Gaussian floats with mean `loc` and standard deviation `scale`.", "loc"_a = 0.0,
      "scale"_a = 1.0, "shape"_a = nb::tuple());
  def_creation(
      module, "randint",
      [](Scalar low, std::optional<Scalar> high, const Shape& shape, OptionalDType dtype,
         OptionalDevice device) {
        return random::randint(high ? low : 0, high.value_or(low), shape, {dtype, device});
      },
      "Integers from `low`, or from 0, up to but not including `high`.", "low"_a,
      "high"_a = nb::none(), "shape"_a = nb::tuple());
  def_creation(
      module, "permutation",
      [](std::int64_t n, OptionalDType dtype, OptionalDevice device) {
        return random::permutation(n, {dtype, device});
      },
      "A random permutation of the integers in [0, n).", "n"_a);
}

}  // namespace treadle::python
