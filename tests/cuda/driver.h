// State shared by the emulated driver API. Names, values and layouts match cuda.h.
#pragma once

#include <mutex>

namespace emulator {

enum Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NoDevice = 100,
  InvalidImage = 200,
  InvalidContext = 201,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  LaunchFailed = 719,
  CaptureUnsupported = 900,
};

struct Graph;

struct Stream {
  Graph* capture = nullptr;
};

extern std::mutex mutex;
extern thread_local int context_stack_depth;
extern Result sticky_error;  // after a kernel fails, every later call returns this error

int get_compute_capability();
unsigned get_shared_memory_limit();

template <class Body>
Result run_in_context(Body body) {
  const std::scoped_lock lock(mutex);
  if (context_stack_depth == 0) return InvalidContext;
  return sticky_error != Success ? sticky_error : body();
}

template <class T, class U>
Result set_output(T* output, U value) {
  if (output != nullptr) *output = static_cast<T>(value);
  return Success;
}

template <class T>
Result destroy_object(T* object) {
  return run_in_context([&] {
    delete object;
    return Success;
  });
}

}  // namespace emulator
