// `warmup`, `estimate` and `explain`, which plan a function without running it.
#include <set>

#include "autotune/estimate.h"
#include "base/check.h"
#include "trace/trace.h"
#include "treadle/runtime.h"

namespace treadle {

using trace::Trace;

namespace {

std::shared_ptr<const Trace> get_or_trace(const FlatFunction& f, const Arrays& arguments,
                                          const TraceCache* trace_cache) {
  return trace_cache != nullptr
             ? trace_cache->get_trace(f, arguments)
             : std::make_shared<const Trace>(trace::trace_function(f, arguments), false, 0);
}

}  // namespace

void detail::warmup(const FlatFunction& f, const Arrays& arguments, const TraceCache* trace_cache) {
  if (trace_cache != nullptr) return trace_cache->prepare(f, arguments);
  Trace(trace::trace_function(f, arguments), false, trace::warmup_tuning_seconds).compile();
}

double detail::estimate(const FlatFunction& f, const Arrays& arguments,
                        const TraceCache* trace_cache) {
  const std::shared_ptr<const Trace> trace = get_or_trace(f, arguments, trace_cache);
  const std::span<const runtime::Launch> launches = trace->get_launches();
  return launches.empty() ? 0 : autotune::estimate_seconds(*trace->get_context(), launches);
}

std::string detail::explain(const FlatFunction& f, const Arrays& arguments,
                            const TraceCache* trace_cache) {
  const std::shared_ptr<const Trace> trace = get_or_trace(f, arguments, trace_cache);
  const std::span<const runtime::Launch> launches = trace->get_launches();
  std::string summary =
      fmt::format("{} launch{}\n", launches.size(), launches.size() == 1 ? "" : "es");
  std::string sources;
  std::set<const runtime::Pipeline*> printed;
  for (const runtime::Launch& launch : launches) {
    const lang::Kernel& kernel = launch.pipeline->kernel;
    summary += fmt::format("  {}: {} workgroups of {} threads, {} bytes, {} FLOP\n", kernel.name,
                           launch.workgroup_count, kernel.workgroup_size, launch.cost.bytes,
                           launch.cost.flops);
    if (printed.insert(launch.pipeline.get()).second) sources += "\n" + launch.pipeline->source;
  }
  return summary + sources;
}

void clear_caches() {
  for (runtime::Context* context : runtime::list_enumerated_contexts()) context->clear_caches();
}

}  // namespace treadle
