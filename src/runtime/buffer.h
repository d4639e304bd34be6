// The device buffer of one array or temporary.
#pragma once

#include "runtime/allocator.h"
#include "runtime/error_flags.h"
#include "runtime/fwd.h"

namespace treadle::runtime {

// Throws MemoryError if `bytes` exceeds `device.max_array_bytes`.
void check_buffer_size(const Capabilities& device, int64_t bytes);

// On destruction, returns its memory to the caching allocator or, if imported, to its owner.
class Buffer {
 public:
  Buffer(Context& context, int64_t bytes);
  Buffer(Context& context, std::unique_ptr<Memory> imported_memory)
      : context_(context), block_{std::move(imported_memory)} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  Memory& get_memory() const { return *block_.memory; }

  // Null unless the contents depend on user-supplied indices.
  const BoundsCheckStatusPtr& get_status() const { return status_; }
  // Called once, before the buffer is shared.
  void set_status(BoundsCheckStatusPtr status) { status_ = std::move(status); }
  // Whether the contents may have been computed from an out-of-range index. It needs no lock.
  bool has_unchecked_indices() const { return status_ && status_->may_be_invalid(); }

 private:
  Context& context_;
  Block block_;  // `block_.bytes` is 0 for imported memory
  BoundsCheckStatusPtr status_;
};

}  // namespace treadle::runtime
