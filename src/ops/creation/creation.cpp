// Constants, ranges, identity and triangular matrices, and coordinate grids.
#include <cmath>

#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"

namespace treadle {

using namespace ops;

namespace {

CreationOptions inherit_options(const Array& x, const CreationOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device())};
}

// Computed in float64 on the host: in float32, start + i * step would miss zero and the endpoint.
Array make_sequence(int64_t count, const std::function<double(double)>& compute_term,
                    const CreationOptions& options) {
  std::vector<double> values(count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = compute_term(static_cast<double>(i));
  return asarray(values, {count}, options);
}

// The element count of `arange` with integer arguments. Differences are exact modulo 2^64.
int64_t count_integer_range(Scalar start, Scalar stop, Scalar step) {
  const bool is_descending = step.as<double>() < 0;
  const Scalar low = is_descending ? stop : start;
  const Scalar high = is_descending ? start : stop;
  if (!is_less(low, high)) return 0;
  const uint64_t stride = is_descending ? 0 - step.as<uint64_t>() : step.as<uint64_t>();
  const uint64_t count = (high.as<uint64_t>() - low.as<uint64_t>() - 1) / stride + 1;
  return static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX));
}

// start + i * step for i in [0, count). Every value must be in the range of `range_dtype`, which is
// int64 or uint64.
Array make_integer_range(Scalar start, int64_t count, Scalar step, DType range_dtype, DType dtype,
                         runtime::Context* context) {
  check_index_range("arange", count);
  const auto last_bits =
      start.as<uint64_t>() +
      step.as<uint64_t>() * static_cast<uint64_t>(std::max<int64_t>(count - 1, 0));
  const Scalar last = range_dtype == int64 ? Scalar(static_cast<int64_t>(last_bits)) : last_bits;
  for (const Scalar bound : {start, last})
    make_constant(bound, dtype);  // throws if it does not fit
  // The arithmetic wraps, so it needs only as many bits as the values.
  const bool fits_int32 = dtype != int64 && is_in_range(start, int32) && is_in_range(last, int32);
  const DType compute_dtype = fits_int32 ? int32 : range_dtype;
  const auto wrap = [&](Scalar value) {
    if (fits_int32) return Scalar(value.as<std::int32_t>());
    return range_dtype == int64 ? Scalar(value.as<int64_t>()) : value.as<uint64_t>();
  };
  Array result = wrap_operand(graph::make_iota(compute_dtype, count, context));
  if (step.as<double>() != 1) result *= wrap(step);
  if (start.as<bool>()) result += start;
  return astype(result, dtype);
}

// Returns column index minus row index, for the last two axes of `shape`.
Array make_diagonal_offsets(std::string_view op, const Shape& shape, runtime::Context* context) {
  return make_axis_iota(op, 1, 2, shape[-1], context) -
         make_axis_iota(op, 0, 2, shape[-2], context);
}

Array mask_diagonals(std::string_view op, const Array& x,
                     const std::function<Array(const Array&)>& predicate) {
  if (x.ndim() < 2) throw_error("{}: x must have rank >= 2, got shape {}", op, x.shape());
  return where(predicate(make_diagonal_offsets(op, x.shape(), get_context(x))), x, false);
}

}  // namespace

Array full(const Shape& shape, Scalar fill_value, const CreationOptions& options) {
  check_shape("full", shape);
  return make_constant(fill_value, options.dtype.value_or(Array(fill_value).dtype()), shape,
                       &resolve_context(options.device));
}

Array zeros(const Shape& shape, const CreationOptions& options) {
  return full(shape, 0.0, options);
}
Array ones(const Shape& shape, const CreationOptions& options) { return full(shape, 1.0, options); }
Array empty(const Shape& shape, const CreationOptions& options) { return zeros(shape, options); }

