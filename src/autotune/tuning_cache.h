// The autotuner's results for one device, in a JSON Lines file. Writers only append complete lines,
// and a cached configuration is used only if it is in `TuningProblem::candidates`. A corrupt, stale
// or shared file can therefore reduce performance, but cannot cause an incorrect result.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "base/kernel_cost.h"
#include "kernels/core/tuning_problem.h"
#include "treadle/device.h"

namespace treadle::autotune {

// The measured time of one launch.
struct LaunchTiming {
  std::string kernel;
  KernelCost cost;
  int64_t workgroups;
  double seconds;
};

class TuningCache {
 public:
  explicit TuningCache(const Capabilities& device);

  // Returns the index in `problem.candidates` of a cached configuration, or nullopt on a miss.
  std::optional<size_t> find(const kernels::TuningProblem& problem) const;
  void add(const kernels::TuningProblem& problem, size_t best_index,
           const std::vector<LaunchTiming>& timings);
  const std::vector<LaunchTiming>& get_timings() const { return timings_; }

 private:
  std::filesystem::path path_;
  // By tuning key. Problems that share a key may have different candidates, and so need several.
  std::multimap<std::string, std::string> configs_;
  std::vector<LaunchTiming> timings_;
};

}  // namespace treadle::autotune
