#include "autotune/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autotune/benchmark.h"
#include "autotune/device_lowering.h"
#include "autotune/tuning_cache.h"
#include "platform/environment.h"

namespace treadle::autotune {
namespace {

using kernels::TuningProblem;

class Tuner final : public runtime::DeviceState {
 public:
  explicit Tuner(runtime::Context& context) : context_(context) {
    const std::string_view mode = get_env_choice("TREADLE_TUNE", {"auto", "on", "off", "log"});
    should_log_ = mode == "log";
    // By default, software devices are not tuned: tuning takes more time than it saves.
    if (mode != "off" && (mode != "auto" || !context.get_capabilities().is_software))
      cache_.emplace(context.get_capabilities());
  }

  size_t select_config(const kernels::FusedOp& op, const TuningProblem& problem,
                       const TuningPolicy& policy) {
    if (!cache_ || problem.candidates.size() == 1) return 0;
    const Digest key = Hasher().add(problem.tuning_key, problem.candidates).finish();
    return selected_configs_.find_or_create(key, [&] {
      if (const std::optional<size_t> stored = find_stored_config(problem)) return *stored;
      return Clock::now() > policy.deadline ? 0 : search_configs(op, problem, policy);
    });
  }

  std::vector<LaunchTiming> get_timings() {
    const std::scoped_lock lock(cache_mutex_);
    return cache_ ? cache_->get_timings() : std::vector<LaunchTiming>();
  }

 private:
  std::optional<size_t> find_stored_config(const TuningProblem& problem) {
    const std::scoped_lock lock(cache_mutex_);
    return cache_->find(problem);
  }

  size_t search_configs(const kernels::FusedOp& op, const TuningProblem& problem,
                        const TuningPolicy& policy) {
    context_.increment_tuning_count();
    const std::vector<CandidateResult> results =
        time_candidates(op, context_, policy.static_shapes, problem.candidates.size());
    // Without this correction, timing would penalize candidates with several launches.
    const double timing_overhead = context_.get_target().timing_overhead_seconds;
    std::vector<double> seconds;
    for (const auto& [rejection_reason, launches] : results) {
      double& total = seconds.emplace_back(launches.empty() ? INFINITY : 0);
      for (const LaunchTiming& launch : launches)
        total += std::max(launch.seconds - timing_overhead, launch.seconds / 4);
      if (should_log_) {
        fmt::print(stderr, "{}: {} {}\n", problem.tuning_key,
                   problem.candidates[seconds.size() - 1],
                   rejection_reason ? "rejected: " + *rejection_reason
                                    : fmt::format("takes {:.1f} us", 1e6 * total));
      }
    }
    if (std::isinf(seconds[0])) return 0;
    seconds[0] *= 0.99;  // a candidate must beat the default by more than noise
    const size_t best_index = std::ranges::min_element(seconds) - seconds.begin();
    const std::scoped_lock lock(cache_mutex_);
    cache_->add(problem, best_index, results[best_index].timings);
    return best_index;
  }

  runtime::Context& context_;
  bool should_log_ = false;
  std::mutex cache_mutex_;
  std::optional<TuningCache> cache_;
  SharedCache<size_t> selected_configs_{1 << 15};
};

}  // namespace

kernels::LoweredOp lower_tuned(const kernels::FusedOp& op, runtime::Context& context,
                               const TuningPolicy& policy) {
  kernels::LoweringOptions options = make_lowering_options(context, policy.static_shapes);
  options.select_candidate = [&](const TuningProblem& problem) {
    return context.get_state<Tuner>().select_config(op, problem, policy);
  };
  return op.lower(options);
}

std::vector<LaunchTiming> get_recorded_timings(runtime::Context& context) {
  return context.get_state<Tuner>().get_timings();
}

}  // namespace treadle::autotune