Array full_like(const Array& x, Scalar fill_value, const CreationOptions& options) {
  return full(x.shape(), fill_value, inherit_options(x, options));
}
Array zeros_like(const Array& x, const CreationOptions& options) {
  return full_like(x, 0, options);
}
Array ones_like(const Array& x, const CreationOptions& options) { return full_like(x, 1, options); }
Array empty_like(const Array& x, const CreationOptions& options) { return zeros_like(x, options); }

Array arange(Scalar stop, const CreationOptions& options) { return arange(0, stop, 1, options); }

Array arange(Scalar start, Scalar stop, Scalar step, const CreationOptions& options) {
  const DType argument_dtype = promote_dtypes("arange", std::array<Array, 4>{start, stop, step, 0});
  const DType dtype = options.dtype.value_or(argument_dtype);
  runtime::Context* context = &resolve_context(options.device);
  const auto first = start.as<double>();
  const auto stride = step.as<double>();
  const double step_count = std::ceil((stop.as<double>() - first) / stride);
  if (stride == 0 || !std::isfinite(step_count))
    throw_error(
        "arange: step must be nonzero and the element count finite, got start={}, stop={}, step={}",
        first, stop.as<double>(), stride);
  if (is_integer(argument_dtype)) {
    for (const Scalar bound : {start, stop}) make_constant(bound, argument_dtype);  // range check
    return make_integer_range(start, count_integer_range(start, stop, step), step, argument_dtype,
                              dtype, context);
  }
  const auto count = static_cast<int64_t>(std::clamp(step_count, 0.0, 0x1p62));
  check_index_range("arange", count);
  const double last = first + stride * static_cast<double>(std::max<int64_t>(count - 1, 0));
  const auto fits_int32 = [](double x) { return x == std::trunc(x) && std::abs(x) <= INT32_MAX; };
  if (fits_int32(first) && fits_int32(stride) && fits_int32(last))
    return make_integer_range(start.as<int64_t>(), count, step.as<int64_t>(), int64, dtype,
                              context);
  return make_sequence(count, [&](double i) { return first + i * stride; },
                       {dtype, options.device});
}

Array linspace(double start, double stop, int64_t num, const LinspaceOptions& options) {
  check_shape("linspace", {num});
  check_index_range("linspace", num);
  const auto interval_count =
      static_cast<double>(std::max<int64_t>(options.endpoint ? num - 1 : num, 1));
  const auto compute_term = [&](double i) {
    return i == interval_count ? stop : start + i * ((stop - start) / interval_count);
  };
  return make_sequence(num, compute_term, {options.dtype, options.device});
}

Array eye(int64_t n_rows, const EyeOptions& options) {
  const Shape shape{n_rows, options.n_cols.value_or(n_rows)};
  check_shape("eye", shape);
  return astype(make_diagonal_offsets("eye", shape, &resolve_context(options.device)) == options.k,
                options.dtype.value_or(float32));
}

Array tril(const Array& x, int64_t k) {
  return mask_diagonals("tril", x,
                        [&](const Array& diagonal_offset) { return diagonal_offset <= k; });
}

Array triu(const Array& x, int64_t k) {
  return mask_diagonals("triu", x,
                        [&](const Array& diagonal_offset) { return diagonal_offset >= k; });
}

Arrays meshgrid(const Arrays& arrays, std::string_view indexing) {
  if (indexing != "xy" && indexing != "ij")
    throw_error("meshgrid: indexing must be 'xy' or 'ij', got '{}'", indexing);
  const int rank = static_cast<int>(arrays.size());
  Arrays coordinates;
  for (int i = 0; i < rank; ++i) {
    if (arrays[i].ndim() != 1)
      throw_error("meshgrid: each array must have rank 1, got shape {}", arrays[i].shape());
    Shape shape = Dims::filled(rank, 1);
    shape[indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i] = arrays[i].size();
    coordinates.push_back(reshape(arrays[i], shape));
  }
  return broadcast_arrays(coordinates);
}

}  // namespace treadle
