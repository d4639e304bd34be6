// Emulated driver API: devices, contexts, streams, events and copies. All work executes
// synchronously, except for `emulatorCopyDeferred`.
#include "driver.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <optional>

#include "memory.h"

namespace emulator {

std::mutex mutex;
thread_local int context_stack_depth = 0;
Result sticky_error = Success;

namespace {

int get_env_int(const char* name, int default_value) {
  const char* value = std::getenv(name);
  return value == nullptr ? default_value : static_cast<int>(std::strtol(value, nullptr, 10));
}

}  // namespace

int get_compute_capability() { return get_env_int("EMULATOR_COMPUTE_CAPABILITY", 90); }

unsigned get_shared_memory_limit() {
  switch (get_compute_capability()) {
    case 75: return 64 * 1024;
    case 80: return 163 * 1024;
    case 90:
    case 100: return max_shared_bytes;
    default: return 99 * 1024;
  }
}

struct Event {
  bool is_timed;
  std::optional<std::chrono::steady_clock::time_point> time{};
  const Stream* stream = nullptr;  // null means all streams
  Word deferred_copy_serial = 0;   // serial of the last deferred copy enqueued before the record
};

namespace {

template <class Body>
Result run_in_stream(const Stream* stream, Body body) {
  return run_in_context([&] {
    const bool is_default = reinterpret_cast<Word>(stream) <= 2;
    return !is_default && stream->capture != nullptr ? CaptureUnsupported : body();
  });
}

Result return_success() { return Success; }

struct DeferredCopy {
  const Stream* stream;
  Word serial;
  std::function<void()> run;
};
auto& deferred_copies = *new std::list<DeferredCopy>;
Word last_deferred_serial = 0;

Result run_deferred_copies(const Stream* stream, Word serial) {
  deferred_copies.remove_if([&](const DeferredCopy& deferred) {
    const bool should_run =
        (stream == nullptr || deferred.stream == stream) && deferred.serial <= serial;
    if (should_run) deferred.run();
    return should_run;
  });
  return Success;
}

Result record_event(Event* event, const Stream* stream) {
  *event = {event->is_timed, std::chrono::steady_clock::now(), stream, last_deferred_serial};
  return Success;
}

Result copy_memory(void* destination, const void* source, Word device_address, size_t bytes,
                   const Stream* stream) {
  return run_in_stream(stream, [&] {
    if (bytes != 0 && !is_allocated(device_address, bytes)) return InvalidValue;
    std::memcpy(destination, source, bytes);
    return Success;
  });
}

}  // namespace

extern "C" {

Result cuInit(unsigned) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible != '0' ? NoDevice : Success;
}

Result cuDriverGetVersion(int* version) {
  return set_output(version, get_env_int("EMULATOR_DRIVER_VERSION", 13000));
}

// The real NVRTC looks up the driver's cache with this, and runs uncached if it fails.
Result cuGetExportTable(const void** table, const void*) {
  *table = nullptr;
  return NotFound;
}

Result cuGetErrorString(Result result, const char** text) {
  switch (result) {
    case Success: return set_output(text, "no error");
    case InvalidValue: return set_output(text, "invalid argument");
    case OutOfMemory: return set_output(text, "out of memory");
    case NoDevice: return set_output(text, "no CUDA-capable device is detected");
    case InvalidImage: return set_output(text, "device kernel image is invalid");
    case InvalidContext: return set_output(text, "invalid device context");
    case InvalidHandle: return set_output(text, "invalid resource handle");
    case IllegalState: return set_output(text, "illegal state");
    case NotFound: return set_output(text, "named symbol not found");
    case NotReady: return set_output(text, "device not ready");
    case LaunchFailed: return set_output(text, "unspecified launch failure");
    case CaptureUnsupported:
      return set_output(text, "operation not permitted when stream is capturing");
  }
  return InvalidValue;
}

Result cuDeviceGetCount(int* count) { return set_output(count, 1); }
Result cuDeviceGet(int* device, int ordinal) {
  return ordinal == 0 ? set_output(device, 0) : InvalidValue;
}
Result cuDeviceTotalMem_v2(size_t* bytes, int) { return set_output(bytes, global_memory_bytes); }

Result cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Emulator for sm_%d", get_compute_capability());
  return Success;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 1: return set_output(value, 1024);        // threads in a block
    case 5: return set_output(value, 0x7fffffff);  // blocks along x
    case 8: return set_output(value, 48 * 1024);   // shared memory without opting in
    case 10: return set_output(value, 32);         // lanes in a warp
    case 16: return set_output(value, 132);        // multiprocessors
    case 18: return set_output(value, 0);          // whether it is integrated
    case 38: return set_output(value, 50 << 20);   // bytes of L2 cache
    case 75: return set_output(value, get_compute_capability() / 10);
    case 76: return set_output(value, get_compute_capability() % 10);
    case 81: return set_output(value, get_shared_memory_limit() + 1024);  // in a multiprocessor
    case 97: return set_output(value, get_shared_memory_limit());
    default: return InvalidValue;
  }
}

