#include "gil.h"

#include <chrono>
#include <thread>
#include <utility>

namespace treadle::python {
namespace {

// Saved here because `PyGILState_Ensure` cannot be called after interpreter finalization.
thread_local PyThreadState* saved_thread_state = nullptr;

// Before 3.14, Python terminates a thread that acquires the GIL during finalization by forced stack
// unwinding, which is unsafe across C++ frames. No other exception leaves Python's C functions, so
// a thread that reaches the handler blocks until the process exits.
auto call_or_block_at_exit(const auto& c_function) {
  try {
    return c_function();
  } catch (...) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void release_gil() { saved_thread_state = PyEval_SaveThread(); }

void acquire_gil() {
  call_or_block_at_exit([] { PyEval_RestoreThread(std::exchange(saved_thread_state, nullptr)); });
}

}  // namespace

GilRelease::GilRelease() { release_gil(); }
GilRelease::~GilRelease() { acquire_gil(); }

GilAcquire::GilAcquire() : was_released_(saved_thread_state != nullptr) {
  if (was_released_) acquire_gil();
}

GilAcquire::~GilAcquire() {
  if (was_released_) release_gil();
}

nanobind::object call_python(nanobind::handle f, nanobind::handle args, nanobind::handle kwargs) {
  PyObject* const result =
      call_or_block_at_exit([&] { return PyObject_Call(f.ptr(), args.ptr(), kwargs.ptr()); });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

}  // namespace treadle::python
