#include "graph/trace_state.h"

#include <utility>

namespace treadle::graph {

TraceState& get_trace_state() {
  thread_local TraceState state;
  return state;
}

TracingScope::TracingScope(bool is_tracing)
    : was_tracing_(std::exchange(get_trace_state().is_tracing, is_tracing)) {}

TracingScope::~TracingScope() { get_trace_state().is_tracing = was_tracing_; }

}  // namespace treadle::graph
