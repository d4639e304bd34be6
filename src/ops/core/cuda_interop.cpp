// Import and export of external CUDA device memory.
#include "treadle/cuda.h"

#include <cmath>

#include "autograd/tape.h"
#include "compiler/evaluate.h"
#include "graph/graph.h"
#include "runtime/context.h"

namespace treadle {

using namespace ops;

namespace {

// A view's layout in bytes, relative to a base address aligned to `BufferRange::alignment`.
// Kernels may read up to the next multiple of 16 bytes, which is in the same page.
struct AlignedLayout {
  std::uintptr_t base_address;
  Layout byte_layout;
};

AlignedLayout make_aligned_layout(std::string_view op, const CudaView& view) {
  check_shape(op, view.shape);
  if (view.strides && view.strides->size() != view.shape.size())
    throw_error("{}: strides {} and shape {} must have the same length", op, *view.strides,
                view.shape);
  Layout byte_layout = Layout::make_contiguous(view.shape);
  if (view.shape.product() == 0) return {0, {view.shape, Dims::filled(view.shape.size(), 0)}};
  if (view.data == nullptr) throw_error("{}: view.data must not be null", op);
  double span_bytes = 0;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    int64_t& stride = byte_layout.strides[axis];
    stride *= static_cast<int64_t>(view.type.bytes);
    if (view.strides && view.shape[axis] != 1) stride = (*view.strides)[axis];
    span_bytes += std::abs(static_cast<double>(stride) * static_cast<double>(view.shape[axis] - 1));
  }
  if (span_bytes > static_cast<double>(view.device.capabilities().max_array_bytes))
    throw_error("{}: shape {} with strides {} spans more than the device's max_array_bytes", op,
                view.shape, byte_layout.strides);
  const auto first_address = reinterpret_cast<std::uintptr_t>(view.data);
  const std::uintptr_t min_address = first_address + byte_layout.get_storage_begin();
  const std::uintptr_t base_address = min_address - min_address % runtime::BufferRange::alignment;
  byte_layout.offset = static_cast<int64_t>(first_address - base_address);
  return {base_address, byte_layout};
}

// Returns the dtype as which kernels can read the elements in place, if there is one.
std::optional<DType> find_zero_copy_dtype(HostType type, const Layout& byte_layout) {
  const auto is_element_aligned = [&](int64_t byte_count) {
    return byte_count % static_cast<int64_t>(type.bytes) == 0;
  };
  for (const DType dtype : list_dtypes()) {
    if (HostType::of(dtype) == type && is_element_aligned(byte_layout.offset) &&
        std::ranges::all_of(byte_layout.strides, is_element_aligned))
      return dtype;
  }
  return std::nullopt;
}

Array copy_via_host(const CudaView& view, const AlignedLayout& aligned_layout,
                    std::optional<CudaStream> stream, const CreationOptions& options) {
  const auto& [base_address, byte_layout] = aligned_layout;
  if (view.shape.product() == 0) return asarray(HostView{nullptr, view.type, view.shape}, options);
  std::vector<std::byte> host(byte_layout.get_storage_span() - 1 + view.type.bytes);
  runtime::Context& context = view.device.context();
  context.download(*context.import_buffer(base_address, view.owner, stream),
                   byte_layout.get_storage_begin(), host);
  return asarray(HostView{&host[byte_layout.offset - byte_layout.get_storage_begin()], view.type,
                          view.shape, byte_layout.strides},
                 options);
}

}  // namespace

CudaStream cuda_stream(Device device) { return device.context().get_stream(); }

Array borrow(const CudaView& view, std::optional<CudaStream> stream) {
  auto [base_address, element_layout] = make_aligned_layout("borrow", view);
  const std::optional<DType> dtype = find_zero_copy_dtype(view.type, element_layout);
  if (!dtype)
    throw_error("borrow: elements that are misaligned or of an unsupported dtype need a copy");
  runtime::Context& context = view.device.context();
  if (view.shape.product() == 0) return make_constant(0, *dtype, view.shape, &context);
  const auto element_bytes = static_cast<int64_t>(view.type.bytes);
  element_layout.offset /= element_bytes;
  for (int64_t& stride : element_layout.strides) stride /= element_bytes;
  const Shape storage_shape =
      element_layout.is_contiguous() ? view.shape : Shape{element_layout.get_storage_end()};
  return wrap_operand(
      {graph::make_materialized(*dtype, storage_shape, context,
                                context.import_buffer(base_address, view.owner, stream))
           .node,
       element_layout});
}

Array asarray(const CudaView& view, std::optional<CudaStream> stream,
              const CreationOptions& options) {
  const AlignedLayout aligned_layout = make_aligned_layout("asarray", view);
  const std::optional<DType> source_dtype =
      find_zero_copy_dtype(view.type, aligned_layout.byte_layout);
  const Device device = options.device.value_or(view.device);
  // Integer conversions run on the host, which reports an out-of-range value synchronously.
  const auto can_convert_on_device = [&](DType target_dtype) {
    return target_dtype == source_dtype ||
           (is_floating(target_dtype) && is_floating(*source_dtype));
  };
  if (!source_dtype || device != view.device ||
      !can_convert_on_device(options.dtype.value_or(*source_dtype)))
    return copy_via_host(view, aligned_layout, stream, {options.dtype, device});

  const graph::TracingScope::Pause tracing_pause;
  Array x = wrap_operand(graph::make_copy(
      get_operand(astype(borrow(view, stream), options.dtype.value_or(*source_dtype)))));
  eval(x);
  // The caller may overwrite the source on any stream, so only a host wait orders all such writes.
  device.context().wait_interruptibly();
  device.context().synchronize();
  return x;
}

CudaView lend(const Array& x, std::optional<CudaStream> stream) {
  if (graph::TracingScope::is_active())
    throw_error(
        "an array cannot be exported to another library inside a compiled function: return it "
        "instead");
  require_untracked(x);
  CudaView view{nullptr, HostType::of(x.dtype()), x.shape(), std::nullopt, x.device()};
  cuda_stream(view.device);  // throws for a non-CUDA device
  if (x.size() == 0) return view;

  graph::Operand source = get_operand(x);
  // Constants and iotas have no buffer, so copy them. A placeholder takes this path too, and
  // `evaluate` rejects it like any node that depends on one.
  if (source.node->kind != graph::Node::Kind::Materialized && !source.node->is_pending())
    source = graph::make_copy(source);
  if (source.layout.get_storage_begin() != source.layout.offset)
    throw_error(
        "a flipped view (negative strides) cannot be shared with another library: it needs a copy");
  graph::evaluate({source.node});

  auto [address, owner] = view.device.context().export_buffer(source.node->buffer, stream);
  const auto element_bytes = static_cast<int64_t>(view.type.bytes);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  view.data = reinterpret_cast<void*>(address + source.layout.offset * element_bytes);
  view.strides = source.layout.strides;
  for (int64_t& stride : *view.strides) stride = std::abs(stride) * element_bytes;
  view.owner = std::move(owner);
  return view;
}

}  // namespace treadle
