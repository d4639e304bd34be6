// NumPy-style text formatting of arrays.
#include <charconv>
#include <cmath>
#include <ostream>

#include "base/half.h"
#include "ops/shape/view.h"
#include "treadle/gradient.h"

namespace treadle {
namespace {

constexpr int64_t summarization_threshold = 1000;
constexpr int64_t edge_items = 3;
constexpr size_t line_width = 75;

// Returns the shortest decimal that round-trips to `value` in `dtype`.
std::string format_element(double value, DType dtype) {
  if (dtype == bool_) return value != 0 ? "True" : "False";
  if (!std::isfinite(value)) return std::isnan(value) ? "nan" : fmt::format("{}", value);
  double shortest = value;  // fmt prints the shortest decimal for a double
  for (int digits = dtype == float64 ? 0 : 9; digits > 0; --digits) {
    const std::string decimal = fmt::format("{:.{}e}", value, digits - 1);
    double rounded = 0;
    std::from_chars(decimal.data(), decimal.data() + decimal.size(), rounded);
    if (round_scalar_to_dtype(rounded, dtype) == value) shortest = rounded;
  }
  const std::string text = fmt::format("{}", shortest);
  return text.find_first_of(".e") == std::string::npos ? text + "." : text;
}

std::vector<std::string> format_elements(const Array& x) {
  std::vector<std::string> elements;
  if (x.dtype() == uint64) {
    for (const uint64_t value : x.to_vector<uint64_t>()) elements.push_back(std::to_string(value));
  } else if (is_integer(x.dtype())) {
    for (const int64_t value : x.to_vector<int64_t>()) elements.push_back(std::to_string(value));
  } else {
    for (const double value : x.to_vector<double>())
      elements.push_back(format_element(value, x.dtype()));
  }
  return elements;
}

struct Printer {
  Shape shape;
  Dims summarized_axes;  // the axes whose middle elements are replaced by "..."
  std::vector<std::string> elements;
  size_t width = 0;
  size_t next_element = 0;
  std::string text{};

  void print_axis(int axis) {
    if (axis == shape.size()) {
      text += fmt::format("{:>{}}", elements[next_element++], width);
      return;
    }
    const auto append_separator = [&] {
      const size_t column = text.size() - (text.rfind('\n') + 1);
      const auto newline_count = static_cast<size_t>(
          std::max(shape.size() - axis - 1, column + width + 2 > line_width ? 1 : 0));
      text += "," + std::string(newline_count, '\n') +
              std::string(newline_count == 0 ? 1 : axis + 1, ' ');
    };
    text += '[';
    for (int64_t i = 0; i < shape[axis]; ++i) {
      if (i > 0) append_separator();
      if (i == edge_items && summarized_axes.contains(axis)) {
        text += "...";
        append_separator();
      }
      print_axis(axis + 1);
    }
    text += ']';
  }
};

}  // namespace

std::string to_string(const Array& x) {
  if (x.size() == 0) return "[]";
  Array summary = stop_gradient(x);
  eval(summary);
  Dims summarized_axes;
  for (int axis = 0; axis < x.ndim() && x.size() > summarization_threshold; ++axis) {
    const int64_t length = x.shape()[axis];
    if (length <= 2 * edge_items) continue;
    summary = concat({ops::slice_axis(summary, {axis, 0, edge_items}),
                      ops::slice_axis(summary, {axis, length - edge_items, edge_items})},
                     axis);
    summarized_axes.push_back(axis);
  }
  Printer printer{summary.shape(), summarized_axes, format_elements(summary)};
  for (const std::string& element : printer.elements)
    printer.width = std::max(printer.width, element.size());
  printer.print_axis(0);
  return printer.text;
}

std::ostream& operator<<(std::ostream& stream, const Array& x) { return stream << to_string(x); }

}  // namespace treadle
