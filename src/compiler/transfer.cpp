#include "compiler/transfer.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/evaluate.h"
#include "runtime/context.h"

namespace treadle::graph {
namespace {

constexpr size_t chunk_elements = 1U << 20U;

Operand allocate_and_fill(runtime::Context& context, DType dtype, const Shape& shape,
                          const auto& fill) {
  const int64_t bytes = get_byte_count(dtype, shape.product());
  if (bytes == 0) return make_constant(dtype, 0, shape, &context);
  runtime::BufferPtr buffer = context.allocate(bytes);
  fill(*buffer);
  return make_materialized(dtype, shape, context, std::move(buffer));
}

// Elements in row-major order from `offset` bytes on. `buffer` is null if there are none.
struct ContiguousRange {
  runtime::BufferPtr buffer;
  size_t offset = 0;
};

ContiguousRange materialize_range(const Operand& operand) {
  if (TracingScope::is_active())
    throw_error(
        "an array cannot be read to the host inside a compiled function: return it instead");
  if (operand.layout.shape.product() == 0) return {};
  // A contiguous range of a materialized node needs no copy on the device.
  const bool is_contiguous = operand.node->kind == Node::Kind::Materialized &&
                             Layout{operand.layout.shape, operand.layout.strides}.is_contiguous();
  const Operand source = is_contiguous ? operand : make_contiguous(operand);
  // A placeholder is copied, so that `evaluate` rejects it like any node that depends on one.
  const NodePtr node =
      source.node->kind == Node::Kind::Placeholder ? make_copy(source).node : source.node;
  evaluate({node});
  return {node->buffer, source.layout.offset * itemsize(node->dtype)};
}

void for_each_chunk(DType dtype, const Shape& shape, const auto& visit) {
  const size_t byte_count = shape.product() * itemsize(dtype);
  std::vector<std::byte> chunk(std::min(byte_count, chunk_elements * itemsize(dtype)));
  for (size_t offset = 0; offset < byte_count; offset += chunk.size())
    visit(offset, std::span(chunk).first(std::min(chunk.size(), byte_count - offset)));
}

}  // namespace

Operand upload(runtime::Context& context, DType dtype, const Shape& shape,
               std::span<const std::byte> bytes) {
  return allocate_and_fill(context, dtype, shape, [&](const runtime::Buffer& buffer) {
    context.upload(buffer, 0, bytes);
  });
}

Operand upload_chunks(runtime::Context& context, DType dtype, const Shape& shape,
                      const std::function<void(std::span<std::byte>)>& fill) {
  return allocate_and_fill(context, dtype, shape, [&](const runtime::Buffer& buffer) {
    for_each_chunk(dtype, shape, [&](size_t offset, std::span<std::byte> chunk) {
      fill(chunk);
      context.upload(buffer, offset, chunk);
    });
  });
}

void download(const Operand& operand, std::span<std::byte> bytes) {
  const ContiguousRange range = materialize_range(operand);
  if (!range.buffer) return;
  get_context(*operand.node).wait_interruptibly();
  get_context(*operand.node).download(*range.buffer, range.offset, bytes);
}

void download_chunks(const Operand& operand,
                     const std::function<void(std::span<const std::byte>)>& consume) {
  const ContiguousRange range = materialize_range(operand);
  if (range.buffer) get_context(*operand.node).wait_interruptibly();
  for_each_chunk(operand.node->dtype, operand.layout.shape,
                 [&](size_t offset, std::span<std::byte> chunk) {
                   get_context(*operand.node).download(*range.buffer, range.offset + offset, chunk);
                   consume(chunk);
                 });
}

runtime::BufferPtr get_buffer_on(runtime::Context& context, const Node& node) {
  if (&get_context(node) == &context) return node.buffer;
  std::vector<std::byte> bytes(node.get_byte_count());
  get_context(node).download(*node.buffer, 0, bytes);
  return upload(context, node.dtype, node.shape, bytes).node->buffer;
}

}  // namespace treadle::graph
