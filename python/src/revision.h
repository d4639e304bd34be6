// Trace guards that invalidate a trace when a Python attribute that it read changes.
#pragma once

#include <utility>
#include <vector>

#include "treadle/variable.h"

namespace treadle::python {

// For its lifetime, marks the current thread as tracing a function for `compile` or `export`.
class TracedFunctionScope {
 public:
  TracedFunctionScope() { ++depth_; }
  TracedFunctionScope(const TracedFunctionScope&) = delete;
  TracedFunctionScope& operator=(const TracedFunctionScope&) = delete;
  ~TracedFunctionScope() { --depth_; }

  static bool is_active() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// Applies, when it is destroyed, the invalidations that a traced function made on this thread. They
// are deferred because setting a flag while tracing takes effect only if that trace is replayed.
class DeferredInvalidations {
 public:
  DeferredInvalidations() = default;
  DeferredInvalidations(const DeferredInvalidations&) = delete;
  DeferredInvalidations& operator=(const DeferredInvalidations&) = delete;
  ~DeferredInvalidations() {
    if (flags_.empty() || TracedFunctionScope::is_active()) return;
    for (const TraceGuardFlag& flag : std::exchange(flags_, {})) flag.set(false);
  }

  static void invalidate(TraceGuardFlag flag) {
    if (TracedFunctionScope::is_active()) {
      flags_.push_back(std::move(flag));
    } else {
      flag.set(false);
    }
  }

 private:
  static inline thread_local std::vector<TraceGuardFlag> flags_;
};

// A trace that calls `add_trace_guard` is never replayed after the next `invalidate_traces`.
class Revision {
 public:
  void add_trace_guard() const { is_current_.get(); }
  void invalidate_traces() {
    DeferredInvalidations::invalidate(std::exchange(is_current_, TraceGuardFlag(true)));
  }

 private:
  TraceGuardFlag is_current_{true};
};

}  // namespace treadle::python
