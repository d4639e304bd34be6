// Array creation: uploads from host memory, constants and ranges.
#pragma once

#include <initializer_list>
#include <ranges>
#include <string_view>

#include "treadle/array.h"

namespace treadle {

struct CreationOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

// The type of an element in host memory, in the machine's byte order.
struct HostType {
  enum class Kind : std::uint8_t { boolean, signed_integer, unsigned_integer, ieee_float, bfloat };
  Kind kind;
  std::size_t bytes;

  template <Number T>
  static constexpr HostType of() {
    if (std::same_as<T, bool>) return {Kind::boolean, sizeof(T)};
    if (std::floating_point<T>) return {Kind::ieee_float, sizeof(T)};
    return {std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer, sizeof(T)};
  }
  static HostType of(DType dtype);
  friend bool operator==(HostType, HostType) = default;
};

// The dtype whose elements have `type`. Throws TypeError if there is none.
DType get_host_dtype(HostType type);

// Borrowed host memory. Strides count bytes; without them the elements are in row-major order.
struct HostView {
  const void* data;
  HostType type;
  Shape shape;
  std::optional<Dims> strides{};
};

// Copies host memory to the device. The array keeps the host's dtype unless `options.dtype` is
// given; a value outside the range of an integer `options.dtype` is a ValueError.
Array asarray(const HostView& host, const CreationOptions& options = {});

// As above, but throws ValueError unless `count` equals the number of elements of `host.shape`.
Array asarray(const HostView& host, std::size_t count, const CreationOptions& options);

// Like Python floats, doubles become float32 unless `options.dtype` is given.
template <std::ranges::contiguous_range Range>
  requires Number<std::ranges::range_value_t<Range>>
Array asarray(const Range& values, const Shape& shape, CreationOptions options = {}) {
  if (std::floating_point<std::ranges::range_value_t<Range>> && !options.dtype)
    options.dtype = float32;
  const HostType type = HostType::of<std::ranges::range_value_t<Range>>();
  return asarray(HostView{std::ranges::data(values), type, shape}, std::size(values), options);
}
template <std::ranges::contiguous_range Range>
  requires Number<std::ranges::range_value_t<Range>>
Array asarray(const Range& values) {
  return asarray(values, Shape{std::ssize(values)});
}
template <Number T>
Array asarray(std::initializer_list<T> values) {
  return asarray(values, Shape{std::ssize(values)});
}

// Floats become integers by truncation, saturating at the ends; NaN becomes 0.
Array astype(const Array& x, DType dtype);

// The default dtype is float32; `full` and `arange` infer it from their scalar arguments. `empty`
// holds zeros. Constants and integer ranges allocate no memory until they must be materialized.
Array full(const Shape& shape, Scalar fill_value, const CreationOptions& options = {});
Array zeros(const Shape& shape, const CreationOptions& options = {});
Array ones(const Shape& shape, const CreationOptions& options = {});
Array empty(const Shape& shape, const CreationOptions& options = {});
Array full_like(const Array& x, Scalar fill_value, const CreationOptions& options = {});
Array zeros_like(const Array& x, const CreationOptions& options = {});
Array ones_like(const Array& x, const CreationOptions& options = {});
Array empty_like(const Array& x, const CreationOptions& options = {});

Array arange(Scalar stop, const CreationOptions& options = {});
Array arange(Scalar start, Scalar stop, Scalar step = 1, const CreationOptions& options = {});

struct LinspaceOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool endpoint = true;
};
Array linspace(double start, double stop, std::int64_t num, const LinspaceOptions& options = {});

struct EyeOptions {
  std::optional<std::int64_t> n_cols{};
  std::int64_t k = 0;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};
Array eye(std::int64_t n_rows, const EyeOptions& options = {});

Array tril(const Array& x, std::int64_t k = 0);
Array triu(const Array& x, std::int64_t k = 0);
Arrays meshgrid(const Arrays& arrays, std::string_view indexing = "xy");

}  // namespace treadle
