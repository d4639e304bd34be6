// Short lists of integers: shapes, strides and axes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <string>

namespace treadle {

inline constexpr int max_rank = 8;

// Up to `max_rank` integers, stored inline. Exceeding that throws ValueError.
class Dims {
 public:
  using value_type = std::int64_t;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<std::int64_t>(*first));
  }
  static Dims filled(int count, std::int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // A negative index counts from the end.
  std::int64_t& operator[](std::int64_t i) { return begin()[i < 0 ? i + size_ : i]; }
  std::int64_t operator[](std::int64_t i) const { return begin()[i < 0 ? i + size_ : i]; }

  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return begin() + size_; }

  void push_back(std::int64_t value);
  void insert(int index, std::int64_t value);
  void erase(int index);

  // The entries in [`first`, `last`).
  Dims slice(int first, int last) const { return {begin() + first, begin() + last}; }
  bool contains(std::int64_t value) const { return std::find(begin(), end(), value) != end(); }
  std::int64_t product() const;

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

using Shape = Dims;

// Formats `dims` like a Python tuple: "(2, 3)", "(2,)" or "()".
std::string to_string(const Dims& dims);

// One axis, several axes, or by default all axes. `Dims{}` selects none.
struct Axes {
  Axes() = default;
  Axes(std::int64_t axis) : explicit_axes(Dims{axis}) {}
  Axes(std::initializer_list<std::int64_t> axes) : explicit_axes(axes) {}
  Axes(const Dims& axes) : explicit_axes(axes) {}

  std::optional<Dims> explicit_axes;
};

}  // namespace treadle
