#include "base/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/check.h"

namespace treadle {

Dims Dims::filled(int count, int64_t value) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(value);
  return dims;
}

void Dims::push_back(int64_t value) {
  if (size_ == max_rank)
    throw_error("rank exceeds the limit: an array has at most {} axes", max_rank);
  begin()[size_++] = value;
}

void Dims::insert(int index, int64_t value) {
  push_back(value);
  std::rotate(begin() + index, end() - 1, end());
}

void Dims::erase(int index) {
  std::rotate(begin() + index, begin() + index + 1, end());
  --size_;
}

int64_t Dims::product() const {
  // Unsigned, because a partial product of an empty array's sizes may overflow.
  std::uint64_t product = 1;
  for (const int64_t value : *this) product *= static_cast<std::uint64_t>(value);
  return static_cast<int64_t>(product);
}

std::string to_string(const Dims& dims) {
  return fmt::format("({}{})", fmt::join(dims.begin(), dims.end(), ", "),
                     dims.size() == 1 ? "," : "");
}

void check_shape(std::string_view op, const Shape& shape) {
  double element_count = 1;  // a double, so that the product cannot overflow
  for (const int64_t size : shape) {
    if (size < 0) throw_error("{}: negative size in shape {}", op, shape);
    element_count *= std::max(static_cast<double>(size), 1.0);
  }
  if (element_count > max_elements)
    throw_error<MemoryError>("{}: shape {} has more than {} elements", op, shape, max_elements);
}

void check_index_range(std::string_view op, int64_t count) {
  if (count > max_indexable_elements) {
    throw_error<MemoryError>("{}: element count ({}) exceeds the maximum for int32 indices ({})",
                             op, count, max_indexable_elements);
  }
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const bool a_has_max_rank = a.size() >= b.size();
  Shape result = a_has_max_rank ? a : b;
  const Shape& other = a_has_max_rank ? b : a;
  for (int i = -other.size(); i < 0; ++i) {
    if (result[i] == 1) result[i] = other[i];
    if (other[i] != 1 && other[i] != result[i])
      throw_error("{}: shapes do not broadcast: {} and {}", op, a, b);
  }
  return result;
}

int normalize_axis(std::string_view op, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw_error<IndexError>("{}: axis {} is out of range for rank {}", op, axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims normalize_axes(std::string_view op, const Axes& axes, int rank) {
  if (!axes.explicit_axes) return make_axis_range(0, rank);
  Dims result;
  for (const int64_t raw_axis : *axes.explicit_axes) {
    const int axis = normalize_axis(op, raw_axis, rank);
    if (result.contains(axis))
      throw_error("{}: axis {} is repeated in {}", op, axis, *axes.explicit_axes);
    result.push_back(axis);
  }
  return result;
}

Dims make_axis_range(int first, int last) {
  Dims axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Dims get_complement_axes(const Dims& axes, int rank) {
  Dims complement;
  for (int axis = 0; axis < rank; ++axis) {
    if (!axes.contains(axis)) complement.push_back(axis);
  }
  return complement;
}

Dims select_dims(const Dims& dims, const Dims& indices) {
  Dims selected;
  for (const int64_t index : indices) selected.push_back(dims[index]);
  return selected;
}

Dims operator+(Dims prefix, const Dims& suffix) {
  for (const int64_t value : suffix) prefix.push_back(value);
  return prefix;
}

}  // namespace treadle