Result cuDevicePrimaryCtxRetain(void** context, int) { return set_output(context, &mutex); }
Result cuDevicePrimaryCtxRelease_v2(int) { return Success; }

Result cuCtxPushCurrent_v2(void* context) {
  if (context != &mutex) return InvalidContext;
  ++context_stack_depth;
  return Success;
}

Result cuCtxPopCurrent_v2(void** context) {
  if (context_stack_depth == 0) return InvalidContext;
  --context_stack_depth;
  return set_output(context, &mutex);
}

Result cuStreamCreate(Stream** stream, unsigned) {
  return run_in_context([&] { return set_output(stream, new Stream); });
}
Result cuStreamDestroy_v2(Stream* stream) { return destroy_object(stream); }
Result cuStreamSynchronize(Stream* stream) {
  return run_in_stream(stream, [&] { return run_deferred_copies(stream, last_deferred_serial); });
}
Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return run_in_stream(
      stream, [&] { return run_deferred_copies(event->stream, event->deferred_copy_serial); });
}

// Always reports CUDA_ERROR_NOT_READY, to exercise the code that waits for a stream.
Result cuStreamQuery(Stream* stream) {
  return run_in_stream(stream, [] { return NotReady; });
}

Result cuCtxSynchronize() {
  return run_in_context([] { return run_deferred_copies(nullptr, last_deferred_serial); });
}
Result cuCtxRecordEvent(void*, Event* event) {
  return run_in_context([&] { return record_event(event, nullptr); });
}

// Simulates another library's asynchronous work: the copy executes only when it is waited for.
Result emulatorCopyDeferred(void* destination, const void* source, size_t bytes, Stream* stream) {
  return run_in_stream(stream, [&] {
    deferred_copies.push_back(
        {stream, ++last_deferred_serial, [=] { std::memcpy(destination, source, bytes); }});
    return Success;
  });
}

Result cuEventCreate(Event** event, unsigned flags) {
  return run_in_context([&] { return set_output(event, new Event{(flags & 2) == 0}); });
}
Result cuEventDestroy_v2(Event* event) { return destroy_object(event); }
Result cuEventSynchronize(Event*) { return run_in_context(return_success); }
Result cuEventQuery(Event*) { return run_in_context(return_success); }

Result cuEventRecord(Event* event, Stream* stream) {
  return run_in_stream(stream, [&] { return record_event(event, stream); });
}

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return run_in_context([&] {
    if (!start->is_timed || !end->is_timed || !start->time || !end->time) return InvalidHandle;
    return set_output(milliseconds,
                      std::chrono::duration<double, std::milli>(*end->time - *start->time).count());
  });
}

Result cuMemAlloc_v2(Word* address, size_t bytes) {
  return run_in_context([&] {
    if (bytes == 0) return InvalidValue;
    *address = allocate_global(bytes);
    return *address == 0 ? OutOfMemory : Success;
  });
}

Result cuMemFree_v2(Word address) {
  return run_in_context([&] { return free_global(address) ? Success : InvalidValue; });
}

// Pinned host memory is mapped, so kernels can access it.
Result cuMemHostAlloc(Word* address, size_t bytes, unsigned) {
  return cuMemAlloc_v2(address, bytes);
}
Result cuMemFreeHost(Word address) { return cuMemFree_v2(address); }

Result cuMemcpyHtoDAsync_v2(Word destination, const void* source, size_t bytes, Stream* stream) {
  return copy_memory(to_pointer(destination), source, destination, bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(void* destination, Word source, size_t bytes, Stream* stream) {
  return copy_memory(destination, to_pointer(source), source, bytes, stream);
}
}

}  // namespace emulator
