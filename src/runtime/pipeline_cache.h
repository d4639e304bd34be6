// The pipeline cache: kernels with identical generated source share one compiled pipeline.
#pragma once

#include "base/shared_cache.h"
#include "runtime/launch.h"

namespace treadle::runtime {

PipelinePtr make_pipeline(lang::Kernel kernel, std::string source,
                          std::unique_ptr<Program> program = nullptr);

// Thread-safe. It needs no device.
class PipelineCache {
 public:
  using SourceGenerator = std::function<std::string(const lang::Kernel&)>;
  explicit PipelineCache(SourceGenerator generate_source)
      : generate_source_(std::move(generate_source)) {}

  // Generates the kernel's source, but does not compile it.
  Launch bind(const KernelLaunch& launch);
  std::vector<Launch> bind(std::span<const KernelLaunch> launches);

  void clear() { pipelines_.clear(); }

 private:
  SourceGenerator generate_source_;
  SharedCache<PipelinePtr> pipelines_{2048};
};

}  // namespace treadle::runtime
