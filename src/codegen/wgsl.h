// WGSL code generation. The entry point is `main`. Global buffers are bound in group 0 in
// `Kernel::buffers` order, followed by a uniform buffer of launch parameters, if any.
#pragma once

#include <string>

#include "treadle/lang/ir.h"

namespace treadle::codegen {

struct WgslOptions {
  // Launch parameters up to this size are immediates, not a uniform buffer.
  size_t max_immediate_bytes = 0;
  // WGSL allows a store to one component to rewrite the whole vector, which would be a data race.
  // SPIR-V does not, so there such arrays keep their vector type and their vectorized loads.
  bool supports_component_stores = false;
  // Browsers require `enable subgroups`, which wgpu does not recognize.
  bool needs_subgroups_directive = false;
  // In WGSL, `pack2x16float` is indeterminate for infinity and NaN, and SwiftShader then corrupts
  // both halves of the result.
  bool needs_f16_pack_workaround = false;
  // wgpu compiles Metal with fast math, under which the compiler may assume that a float's bits are
  // never those of an infinity or a NaN. This hides the result of each bitcast to an integer.
  bool needs_fast_math_workaround = false;

  bool uses_immediates(const lang::Kernel& kernel) const {
    return 4 * kernel.parameters.size() <= max_immediate_bytes;
  }
};

std::string generate_wgsl(const lang::Kernel& kernel, const WgslOptions& options = {});

}  // namespace treadle::codegen
