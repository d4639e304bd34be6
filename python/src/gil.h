// Scoped GIL release and acquisition that are safe in daemon threads during interpreter
// finalization.
#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

// Releases the GIL for its lifetime.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();
};

// Reacquires the GIL for its lifetime if this thread is inside a `GilRelease`.
class GilAcquire {
 public:
  GilAcquire();
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;
  ~GilAcquire();

 private:
  bool was_released_;
};

// Calls `f(*args, **kwargs)`. Use it for Python code, which may release the GIL at any point.
nanobind::object call_python(nanobind::handle f, nanobind::handle args,
                             nanobind::handle kwargs = {});

}  // namespace treadle::python
