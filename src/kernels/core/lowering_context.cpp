#include "kernels/core/lowering_context.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace treadle::kernels {

void LoweringContext::record_accesses(const auto& expression) {
  expression.for_each_buffer([&](int slot, DType dtype, const Layout& layout) {
    const int64_t element_count =
        std::min(layout.get_unique_element_count(), layout.get_storage_span());
    accessed_bytes_[slot] = std::max(accessed_bytes_[slot], get_byte_count(dtype, element_count));
  });
}

LoweringContext::LoweringContext(const LoweringOptions& options,
                                 std::span<const InputExpr> input_exprs,
                                 std::span<const OutputExpr> output_exprs, int first_scratch_slot)
    : inputs(input_exprs),
      outputs(output_exprs),
      options_(options),
      first_scratch_slot_(first_scratch_slot) {
  for (const InputExpr& input : inputs) record_accesses(input);
  for (const OutputExpr& output : outputs) record_accesses(output);
}

void LoweringContext::restrict_byte_counts(const OutputExpr& output) {
  accessed_bytes_.clear();
  record_accesses(output);
}

size_t LoweringContext::select_config_index(std::string_view kernel_name, const Dims& sizes,
                                            const std::vector<std::string>& candidates) {
  if (std::exchange(has_selected_config_, true)) return 0;
  // Static shapes reduce register pressure, which changes the fastest configuration.
  TuningProblem problem{fmt::format("{}{}", options_.static_shapes ? "static " : "", kernel_name),
                        {}};
  // Two size buckets per power of two.
  for (const int64_t size : sizes) {
    const int64_t bucket_width =
        std::max<int64_t>(round_up_to_power_of_two(size, 1, 1 << 30) / 4, 1);
    problem.tuning_key += fmt::format(" {}", round_up(size, bucket_width));
  }
  for (const std::string& candidate : candidates) {
    if (std::ranges::count(problem.candidates, candidate) == 0)
      problem.candidates.push_back(candidate);
  }
  const std::string& selected = problem.candidates.at(options_.select_candidate(problem));
  return std::ranges::find(candidates, selected) - candidates.begin();
}

LoweringContext::Scratch LoweringContext::allocate_scratch(DType dtype, const Shape& shape) {
  const int slot = first_scratch_slot_ + static_cast<int>(result_.scratch_bytes.size());
  result_.scratch_bytes.push_back(get_byte_count(dtype, shape.product()));
  if (result_.scratch_bytes.back() > get_target().max_binding_bytes) {
    throw_error<MemoryError>(
        "scratch buffer of shape {} ({} bytes) exceeds max_binding_bytes ({}) of {}", shape,
        result_.scratch_bytes.back(), get_target().max_binding_bytes, get_target().name);
  }
  accessed_bytes_[slot] = result_.scratch_bytes.back();
  return {InputExpr::make(slot, dtype, shape), OutputExpr::make(slot, dtype, shape)};
}

void LoweringContext::emit_launch(std::string name, int thread_count, int64_t workgroup_count,
                                  const lang::Body& body, double flops, double speedup) {
  lang::Kernel kernel = lang::Builder::build_kernel(
      std::move(name), thread_count, get_target().get_features(options_.static_shapes), [&] {
        when(workgroup_count <= lang::grid_width
                 ? true
                 : lang::workgroup_index() < lang::add_size_argument(workgroup_count),
             body);
      });
  KernelCost cost{0, flops, speedup};
  std::map<int, int64_t> uncounted_bytes = accessed_bytes_;
  for (const lang::BufferDecl& buffer : kernel.buffers)
    cost.bytes += static_cast<double>(std::exchange(uncounted_bytes[buffer.slot], 0));
  result_.launches.push_back({std::move(kernel), workgroup_count, cost});
}

void LoweringContext::emit_parallel_for(std::string name, int64_t count,
                                        const std::function<void(U32)>& body, double flops) {
  const auto guarded_body = [&] {
    const U32 index = lang::workgroup_index() * default_workgroup_size + lang::thread_index();
    when(index < lang::add_size_argument(count), [&] { body(index); });
  };
  emit_launch(std::move(name), default_workgroup_size, ceil_div(count, default_workgroup_size),
              guarded_body, flops);
}

bool LoweringContext::emit_library_call(std::string_view name, const runtime::LibraryOp& call,
                                        double flops) {
  runtime::KernelLaunch launch{{fmt::format("vendor_{}", name)},
                               ceil_div(outputs[0].shape.product(), int64_t{128} * 128),
                               {0, flops, static_cast<double>(get_target().tensor_core_speedup)}};
  launch.library_pipeline = options_.create_library_pipeline(launch.kernel.name, call);
  if (!launch.library_pipeline) return false;
  for (const auto& [slot, bytes] : accessed_bytes_) launch.cost.bytes += static_cast<double>(bytes);
  const auto add_buffer = [&](lang::AddressSpace address_space, int slot) {
    launch.kernel.buffers.push_back(
        {.address_space = address_space, .type = lang::Type::U32, .slot = slot});
  };
  for (const InputExpr& input : inputs) {
    const Leaf& leaf = input.leaves.front();
    if (leaf.kind == Leaf::Kind::Scalar) {
      launch.kernel.parameters.push_back({input.get_value_type(), 0, leaf.slot});
    } else {
      add_buffer(lang::AddressSpace::Input, leaf.slot);
    }
  }
  const OutputExpr workspace = allocate_scratch(uint8, {runtime::library_workspace_bytes}).output;
  add_buffer(lang::AddressSpace::Output, outputs[0].stores[0].slot);
  add_buffer(lang::AddressSpace::Output, workspace.stores[0].slot);
  result_.launches.push_back(std::move(launch));
  return true;
}

}  // namespace treadle::kernels
