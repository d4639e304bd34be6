// A roofline model based on the device's measured peak performance. Each estimate is scaled by the
// ratio of measured to modeled time of the most similar launch in the tuning cache.
#include "autotune/estimate.h"

#include <cmath>

#include "autotune/tuner.h"
#include "treadle/profile.h"

namespace treadle::autotune {
namespace {

// The fractions of peak bandwidth and peak FLOP/s that a typical kernel achieves.
constexpr double bandwidth_efficiency = 0.8;
constexpr double arithmetic_efficiency = 0.5;
constexpr double saturating_workgroup_count = 128;
// The limit on `compute_distance`: the sum of the absolute log2 ratios of bytes and of FLOPs.
constexpr double max_distance = 2;

double compute_roofline_seconds(const Ceilings& peak, const KernelCost& cost, int64_t workgroups) {
  const double occupancy =
      std::min(static_cast<double>(workgroups) / saturating_workgroup_count, 1.0);
  const double memory_seconds = cost.bytes / (bandwidth_efficiency * peak.bytes_per_second);
  const double arithmetic_seconds =
      cost.get_simt_equivalent_flops() / (arithmetic_efficiency * peak.flops_per_second);
  // The Euclidean norm is a smooth maximum: the largest term dominates, but terms of similar size
  // do not overlap perfectly.
  return std::hypot(peak.seconds_per_launch, memory_seconds / occupancy,
                    arithmetic_seconds / occupancy);
}

double compute_distance(const KernelCost& a, const KernelCost& b) {
  return std::abs(std::log2((a.bytes + 1) / (b.bytes + 1))) +
         std::abs(std::log2((a.flops + 1) / (b.flops + 1)));
}

}  // namespace

double estimate_seconds(runtime::Context& context, std::span<const runtime::Launch> launches) {
  const Ceilings peak = ceilings(Device(context));
  const std::vector<LaunchTiming> timings = get_recorded_timings(context);
  double total = 0;
  for (const runtime::Launch& launch : launches) {
    double min_distance = max_distance;
    double correction = 1;
    for (const LaunchTiming& timing : timings) {
      const double distance = compute_distance(timing.cost, launch.cost);
      // Timestamps add microseconds of overhead, which dominates the timing of a short launch.
      if (timing.kernel != launch.pipeline->kernel.name || !(distance < min_distance) ||
          !(timing.seconds > 5 * peak.seconds_per_launch) || timing.workgroups < 1)
        continue;
      min_distance = distance;
      correction = timing.seconds / compute_roofline_seconds(peak, timing.cost, timing.workgroups);
    }
    total += correction * compute_roofline_seconds(peak, launch.cost, launch.workgroup_count);
  }
  return total;
}

}  // namespace treadle::autotune
