// nanobind type casters between Python objects and the library's argument and result types.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding.h"
#include "treadle/nn/functional.h"
#include "treadle/nn/module.h"

namespace treadle::python {

// `name` is the type annotation, `load` converts an argument or throws, and `dump` converts a
// result.
template <class T>
struct Conversion;

using nb::detail::const_name;
using nb::detail::io_name;

template <>
struct Conversion<Array> {
  static constexpr auto name = io_name("treadle._types.ArrayLike", "treadle._core.arrays.Array");
  // If false, an operator returns NotImplemented, so that Python tries the reflected method.
  static bool accepts(nb::handle object);
  static Array load(nb::handle object);
  static nb::object dump(const Array& x) { return nb::cast(Variable::wrap_result(x)); }
};

template <>
struct Conversion<Arrays> {
  static constexpr auto name = io_name("collections.abc.Iterable[treadle._types.ArrayLike]",
                                       "list[treadle._core.arrays.Array]");
  static Arrays load(nb::handle object);
  static nb::object dump(const Arrays& arrays);
};

template <>
struct Conversion<StateDict> {
  static constexpr auto name = io_name("collections.abc.Mapping[str, treadle._types.ArrayLike]",
                                       "dict[str, treadle._core.arrays.Array]");
  static StateDict load(nb::handle object);
  static nb::object dump(const StateDict& values);
};

template <>
struct Conversion<Scalar> {
  static constexpr auto name = const_name("bool | int | float");
  static Scalar load(nb::handle object);
  static nb::object dump(Scalar number);
};

template <>
struct Conversion<DType> {
  static constexpr auto name = io_name("treadle._types.DTypeLike", "treadle._core.dtypes.DType");
  static DType load(nb::handle object);
  static nb::object dump(DType dtype);
};

template <>
struct Conversion<Dims> {
  static constexpr auto name = io_name("treadle._types.Integers", "tuple[int, ...]");
  static Dims load(nb::handle object);
  static nb::object dump(const Dims& dims);
};

template <>
struct Conversion<Axes> {
  static constexpr auto name = Conversion<Dims>::name;
  static Axes load(nb::handle object);
};

template <>
struct Conversion<nn::Size2d> {
  static constexpr auto name = Conversion<Dims>::name;
  static nn::Size2d load(nb::handle object);
};

template <class T>
concept HasConversion = requires { Conversion<T>::name; };

template <HasConversion T>
T load(nb::handle object) {
  return Conversion<T>::load(object);
}

// nanobind's casters cannot throw during overload resolution. This caster defers the conversion
// until the function is called, so that the conversion's error message reaches the user.
template <class T, class Result = T>
struct DeferredCaster {
  using Value = Result;
  template <class>
  using Cast = Result;
  static constexpr bool is_optional = !std::same_as<T, Result>;

  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, std::uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    source = object;
    if constexpr (requires { Conversion<T>::accepts(object); })
      return (is_optional && object.is_none()) || Conversion<T>::accepts(object);
    return true;
  }

  explicit operator Result() const {
    if constexpr (is_optional) {
      if (source.is_none()) return std::nullopt;
    }
    return load<T>(source);
  }

  static nb::handle from_cpp(const Result& value, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) {
    if constexpr (is_optional) {
      return (value ? Conversion<T>::dump(*value) : nb::none()).release();
    } else {
      return Conversion<T>::dump(value).release();
    }
  }

  nb::handle source;
};

// Constructs the named tuple `type` of `treadle._types`.
nb::object make_named_tuple(const char* type, const auto&... fields) {
  return nb::module_::import_("treadle._types").attr(type)(fields...);
}

}  // namespace treadle::python

namespace nanobind::detail {

template <treadle::python::HasConversion T>
struct type_caster<T> : treadle::python::DeferredCaster<T> {
  static constexpr auto Name = treadle::python::Conversion<T>::name;
};

template <treadle::python::HasConversion T>
struct type_caster<std::optional<T>> : treadle::python::DeferredCaster<T, std::optional<T>> {
  static constexpr auto Name = optional_name(treadle::python::Conversion<T>::name);
};

// Explicit specializations: these types also match nanobind's casters for vectors and enumerations.
template <>
struct type_caster<treadle::Arrays> : treadle::python::DeferredCaster<treadle::Arrays> {
  static constexpr auto Name = treadle::python::Conversion<treadle::Arrays>::name;
};
template <>
struct type_caster<treadle::DType> : treadle::python::DeferredCaster<treadle::DType> {
  static constexpr auto Name = treadle::python::Conversion<treadle::DType>::name;
};

}  // namespace nanobind::detail
