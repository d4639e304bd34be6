// `warmup`, `estimate` and `explain`. Also includes the runtime counters and the profiler.
#pragma once

#include <string>

#include "treadle/compile.h"
#include "treadle/profile.h"
#include "treadle/stats.h"

namespace treadle {

namespace detail {

// `trace_cache` is that of `f` if `f` is compiled, and otherwise null.
void warmup(const FlatFunction& f, const Arrays& arguments, const TraceCache* trace_cache);
double estimate(const FlatFunction& f, const Arrays& arguments, const TraceCache* trace_cache);
std::string explain(const FlatFunction& f, const Arrays& arguments, const TraceCache* trace_cache);

template <auto action, class F, class... Arguments>
auto inspect(const F& f, const Arguments&... arguments) {
  const TraceCache* trace_cache = nullptr;
  if constexpr (requires { trace_cache = &f.get_trace_cache(); })
    trace_cache = &f.get_trace_cache();
  return action(flatten<sizeof...(Arguments)>(f), Arrays{Array(arguments)...}, trace_cache);
}

}  // namespace detail

// `warmup`, `estimate` and `explain` trace `f` without launching its kernels or assigning to
// variables. If `f` is compiled, they use the trace that its calls replay, and create and tune it
// on a cache miss.

// Tunes and compiles the kernels of `f(arguments...)`.
template <class F, std::convertible_to<Array>... Arguments>
void warmup(const F& f, const Arguments&... arguments) {
  detail::inspect<detail::warmup>(f, arguments...);
}

// Returns the estimated GPU time of `f(arguments...)`, in seconds.
template <class F, std::convertible_to<Array>... Arguments>
double estimate(const F& f, const Arguments&... arguments) {
  return detail::inspect<detail::estimate>(f, arguments...);
}

// Returns the launches of `f(arguments...)` after fusion, and the source code of each kernel.
template <class F, std::convertible_to<Array>... Arguments>
std::string explain(const F& f, const Arguments&... arguments) {
  return detail::inspect<detail::explain>(f, arguments...);
}

}  // namespace treadle
