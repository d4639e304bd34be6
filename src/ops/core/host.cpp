// Host-to-device, device-to-host and cross-device copies, with element conversion on the host.
#include <cmath>
#include <cstring>
#include <limits>

#include "autograd/tape.h"
#include "base/half.h"
#include "compiler/transfer.h"
#include "treadle/stream.h"

namespace treadle {

using namespace ops;
using Kind = HostType::Kind;

namespace {

// Storage types for host elements that have no portable C++ equivalent.
template <DType dtype>
struct HalfBits {
  std::uint16_t bits;
};
struct BoolByte {
  std::uint8_t byte;
};

[[noreturn]] void throw_unsupported_host_type(HostType type) {
  throw_error<TypeError>("asarray: unsupported element size of {} bytes for this HostType kind",
                         type.bytes);
}

// Calls `f` with a value of the C++ type that corresponds to `type`.
template <class F>
void dispatch_host_type(HostType type, const F& f) {
  const auto dispatch_by_size = [&]<class... T>(T... candidates) {
    return ((sizeof(T) == type.bytes && (f(candidates), true)) || ...);
  };
  const bool is_supported =
      (type.kind == Kind::boolean && dispatch_by_size(BoolByte{})) ||
      (type.kind == Kind::bfloat && dispatch_by_size(HalfBits<bfloat16>{})) ||
      (type.kind == Kind::ieee_float && dispatch_by_size(HalfBits<float16>{}, float{}, double{})) ||
      (type.kind == Kind::signed_integer &&
       dispatch_by_size(std::int8_t{}, std::int16_t{}, std::int32_t{}, int64_t{})) ||
      (type.kind == Kind::unsigned_integer &&
       dispatch_by_size(std::uint8_t{}, std::uint16_t{}, uint32_t{}, std::uint64_t{}));
  if (!is_supported) throw_unsupported_host_type(type);
}

// Conversions go through the widest type of the source's kind, which holds its values exactly.
template <Number T>
auto widen(T element) {
  using WideInteger = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  return static_cast<std::conditional_t<std::floating_point<T>, double, WideInteger>>(element);
}
int64_t widen(BoolByte element) { return element.byte != 0 ? 1 : 0; }
template <DType dtype>
double widen(HalfBits<dtype> element) {
  return decode_half(element.bits, dtype);
}

template <Number T, class Wide>
void assign_checked(T& element, Wide value) {
  if constexpr (std::integral<T>) {
    bool fits = false;
    if constexpr (std::integral<Wide>) {
      fits = std::in_range<T>(value);
    } else {
      static const DType dtype = get_host_dtype(HostType::of<T>());
      fits = is_in_range(value, dtype);
    }
    if (!fits) throw_range_error(value, get_host_dtype(HostType::of<T>()));
  }
  element = static_cast<T>(value);
}
void assign_checked(BoolByte& element, auto value) { element.byte = value != 0 ? 1 : 0; }
template <DType dtype>
void assign_checked(HalfBits<dtype>& element, auto value) {
  element.bits = encode_half(static_cast<double>(value), dtype);
}

// Uses memcpy because host memory may be misaligned.
template <class Wide>
void store_batch(std::span<const Wide> batch, HostType type, std::byte* destination) {
  dispatch_host_type(type, [&](auto element) {
    for (const Wide value : batch) {
      assign_checked(element, value);
      std::memcpy(destination, &element, sizeof(element));
      destination += sizeof(element);
    }
  });
}

// Fills `destination` with the elements of `source_view`, converted to `type`, in row-major order
// from `begin_index`. Works in batches of 1,024 elements, which stay in cache.
void convert_elements(const HostView& source_view, int64_t begin_index, HostType type,
                      std::span<std::byte> destination) {
  Dims strides = Layout::make_contiguous(source_view.shape).strides;
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(source_view.type.bytes);
  Layout rows = Layout{source_view.shape, source_view.strides.value_or(strides)}.coalesce_axes();
  if (rows.shape.empty()) rows = {{1}, {0}};
  const int64_t row_length = rows.shape[-1];

  constexpr int64_t max_batch_size = 1024;
  std::byte* write_pointer = destination.data();
  const int64_t end_index = begin_index + static_cast<int64_t>(destination.size() / type.bytes);
  for (int64_t index = begin_index; index < end_index;) {
    const auto* source = static_cast<const std::byte*>(source_view.data);
    for (int64_t axis = rows.shape.size() - 1, quotient = index; axis >= 0;
         quotient /= rows.shape[axis--])
      source += quotient % rows.shape[axis] * rows.strides[axis];
    const int64_t count =
        std::min({max_batch_size, row_length - index % row_length, end_index - index});
    dispatch_host_type(source_view.type, [&](auto element) {
      using Wide = decltype(widen(element));
      std::array<Wide, max_batch_size>
          values;  // NOLINT(*-member-init): zeroing would dominate short rows
      const std::span batch = std::span(values).first(count);
      for (Wide& value : batch) {
        std::memcpy(&element, source, sizeof(element));
        value = widen(element);
        source += rows.strides[-1];
      }
      store_batch<Wide>(batch, type, write_pointer);
    });
    write_pointer += count * type.bytes;
    index += count;
  }
}

bool is_row_major(const HostView& host) {
  if (!host.strides) return true;
  const Layout collapsed = Layout{host.shape, *host.strides}.coalesce_axes();
  return collapsed.shape.empty() ||
         collapsed.strides == Dims{static_cast<int64_t>(host.type.bytes)};
}

}  // namespace

HostType HostType::of(DType dtype) {
  constexpr std::array kinds{Kind::boolean, Kind::signed_integer, Kind::unsigned_integer,
                             Kind::ieee_float};
  return {dtype == bfloat16 ? Kind::bfloat : kinds.at(std::to_underlying(get_dtype_kind(dtype))),
          itemsize(dtype)};
}

DType get_host_dtype(HostType type) {
  for (const DType dtype : list_dtypes()) {
    if (HostType::of(dtype) == type) return dtype;
  }
  throw_unsupported_host_type(type);
}

Array asarray(const HostView& host, const CreationOptions& options) {
  check_shape("asarray", host.shape);
  if (host.strides && host.strides->size() != host.shape.size())
    throw_error("asarray: strides {} and shape {} must have the same length", *host.strides,
                host.shape);
  const DType dtype = options.dtype ? *options.dtype : get_host_dtype(host.type);
  runtime::Context& context = resolve_context(options.device);
  const size_t bytes = host.shape.product() * itemsize(dtype);
  if (host.type == HostType::of(dtype) && is_row_major(host)) {
    return wrap_operand(graph::upload(context, dtype, host.shape,
                                      {static_cast<const std::byte*>(host.data), bytes}));
  }
  int64_t converted_count = 0;
  return wrap_operand(
      graph::upload_chunks(context, dtype, host.shape, [&](std::span<std::byte> chunk) {
        convert_elements(host, converted_count, HostType::of(dtype), chunk);
        converted_count += static_cast<int64_t>(chunk.size() / itemsize(dtype));
      }));
}

Array asarray(const HostStream& host, const CreationOptions& options) {
  check_shape("asarray", host.shape);
  const DType dtype = options.dtype ? *options.dtype : get_host_dtype(host.type);
  std::vector<std::byte> source_bytes;
  const auto fill_chunk = [&](std::span<std::byte> chunk) {
    // Bools are always converted: any nonzero byte is true, but kernels require 0 or 1.
    if (host.type == HostType::of(dtype) && dtype != bool_) return host.read(chunk);
    const size_t count = chunk.size() / itemsize(dtype);
    source_bytes.resize(count * host.type.bytes);
    host.read(source_bytes);
    convert_elements({source_bytes.data(), host.type, {static_cast<int64_t>(count)}}, 0,
                     HostType::of(dtype), chunk);
  };
  return wrap_operand(
      graph::upload_chunks(resolve_context(options.device), dtype, host.shape, fill_chunk));
}

Array asarray(const HostView& host, size_t count, const CreationOptions& options) {
  check_shape("asarray", host.shape);
  if (std::cmp_not_equal(count, host.shape.product()))
    throw_error("asarray: the value count ({}) must equal the element count of shape {}", count,
                host.shape);
  return asarray(host, options);
}

void Array::copy_to(std::span<std::byte> bytes) const {
  if (bytes.size() != nbytes())
    throw_error("copy_to: bytes.size() ({}) must equal nbytes() ({})", bytes.size(), nbytes());
  require_untracked(*this);
  graph::download(get_operand(*this), bytes);
}

void stream_to(const Array& x, const std::function<void(std::span<const std::byte>)>& write) {
  require_untracked(x);
  graph::download_chunks(get_operand(x), write);
}

template <Number Element>
std::vector<Element> Array::to_vector() const {
  using StorageType = std::conditional_t<std::same_as<Element, bool>, std::uint8_t, Element>;
  std::vector<StorageType> values(size());
  if (HostType::of<Element>() == HostType::of(dtype())) {
    copy_to(std::as_writable_bytes(std::span(values)));
  } else {
    std::vector<std::byte> bytes(nbytes());
    copy_to(bytes);
    convert_elements({bytes.data(), HostType::of(dtype()), shape()}, 0, HostType::of<Element>(),
                     std::as_writable_bytes(std::span(values)));
  }
  if constexpr (std::same_as<Element, bool>) {
    return {values.begin(), values.end()};
  } else {
    return values;
  }
}

template std::vector<bool> Array::to_vector() const;
template std::vector<std::int8_t> Array::to_vector() const;
template std::vector<std::uint8_t> Array::to_vector() const;
template std::vector<std::int16_t> Array::to_vector() const;
template std::vector<std::uint16_t> Array::to_vector() const;
template std::vector<std::int32_t> Array::to_vector() const;
template std::vector<uint32_t> Array::to_vector() const;
template std::vector<int64_t> Array::to_vector() const;
template std::vector<uint64_t> Array::to_vector() const;
template std::vector<float> Array::to_vector() const;
template std::vector<double> Array::to_vector() const;

Scalar Array::item() const {
  if (size() != 1)
    throw_error("item: the array must have exactly one element, got shape {}", shape());
  if (is_floating(dtype())) return stop_gradient(*this).to_vector<double>()[0];
  if (dtype() == uint64) return to_vector<uint64_t>()[0];
  const int64_t value = to_vector<int64_t>()[0];
  return dtype() == bool_ ? Scalar(value != 0) : Scalar(value);
}

Array Array::to_device(Device device) const {
  const Device source_device = this->device();
  if (source_device == device) return *this;
  std::vector<std::byte> bytes(nbytes());
  stop_gradient(*this).copy_to(bytes);
  return record_gradient(
      wrap_operand(graph::upload(device.context(), dtype(), shape(), bytes)), {*this},
      [source_device](const Array& g, const Array&) { return Arrays{g.to_device(source_device)}; });
}

}  // namespace treadle
