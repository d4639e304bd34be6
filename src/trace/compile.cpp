#include "treadle/compile.h"

#include "autograd/tape.h"
#include "base/cache.h"
#include "ops/core/array_state.h"
#include "trace/trace.h"

namespace treadle {

using trace::Trace;

namespace {

// A function's first `max_static_traces` traces get kernels that are specialized on static shapes.
// Later ones share the dynamic-shape kernels, so that a sweep over sizes compiles few kernels.
constexpr int max_static_traces = 4;
constexpr double tuning_seconds_on_call = 2;
constexpr size_t max_variants_per_signature = 8;

}  // namespace

bool TraceCache::is_nested(const Arrays& arguments) {
  return ops::TapeScope::is_active() || ops::is_any_tracked(arguments) ||
         graph::TracingScope::is_active();
}

bool TraceCache::is_traced(const Array& x) { return ops::get_operand(x).node->is_from_trace; }

struct TraceCache::State {
  std::mutex mutex;
  LruCache<std::vector<std::shared_ptr<const Trace>>> by_signature{256};
  std::atomic<int> trace_count = 0;

  trace::ArrayTracking tracking = trace::ArrayTracking::Off;

  // Returns the cached trace for `arguments`, tracing `f` on a miss. If a replay would omit a side
  // effect of `f` and `eager_outputs` is not null, executes the call eagerly, stores its results in
  // `*eager_outputs`, and returns null.
  std::shared_ptr<const Trace> get_or_trace(const FlatFunction& f, const Arrays& arguments,
                                            double tuning_seconds,
                                            Outputs* eager_outputs = nullptr) {
    if (is_nested(arguments))
      return std::make_shared<const Trace>(trace::trace_function(f, arguments), false, 0);
    Hasher hasher;
    for (const Array& x : arguments)
      hasher.add(x.dtype(), x.shape(), &x.device().context(), ops::has_absent_mark(x));
    const Digest signature = hasher.finish();
    const auto make_empty = [] { return std::vector<std::shared_ptr<const Trace>>(); };

    std::unique_lock lock(mutex);
    for (const std::shared_ptr<const Trace>& trace :
         by_signature.find_or_create(signature, make_empty)) {
      if (trace->is_current()) return trace;
    }
    lock.unlock();  // `f` is user code, which must not run under the lock
    trace::TracedFunction traced =
        trace::trace_function(f, arguments, tracking, eager_outputs != nullptr);
    if ((traced.has_escaped_array || !traced.outputs.is_replayable) && eager_outputs != nullptr) {
      *eager_outputs = trace::execute_eagerly(std::move(traced), arguments);
      return nullptr;
    }
    const bool static_shapes = trace_count++ < max_static_traces;
    auto trace = std::make_shared<const Trace>(std::move(traced), static_shapes,
                                               static_shapes ? tuning_seconds : 0);
    lock.lock();
    std::vector<std::shared_ptr<const Trace>>& variants =
        by_signature.find_or_create(signature, make_empty);
    if (variants.size() == max_variants_per_signature) variants.erase(variants.begin());
    return variants.emplace_back(std::move(trace));
  }
};

TraceCache::TraceCache(bool tracks_captured_arrays) : state_(std::make_shared<State>()) {
  if (tracks_captured_arrays) state_->tracking = trace::ArrayTracking::On;
}

Outputs TraceCache::call(const FlatFunction& f, const Arrays& arguments) const {
  if (is_nested(arguments)) return f(arguments);
  Outputs eager_outputs;
  const std::shared_ptr<const Trace> trace =
      state_->get_or_trace(f, arguments, tuning_seconds_on_call, &eager_outputs);
  return trace ? trace->replay(arguments) : std::move(eager_outputs);
}

std::shared_ptr<const Trace> TraceCache::get_trace(const FlatFunction& f,
                                                   const Arrays& arguments) const {
  return state_->get_or_trace(f, arguments, tuning_seconds_on_call);
}

void TraceCache::prepare(const FlatFunction& f, const Arrays& arguments) const {
  state_->get_or_trace(f, arguments, trace::warmup_tuning_seconds)->compile();
}

}  // namespace treadle
