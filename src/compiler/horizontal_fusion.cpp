#include "compiler/horizontal_fusion.h"

#include <algorithm>
#include <climits>

#include "ir/inline_kernel.h"
#include "treadle/lang/control.h"

namespace treadle::graph {
namespace {

constexpr double max_launch_seconds = 40e-6;
constexpr int64_t max_workgroups = 2048;
constexpr size_t max_instructions = 12000;  // the time to compile grows faster than the kernel
constexpr size_t max_parameters = 256;
constexpr size_t max_search_distance = 64;  // keeps the search linear

bool is_fusion_candidate(const ValueLaunch& launch) {
  // A fused kernel binds each buffer once, at offset 0.
  const auto has_offset = [](const ValueArgument& buffer) { return buffer.range.offset != 0; };
  const bool is_library_call = launch.pipeline->kernel.code.empty();
  return !is_library_call && launch.cost.estimate_min_seconds() < max_launch_seconds &&
         launch.workgroup_count < max_workgroups &&
         std::ranges::none_of(launch.buffers, has_offset);
}

// Above this, shared memory would limit the occupancy of the other kernels in the group.
constexpr int max_shared_bytes = 48 << 10;
bool uses_large_shared_memory(const lang::Kernel& kernel) {
  return kernel.get_shared_bytes() > max_shared_bytes;
}

class LaunchGroup {
 public:
  explicit LaunchGroup(ValueLaunch first) { add(std::move(first)); }

  bool can_add(const ValueLaunch& launch, const Capabilities& device) const {
    const lang::Kernel& kernel = launch.pipeline->kernel;
    const lang::Kernel& first = launches_[0].pipeline->kernel;
    return is_fusion_candidate(launches_[0]) && kernel.workgroup_size == first.workgroup_size &&
           workgroup_count_ + launch.workgroup_count <= max_workgroups &&
           instruction_count_ + kernel.code.size() <= max_instructions &&
           parameter_count_ + launch.parameters.size() <= max_parameters &&
           buffer_count_ + kernel.get_binding_count() <= device.max_buffers &&
           kernel.min_workgroups_per_multiprocessor == first.min_workgroups_per_multiprocessor &&
           uses_large_shared_memory(kernel) == uses_large_shared_memory(first) &&
           lang::get_aliased_shared_bytes(list_kernels_with(kernel)) <=
               std::min(device.workgroup_memory,
                        uses_large_shared_memory(first) ? INT_MAX : max_shared_bytes);
  }

  void add(ValueLaunch launch) {
    workgroup_count_ += launch.workgroup_count;
    instruction_count_ += launch.pipeline->kernel.code.size();
    parameter_count_ += launch.parameters.size();
    buffer_count_ += launch.pipeline->kernel.get_binding_count();
    launches_.push_back(std::move(launch));
  }

  ValueLaunch fuse(const codegen::TargetDescription& target, runtime::PipelineCache& pipelines) && {
    if (launches_.size() == 1) return std::move(launches_[0]);
    // Workgroups start in order, so the slowest kernel goes first.
    std::ranges::stable_sort(launches_, std::greater{}, [](const ValueLaunch& launch) {
      return launch.cost.estimate_min_seconds() / static_cast<double>(launch.workgroup_count);
    });
    std::string name;
    KernelCost cost;
    for (const ValueLaunch& launch : launches_) {
      name += (name.empty() ? "" : "+") + launch.pipeline->kernel.name;
      cost = cost + launch.cost;
    }
    const int workgroup_size = launches_[0].pipeline->kernel.workgroup_size;
    lang::Kernel kernel =
        lang::Builder::build_kernel(name, workgroup_size, target.get_features(true), [&] {
          lang::Builder::get_current().set_min_workgroups_per_multiprocessor(
              launches_[0].pipeline->kernel.min_workgroups_per_multiprocessor);
          emit_dispatch(launches_, 0);
        });
    // `emit_dispatch` declared the kernel's buffers with value ids as their slots.
    return pipelines.bind(runtime::KernelLaunch{std::move(kernel), workgroup_count_, cost})
        .rebind<ValueId>([](const runtime::BufferArgument& argument) {
          return ValueArgument{ValueId{argument.id}, argument.is_written};
        });
  }

 private:
  std::vector<const lang::Kernel*> list_kernels_with(const lang::Kernel& kernel) const {
    std::vector<const lang::Kernel*> kernels{&kernel};
    for (const ValueLaunch& launch : launches_) kernels.push_back(&launch.pipeline->kernel);
    return kernels;
  }

  // Emits a binary search for the launch that owns the current workgroup.
  static void emit_dispatch(std::span<const ValueLaunch> launches, int64_t first) {
    if (launches.size() == 1) {
      std::vector<int> slots;
      for (const ValueArgument& buffer : launches[0].buffers)
        slots.push_back(std::to_underlying(buffer.id));
      return inline_kernel(launches[0].pipeline->kernel, lang::workgroup_index() - first, slots,
                           launches[0].parameters);
    }
    const std::span<const ValueLaunch> front = launches.first(launches.size() / 2);
    int64_t middle = first;
    for (const ValueLaunch& launch : front) middle += launch.workgroup_count;
    when(
        lang::workgroup_index() < middle, [&] { emit_dispatch(front, first); },
        [&] { emit_dispatch(launches.subspan(front.size()), middle); });
  }

  std::vector<ValueLaunch> launches_;
  int64_t workgroup_count_ = 0;
  size_t instruction_count_ = 0, parameter_count_ = 0;
  int buffer_count_ = 0;
};

}  // namespace

std::vector<ValueLaunch> fuse_horizontally(const codegen::TargetDescription& target,
                                           runtime::PipelineCache& pipelines,
                                           std::vector<ValueLaunch> launches, size_t value_count) {
  std::vector<LaunchGroup> groups;
  // The first group after the last write of each value.
  ValueMap<size_t> first_ready_group{std::vector<size_t>(value_count)};
  for (ValueLaunch& launch : launches) {
    size_t group = groups.size() -
                   std::min(groups.size(), is_fusion_candidate(launch) ? max_search_distance : 0);
    for (const auto& [id, is_written, range] : launch.buffers)
      group = std::max(group, id == ValueId::ErrorFlags ? 0 : first_ready_group[id]);
    while (group < groups.size() && !groups[group].can_add(launch, target)) ++group;

    for (const auto& [id, is_written, range] : launch.buffers) {
      if (is_written && id != ValueId::ErrorFlags) first_ready_group[id] = group + 1;
    }
    if (group < groups.size()) {
      groups[group].add(std::move(launch));
    } else {
      groups.emplace_back(std::move(launch));
    }
  }
  std::vector<ValueLaunch> fused;
  for (LaunchGroup& group : groups) fused.push_back(std::move(group).fuse(target, pipelines));
  return fused;
}

}  // namespace treadle::graph
