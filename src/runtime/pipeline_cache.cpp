#include "runtime/pipeline_cache.h"

#include "runtime/process.h"

namespace treadle::runtime {

PipelinePtr make_pipeline(lang::Kernel kernel, std::string source,
                          std::unique_ptr<Program> program) {
  return {new Pipeline{std::move(kernel), std::move(source), std::move(program)},
          [](const Pipeline* pipeline) {
            if (!is_forked_child()) delete pipeline;
          }};
}

Launch PipelineCache::bind(const KernelLaunch& launch) {
  const lang::Kernel& kernel = launch.kernel;
  Launch bound{launch.library_pipeline, {}, kernel.parameters, launch.workgroup_count, launch.cost};
  if (!bound.pipeline) {
    std::string source = generate_source_(kernel);
    bound.pipeline = pipelines_.find_or_create(
        compute_hash(source), [&] { return make_pipeline(kernel, std::move(source)); });
  }
  for (const lang::BufferDecl& buffer : kernel.buffers) {
    if (buffer.address_space != lang::AddressSpace::Shared)
      bound.buffers.push_back({buffer.slot, buffer.address_space == lang::AddressSpace::Output});
  }
  return bound;
}

std::vector<Launch> PipelineCache::bind(std::span<const KernelLaunch> launches) {
  std::vector<Launch> bound;
  for (const KernelLaunch& launch : launches) bound.push_back(bind(launch));
  return bound;
}

}  // namespace treadle::runtime
