// The transforms that are active on the current thread.
#pragma once

#include <memory>

namespace treadle::ops {
class ArrayCapture;
class StateTransaction;
class Tape;
class VariableCapture;
class VariableSubstitution;
}  // namespace treadle::ops

namespace treadle::graph {

struct TraceState {
  // While set, new nodes are marked as traced, and nothing is evaluated.
  bool is_tracing = false;
  ops::VariableCapture* capture = nullptr;            // of the innermost `compile` or `export`
  ops::VariableSubstitution* substitution = nullptr;  // of the innermost `grad`
  ops::ArrayCapture* array_capture = nullptr;         // of a C++ function under `compile`
  ops::StateTransaction* transaction = nullptr;       // of the outermost `update_atomically`
  std::shared_ptr<ops::Tape> tape;                    // of the outermost `grad`
};

TraceState& get_trace_state();

// Sets `TraceState::is_tracing` for its lifetime.
class TracingScope {
 public:
  explicit TracingScope(bool is_tracing = true);
  TracingScope(const TracingScope&) = delete;
  TracingScope& operator=(const TracingScope&) = delete;
  ~TracingScope();

  static bool is_active() { return get_trace_state().is_tracing; }

  // Suspends tracing, to create state that must outlive the trace that first needs it.
  class Pause;

 private:
  bool was_tracing_;
};

class TracingScope::Pause : TracingScope {
 public:
  Pause() : TracingScope(false) {}
};

}  // namespace treadle::graph
