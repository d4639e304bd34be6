// The output of lowering: a kernel launch that is not yet bound to a device.
//
// A slot is an index into the table of buffers, or of scalars, that a list of launches runs on.
#pragma once

#include <memory>

#include "base/kernel_cost.h"
#include "runtime/library_op.h"
#include "treadle/lang/ir.h"

namespace treadle::runtime {

struct Pipeline;
using PipelinePtr = std::shared_ptr<Pipeline>;

// As a buffer slot, binds the flag array. As a parameter slot, passes the index of the launch's
// flag.
inline constexpr int error_flag_slot = -2;

// The byte range of a buffer that is bound to a kernel.
struct BufferRange {
  static constexpr int64_t alignment = 256;  // of `offset`, in bytes

  int64_t offset = 0;
  int64_t bytes = 0;  // 0 binds the rest of the buffer, up to `max_binding_bytes`

  friend bool operator==(const BufferRange&, const BufferRange&) = default;
};

struct KernelLaunch {
  lang::Kernel kernel;  // its buffers and parameters name the slots
  int64_t workgroup_count;
  KernelCost cost;
  PipelinePtr library_pipeline{};  // if set, it runs instead of `kernel`, which has no code
};

}  // namespace treadle::runtime
