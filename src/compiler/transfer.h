// Host-to-device and device-to-host copies of graph nodes.
#pragma once

#include <functional>
#include <span>

#include "graph/node.h"

namespace treadle::graph {

Operand upload(runtime::Context& context, DType dtype, const Shape& shape,
               std::span<const std::byte> bytes);
void download(const Operand& operand, std::span<std::byte> bytes);

// The same in chunks, through one small host buffer.
Operand upload_chunks(runtime::Context& context, DType dtype, const Shape& shape,
                      const std::function<void(std::span<std::byte>)>& fill);
void download_chunks(const Operand& operand,
                     const std::function<void(std::span<const std::byte>)>& consume);

// Returns the buffer of a materialized node for use on `context`. A node that depends only on
// scalars is materialized on the default device, and copied to any other.
runtime::BufferPtr get_buffer_on(runtime::Context& context, const Node& node);

}  // namespace treadle::graph
