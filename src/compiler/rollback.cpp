#include "compiler/rollback.h"

#include "base/integer.h"
#include "runtime/context.h"
#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::graph {
namespace {

using namespace lang;
using runtime::max_rollback_flag_count;

// The kernel nearly always exits at once, so a small grid matters more than the copy's bandwidth.
constexpr int workgroup_size = 256;
constexpr int workgroup_count = 32;
constexpr int vector_bytes = 16;

// Its buffers are the flags, then a source and a destination for each copy. Its parameters are the
// flag indices, then each copy's vector count.
Kernel build_rollback_kernel(const Target& target, int copy_count) {
  return Builder::build_kernel("rollback", workgroup_size, target, [&] {
    const auto add_parameter = [] {
      return U32(Value(Builder::get_current().add_parameter({Type::U32})));
    };
    const Pointer flags = Pointer::make_input(0, Type::U32);
    U32 is_failed = 0;
    for (size_t i = 0; i < max_rollback_flag_count; ++i)
      is_failed = is_failed | U32(flags.load(add_parameter())[0]);
    when(is_failed != 0, [&] {
      const U32 first = workgroup_index() * workgroup_size + thread_index();
      for (int i = 0; i < copy_count; ++i) {
        const Pointer source = Pointer::make_input(1 + 2 * i, Type::U32, 4);
        const Pointer destination = Pointer::make_output(2 + 2 * i, Type::U32, 4);
        for (const U32 index : range(first, add_parameter(), workgroup_size * workgroup_count))
          destination.store(index, source.load(index));
      }
    });
  });
}

class RollbackPipelines final : public runtime::DeviceState {
 public:
  explicit RollbackPipelines(runtime::Context& context) : context_(context) {}

  runtime::PipelinePtr get_pipeline(int copy_count) {
    return pipelines_.find_or_create({static_cast<uint64_t>(copy_count), 0}, [&] {
      Kernel kernel = build_rollback_kernel(context_.get_target().features, copy_count);
      return context_.get_pipeline_cache()
          .bind(runtime::KernelLaunch{std::move(kernel), workgroup_count, {}})
          .pipeline;
    });
  }

  void clear_caches() override { pipelines_.clear(); }

 private:
  runtime::Context& context_;
  SharedCache<runtime::PipelinePtr> pipelines_{64};
};

}  // namespace

std::vector<runtime::Launch> make_rollback_launches(runtime::Context& context,
                                                    std::span<const RollbackCopy> copies,
                                                    std::span<const uint32_t> flags) {
  const Capabilities& limits = context.get_capabilities();
  const auto max_buffer_count = static_cast<size_t>(limits.max_buffers);
  const int64_t max_range_bytes = std::min(limits.max_binding_bytes, int64_t{4} << 30);
  std::vector<runtime::Launch> launches;
  for (const auto& [source_slot, destination_slot, byte_count] : copies) {
    for (int64_t offset = 0; offset < byte_count; offset += max_range_bytes) {
      // A launch binds a buffer only once, so each further range of one starts a new launch.
      if (launches.empty() || offset > 0 || launches.back().buffers.size() + 2 > max_buffer_count) {
        runtime::Launch& launch = launches.emplace_back(
            nullptr, std::vector<runtime::BufferArgument>{{runtime::error_flag_slot, false}},
            std::vector<Parameter>(), workgroup_count);
        launch.parameters.reserve(max_rollback_flag_count + copies.size());
        for (size_t i = 0; i < max_rollback_flag_count; ++i)
          launch.parameters.push_back({Type::U32, flags[std::min(i, flags.size() - 1)]});
      }
      runtime::Launch& launch = launches.back();
      launch.buffers.push_back({source_slot, false, {offset}});
      launch.buffers.push_back({destination_slot, true, {offset}});
      const int64_t vector_count =
          ceil_div(std::min(byte_count - offset, max_range_bytes), vector_bytes);
      launch.parameters.push_back({Type::U32, static_cast<uint32_t>(vector_count)});
    }
  }
  auto& pipelines = context.get_state<RollbackPipelines>();
  for (runtime::Launch& launch : launches)
    launch.pipeline = pipelines.get_pipeline(static_cast<int>(launch.buffers.size() / 2));
  return launches;
}

}  // namespace treadle::graph
