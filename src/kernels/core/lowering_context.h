// Lowering of one fused op to a list of kernel launches, for a TargetDescription.
#pragma once

#include <bit>
#include <map>
#include <memory>
#include <string>

#include "codegen/target.h"
#include "kernels/core/access.h"
#include "kernels/core/config_fields.h"
#include "kernels/core/index_arithmetic.h"
#include "kernels/core/primitive.h"
#include "kernels/core/tuning_problem.h"
#include "runtime/kernel_launch.h"

namespace treadle::kernels {

using codegen::TargetDescription;

// Every device supports this workgroup size, and kernels of equal size can be fused horizontally.
inline constexpr int default_workgroup_size = 256;
// The approximate number of threads that a large GPU needs to hide memory latency.
inline constexpr int64_t saturation_thread_count = 1 << 17;

struct LoweringOptions {
  const TargetDescription& target;
  bool static_shapes = false;
  std::function<size_t(const TuningProblem&)> select_candidate = [](const TuningProblem&) {
    return 0;
  };
  // Returns null if no vendor library supports the op. Empty if the target has no such library.
  std::function<runtime::PipelinePtr(std::string name, const runtime::LibraryOp&)>
      create_library_pipeline{};
};

// The result of lowering. Scratch buffers take the slots after those of the inputs and outputs.
struct LoweredOp {
  std::vector<runtime::KernelLaunch> launches;
  std::vector<int64_t> scratch_bytes;
};

class LoweringContext {
 public:
  // Scratch buffers get the slots from `first_scratch_slot` on.
  LoweringContext(const LoweringOptions& options, std::span<const InputExpr> input_exprs,
                  std::span<const OutputExpr> output_exprs, int first_scratch_slot);

  const std::span<const InputExpr> inputs;
  const std::span<const OutputExpr> outputs;

  const TargetDescription& get_target() const { return options_.target; }
  bool can_call_libraries() const { return options_.create_library_pipeline != nullptr; }
  bool has_static_shapes() const { return options_.static_shapes; }

  // Selects one of `configs`, as described in config_fields.h. Only the first call on a context is
  // autotuned; later calls return `configs[0]`.
  template <class Config>
  Config select_config(std::string_view kernel_name, const Dims& sizes,
                       const std::vector<Config>& configs) {
    std::vector<std::string> candidates;
    for (const Config& config : configs) candidates.push_back(format_config(config));
    return configs.at(select_config_index(kernel_name, sizes, candidates));
  }

  // A temporary buffer that passes results between the launches of one fused op.
  struct Scratch {
    InputExpr input;
    OutputExpr output;
  };
  Scratch allocate_scratch(DType dtype, const Shape& shape);

  // The byte counts of later launches cover only what `output` accesses, not the whole op.
  void restrict_byte_counts(const OutputExpr& output);

  void emit_launch(std::string name, int thread_count, int64_t workgroup_count,
                   const lang::Body& body, double flops = 0, double speedup = 1);
  // Emits a launch with one thread per index in [0, count), each of which runs `body`.
  void emit_parallel_for(std::string name, int64_t count, const std::function<void(U32)>& body,
                         double flops = 0);

  // Lowers the whole op to a vendor library call, or returns false if none is available. Each input
  // must be a single leaf.
  bool emit_library_call(std::string_view name, const runtime::LibraryOp& call, double flops);

  LoweredOp take_result() && { return std::move(result_); }

 private:
  void record_accesses(const auto& expression);
  size_t select_config_index(std::string_view kernel_name, const Dims& sizes,
                             const std::vector<std::string>& candidates);

  const LoweringOptions& options_;
  int first_scratch_slot_;
  bool has_selected_config_ = false;
  std::map<int, int64_t> accessed_bytes_;  // by slot
  LoweredOp result_;
};

}  // namespace treadle::kernels
