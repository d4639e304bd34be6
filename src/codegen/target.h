// The description of a device that kernels are lowered against. It is plain data, so lowering needs
// no open device, and export can describe a device that is not present.
#pragma once

#include "treadle/device.h"
#include "treadle/lang/builder.h"

namespace treadle::codegen {

// Kernels and the autotuner test these fields, never the name of an API or an architecture.
struct TargetDescription : Capabilities {
  lang::Target features{};
  // The peak ratio of 16-bit matrix throughput to float32 FMA throughput.
  int tensor_core_speedup = 1;
  // Whether the back end may have a vendor library for a LibraryOp.
  bool has_vendor_libraries = false;
  // The latency of a dependent launch, relative to WebGPU's.
  double relative_launch_latency = 1;
  // How much longer a launch takes when it is timed than when it is replayed.
  double timing_overhead_seconds = 0;
  // The host time to issue a timed launch, if its timestamps include that time on an idle device.
  double timed_launch_host_seconds = 0;

  lang::Target get_features(bool static_shapes) const;
};

// For WGSL and MSL.
TargetDescription describe_portable_target(const Capabilities& capabilities,
                                           bool has_fused_multiply_add);
TargetDescription describe_cuda_target(const Capabilities& capabilities);

}  // namespace treadle::codegen
