// The interface that every back end implements. Commands execute in submission order and start
// without an explicit flush.
//
// Any thread may call `generate_source`, `compile`, `create_library_program` and `synchronize`, and
// destroy a Program, concurrently with each other and with every other call. While these compile or
// wait, they hold no lock that `launch` needs. The caller serializes all other calls, and the
// destruction of Memory.
//
// Any call may throw MemoryError, provided that no earlier command is dropped: the caller frees
// cached memory and retries. A DeviceError from any call except `compile` and
// `create_library_program` marks the device as lost.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/target.h"
#include "runtime/kernel_launch.h"

namespace treadle::runtime {

// A non-copyable object that is opaque outside the back end that created it.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

class Memory : public Resource {};
class Program : public Resource {};

struct Binding {
  Memory* memory;
  BufferRange range;
};

// One kernel launch. `buffers` is in the order of the kernel's buffer declarations.
struct Command {
  const Program* program;
  std::span<const Binding> buffers;
  std::span<const uint32_t> parameters;
  int64_t workgroup_count;
  KernelCost cost;
};

// In seconds, on the device's clock.
struct TimeInterval {
  double start, end;
};

class ExternalMemoryInterop;

class Backend : public Resource {
 public:
  virtual std::string generate_source(const lang::Kernel& kernel) const = 0;
  virtual std::unique_ptr<Program> compile(const lang::Kernel& kernel,
                                           const std::string& source) = 0;
  // Returns null if the back end has no vendor library. Throws DeviceError if the library is
  // missing or does not support `call`.
  virtual std::unique_ptr<Program> create_library_program(const LibraryOp& /*call*/) {
    return nullptr;
  }

  // The contents are uninitialized. Throws MemoryError if the device is out of memory.
  virtual std::unique_ptr<Memory> allocate(size_t bytes) = 0;
  // `offset` must be a multiple of 8. May overwrite the padding between the end of `bytes` and the
  // next multiple of 8.
  virtual void upload(Memory& memory, size_t offset, std::span<const std::byte> bytes) = 0;
  // Blocks until all earlier commands have completed.
  virtual void download(Memory& memory, size_t offset, std::span<std::byte> bytes) = 0;

  // `commands` holds a whole plan, so that a back end can cache it (as a CUDA graph).
  virtual void launch(std::span<const Command> commands) = 0;
  // Blocks until the commands of all calls that returned before this one have completed.
  virtual void synchronize() = 0;

  // Between these two calls every launch is timed.
  virtual void start_timing() = 0;
  virtual std::vector<TimeInterval> stop_timing() = 0;

  virtual ExternalMemoryInterop* get_external_memory_interop() { return nullptr; }
};

// An enumerated device that is not yet open. Opening one takes several hundred milliseconds.
class Adapter : public Resource {
 public:
  virtual const Capabilities& get_capabilities() const = 0;
  virtual std::unique_ptr<Backend> open() = 0;
  // Called once, after `open`.
  virtual codegen::TargetDescription describe_target() const = 0;
};

}  // namespace treadle::runtime
