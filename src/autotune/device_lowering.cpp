#include "autotune/device_lowering.h"

namespace treadle::autotune {

kernels::LoweringOptions make_lowering_options(runtime::Context& context, bool static_shapes) {
  kernels::LoweringOptions options{context.get_target(), static_shapes};
  if (options.target.has_vendor_libraries)
    options.create_library_pipeline =
        std::bind_front(&runtime::Context::create_library_pipeline, &context);
  return options;
}

std::vector<runtime::Launch> compile_parallel_for(runtime::Context& context, std::string name,
                                                  int64_t count,
                                                  const std::function<void(lang::U32)>& body) {
  const kernels::LoweringOptions options{context.get_target()};
  kernels::LoweringContext lowering(options, {}, {}, 0);
  lowering.emit_parallel_for(std::move(name), count, body);
  std::vector<runtime::Launch> launches =
      context.get_pipeline_cache().bind(std::move(lowering).take_result().launches);
  context.compile_pipelines(launches);
  return launches;
}

}  // namespace treadle::autotune
