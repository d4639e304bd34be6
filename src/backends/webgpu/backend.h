// The WebGPU implementation of Backend.
#pragma once

#include "backends/webgpu/checked_device.h"
#include "codegen/wgsl.h"
#include "runtime/backend.h"

namespace treadle::runtime::webgpu {

struct Options {
  codegen::WgslOptions wgsl;
  int64_t max_binding_bytes = 0;
  bool bounds_checks = false;
  bool has_timestamps = false;
  double max_submit_seconds = 0;   // in terms of `KernelCost::estimate_min_seconds`
  bool checks_completion = false;  // see completion_check.h
};

std::unique_ptr<Backend> make_backend(std::unique_ptr<CheckedDevice> device,
                                      const Options& options);

}  // namespace treadle::runtime::webgpu
