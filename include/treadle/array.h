// `Array`: an immutable, lazily evaluated value. Operations validate their arguments immediately;
// kernels are launched when a result is read or passed to `eval`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/device.h"
#include "treadle/dtype.h"
#include "treadle/error.h"
#include "treadle/shape.h"

namespace treadle {

template <class T>
concept Number = std::is_arithmetic_v<T>;

// A weakly typed host scalar. It has a kind (bool, integer or float) but no width, and takes the
// dtype of the other operand.
struct Scalar {
  Scalar(bool boolean) : value(boolean) {}
  template <std::integral T>
  Scalar(T integer) : value(static_cast<std::int64_t>(integer)) {
    if (std::cmp_greater(+integer, INT64_MAX)) value = static_cast<std::uint64_t>(integer);
  }
  template <std::floating_point T>
  Scalar(T real) : value(static_cast<double>(real)) {}

  template <Number T>
  T as() const {
    return std::visit([](auto scalar) { return static_cast<T>(scalar); }, value);
  }

  // Holds a uint64_t only above INT64_MAX.
  std::variant<bool, std::int64_t, double, std::uint64_t> value;
};

struct Index;

class Array {
 public:
  struct State;

  Array() : Array(0.0F) {}
  // A weakly typed rank-0 array, which takes the dtype of the other operand: `x * 2` has x's dtype.
  template <Number T>
  Array(T scalar) : Array(Scalar(scalar)) {}
  Array(Scalar scalar);
  explicit Array(std::shared_ptr<const State> state);

  // Only an lvalue is assignable: `x[0] = 5` would modify a temporary, so it does not compile.
  Array(const Array& other) noexcept;
  Array(Array&& other) noexcept;
  Array& operator=(const Array& other) & noexcept;
  Array& operator=(Array&& other) & noexcept;
  ~Array();

  const Shape& shape() const;
  // The size of one axis. A negative axis counts from the end.
  std::int64_t shape(std::int64_t axis) const;
  int ndim() const { return shape().size(); }
  std::int64_t size() const { return shape().product(); }
  std::size_t nbytes() const { return static_cast<std::size_t>(size()) * itemsize(dtype()); }
  DType dtype() const;
  Device device() const;
  Array to_device(Device device) const;

  Array T() const;   // the transpose of a matrix
  Array mT() const;  // the last two axes swapped

  // Indexing as in NumPy: `x[0]`, `x[{Slice{.start = 1}, ellipsis, indices}]`.
  Array operator[](const Index& index) const;
  Array operator[](const std::vector<Index>& indices) const;
  Array operator[](std::initializer_list<Index> indices) const;
  // Item assignment. It rebinds this handle alone: copies and views keep their values.
  void set(const std::vector<Index>& indices, const Array& value) &;

  // Reads block until the result is computed. Elements are in row-major order. While the array is
  // being differentiated, `copy_to` and `to_vector` throw TypeError; `item` treats it as a
  // constant.
  void copy_to(std::span<std::byte> bytes) const;  // exactly `nbytes()`, in the array's own dtype
  template <Number Element>
  std::vector<Element> to_vector() const;  // bool, a fixed-width integer, float or double
  Scalar item() const;                     // the only element
  template <Number Element>
  Element item() const {
    return item().as<Element>();
  }

  const State& state() const { return *state_; }
  std::weak_ptr<const State> get_weak_state() const { return state_; }

 private:
  std::shared_ptr<const State> release_state() noexcept;

  std::shared_ptr<const State> state_;
  // How many traces had captured `state_` when this array took it. A later one must learn when this
  // array releases it.
  std::uint32_t capture_count_ = 0;
};

using Arrays = std::vector<Array>;

struct Slice {
  std::optional<std::int64_t> start{}, stop{};
  std::int64_t step = 1;
};
inline constexpr struct NewAxis {
} newaxis;
inline constexpr struct Ellipsis {
} ellipsis;

// One entry of an indexing expression. An array holds integers, or is a mask in `Array::set`.
struct Index {
  template <std::integral T>
  Index(T index) : value(static_cast<std::int64_t>(index)) {}
  Index(Slice slice) : value(slice) {}
  Index(NewAxis axis) : value(axis) {}
  Index(Ellipsis marker) : value(marker) {}
  Index(Array indices) : value(std::move(indices)) {}

  std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Array> value;
};

// Formats the values as NumPy does. In an array of more than 1,000 elements, long axes are elided.
std::string to_string(const Array& x);
std::ostream& operator<<(std::ostream& stream, const Array& x);

// Launches the kernels that compute `arrays`, and returns without waiting for them.
void eval(std::span<const Array> arrays);
template <std::convertible_to<Array>... Rest>
void eval(const Array& first, const Rest&... rest) {
  eval(std::array<Array, 1 + sizeof...(Rest)>{first, rest...});
}

// Blocks until all launched work has completed, on every device.
void synchronize();

}  // namespace treadle
