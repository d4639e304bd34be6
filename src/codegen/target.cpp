#include "codegen/target.h"

namespace treadle::codegen {

lang::Target TargetDescription::get_features(bool static_shapes) const {
  lang::Target result = features;
  result.static_shapes = static_shapes;
  return result;
}

TargetDescription describe_portable_target(const Capabilities& capabilities,
                                           bool has_fused_multiply_add) {
  return {capabilities,
          {.subgroup_size = capabilities.subgroup_size,
           .is_software = capabilities.is_software,
           .supports_f16_stores = capabilities.has_float16,
           .has_fused_multiply_add = has_fused_multiply_add,
           .supports_f64 = capabilities.has_float64}};
}

TargetDescription describe_cuda_target(const Capabilities& capabilities) {
  using enum lang::MatrixInstructions;
  const int architecture = capabilities.cuda_architecture;
  TargetDescription target =
      describe_portable_target(capabilities, /*has_fused_multiply_add=*/true);
  target.features.supports_byte_stores = true;
  target.features.has_float_atomics = true;
  target.features.has_f16_conversion = true;
  if (architecture >= 80) {
    target.features.has_bf16_conversion = true;
    target.features.matrix_instructions = architecture == 90 ? Wgmma : Mma;
    // Only data-center GPUs have full-rate tensor cores.
    target.tensor_core_speedup = architecture % 10 == 0 && architecture <= 100 ? 16 : 4;
  }
  target.has_vendor_libraries = true;
  target.relative_launch_latency = 0.5;
  target.timing_overhead_seconds = 3e-6;
  target.timed_launch_host_seconds = 12e-6;
  return target;
}

}  // namespace treadle::codegen
