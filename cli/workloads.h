// The workloads of `treadle bench` and `treadle tune`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "treadle/treadle.h"

namespace treadle::cli {

// The inputs, copied to the host in row-major order.
using HostInputs = std::vector<std::vector<float>>;

struct WorkloadInstance {
  Arrays inputs;
  std::function<Array(const Arrays&)> run;
  // Computes element `index` of the first call's result on the host, in float64.
  std::function<double(const HostInputs&, std::int64_t index)> expected;
  // Minimum memory traffic and FLOP count. `flops == 0` marks a memory-bound workload.
  double bytes = 0, flops = 0;
  double tolerance = 1e-4;
};

struct Workload {
  std::string name;
  // Large dimensions are divided by `size_divisor`, which exceeds 1 on software devices.
  std::function<WorkloadInstance(std::int64_t size_divisor)> make;
};

std::vector<Workload> list_memory_workloads();
std::vector<Workload> list_arithmetic_workloads();

// Returns the workloads whose name contains one of `filters`, or all if `filters` is empty.
std::vector<Workload> select_workloads(const std::vector<std::string>& filters);

}  // namespace treadle::cli
