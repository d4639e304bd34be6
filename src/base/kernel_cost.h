// The roofline cost of a launch: its FLOPs, and its bytes if each operand is accessed once.
#pragma once

#include <algorithm>

namespace treadle {

struct KernelCost {
  double bytes = 0, flops = 0;
  double speedup = 1;  // throughput of the units that run `flops` (tensor cores), relative to FMA

  double get_simt_equivalent_flops() const { return flops / speedup; }
  friend KernelCost operator+(const KernelCost& a, const KernelCost& b) {
    const double total_flops = a.flops + b.flops;
    return {a.bytes + b.bytes, total_flops,
            total_flops == 0
                ? 1
                : total_flops / (a.get_simt_equivalent_flops() + b.get_simt_equivalent_flops())};
  }

  // Roofline time on a reference GPU (2.5 TB/s, 40 TFLOP/s), which needs no device query.
  double estimate_min_seconds() const { return std::max(bytes / 2.5e12, flops / 4e13); }
};

}  // namespace treadle
