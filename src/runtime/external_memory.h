// Optional back-end interface for external memory and cross-stream ordering. Streams and addresses
// are the driver's handles, as integers. The caller serializes all calls.
#pragma once

#include "runtime/backend.h"

namespace treadle::runtime {

class ExternalMemoryInterop : public Resource {
 public:
  virtual std::uintptr_t get_stream() const = 0;
  // Makes this back end's later commands wait for the work currently enqueued on `stream`.
  virtual void wait_for_stream(std::uintptr_t stream) = 0;
  // Does the same for all streams of the device. Returns false if that is currently impossible.
  virtual bool wait_for_all_streams() = 0;
  // Makes later work on `stream` wait for the commands enqueued on this back end so far.
  virtual void signal_stream(std::uintptr_t stream) = 0;

  virtual std::uintptr_t get_address(const Memory& memory) const = 0;
  // Retains `owner` until the returned memory is destroyed and the commands enqueued before that
  // have completed.
  virtual std::unique_ptr<Memory> import_memory(std::uintptr_t address,
                                                std::shared_ptr<void> owner) = 0;
  virtual void release_idle_owners() = 0;
};

}  // namespace treadle::runtime
