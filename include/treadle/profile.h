// GPU profiling, and the measured peak performance that a profile is compared with.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "treadle/device.h"

namespace treadle {

// Measured peak performance: the bandwidth of a large copy, and the throughput of an FMA loop.
struct Ceilings {
  double bytes_per_second, flops_per_second, seconds_per_launch;
};
Ceilings ceilings(Device device = default_device());

struct KernelTime {
  std::string name;
  std::int64_t launches;
  double seconds, bytes, flops;  // summed over the launches
  double share_of_ceiling;       // the larger of the fractions of peak bandwidth and peak FLOP/s
};

// Records the GPU time of every launch on `device`, from construction until `stop`, except those
// for autotuning and for `ceilings`. Profiles may overlap.
class Profile {
 public:
  explicit Profile(Device device = default_device());

  void stop();
  // `kernels`, `table` and `save_trace` call `stop` first.
  std::vector<KernelTime> kernels();  // in descending order of `seconds`
  std::string table();
  void save_trace(const std::filesystem::path& path);  // trace event JSON, for Perfetto

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace treadle
