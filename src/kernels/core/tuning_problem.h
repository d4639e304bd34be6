// The interface between a kernel family and the autotuner.
#pragma once

#include <string>
#include <vector>

namespace treadle::kernels {

// The configurations among which the autotuner may select by timing.
struct TuningProblem {
  std::string tuning_key;  // kernel name, variant and size buckets
  // Configurations as "name=value ...". All are valid for this op; the default is first.
  std::vector<std::string> candidates;
};

}  // namespace treadle::kernels
