#include "runtime/buffer.h"

#include "base/check.h"
#include "runtime/context.h"
#include "runtime/process.h"

namespace treadle::runtime {

void check_buffer_size(const Capabilities& device, int64_t bytes) {
  if (bytes > device.max_array_bytes) {
    throw_error<MemoryError>("array size ({} bytes) is larger than max_array_bytes ({}) of {}",
                             bytes, device.max_array_bytes, device.name);
  }
}

Buffer::Buffer(Context& context, int64_t bytes)
    : context_(context), block_(context.allocate_block(bytes)) {}

Buffer::~Buffer() {
  if (is_forked_child()) {
    std::ignore = block_.memory.release();  // the parent process owns the allocation
  } else {
    context_.release_block(std::move(block_));
  }
}

}  // namespace treadle::runtime
