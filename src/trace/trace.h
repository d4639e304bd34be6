// A traced function with its plan, which can be replayed on other arrays.
#pragma once

#include <unordered_map>

#include "compiler/plan.h"
#include "trace/tracer.h"

namespace treadle::trace {

// The tuning budget of `warmup` and `prepare`. It is large because they do not delay a result.
inline constexpr double warmup_tuning_seconds = 60;

class Trace {
 public:
  // `tuning_seconds` is the autotuning budget, measured from this call.
  Trace(TracedFunction traced, bool static_shapes, double tuning_seconds);

  // Whether the variables, flags and captured arrays that the function read still match the trace.
  bool is_current() const;
  // `arguments` must have the dtypes, shapes and devices of those that were traced.
  Outputs replay(const Arrays& arguments) const;

  void compile() const;
  // Empty if the function computes nothing, in which case the context may be null.
  std::span<const runtime::Launch> get_launches() const { return plan_.launches; }
  runtime::Context* get_context() const { return context_; }

 private:
  // A replay's buffer table holds the arguments, the variables that are read, the captured
  // arrays, and the plan's outputs, in that order.
  struct Result {
    graph::Operand prototype;  // the dtype, layout and device; the value too, without a buffer
    int buffer_index;          // negative if the result has no buffer
    Shape storage_shape;

    Array make_array(std::span<const runtime::BufferPtr> buffers) const;
  };
  struct VariableRead {
    Variable variable;
    Array placeholder;

    bool is_compatible(const Array& value) const;
  };
  using BufferIndices = std::unordered_map<const graph::Node*, int>;

  void plan_roots(const std::vector<graph::NodePtr>& roots, bool static_shapes,
                  double tuning_seconds, BufferIndices& indices, int input_count);
  void compile_rollback() const;
  bool can_roll_back(size_t write_index, const Array& previous) const;
  // Appends the current values of `reads_`, then of `writes_`, to `values`. Returns whether all of
  // them can be bound without evaluation or a copy.
  bool load_variables(Arrays& values) const;
  void materialize_variables(const Arrays& values) const;

  std::vector<VariableRead> reads_;
  Variables writes_;
  // For each of `writes_`, its index in `plan_.outputs`; negative if the plan does not compute it.
  std::vector<int> write_output_indices_;
  // Some write has no rollback, because it stores an existing array. The inputs are checked
  // instead.
  bool stores_inputs_ = false;
  std::vector<ops::CapturedArray> captured_arrays_;
  std::vector<ops::VariableCapture::FlagGuard> flags_;
  std::map<size_t, ops::VariableSet> differentiated_variables_;  // as in `VariableCapture`
  std::vector<OutputSources> output_sources_;
  std::vector<runtime::BufferPtr> captured_buffers_;
  runtime::Context* context_ = nullptr;  // null if there is no plan
  graph::Plan plan_;
  std::vector<int> input_indices_;  // in the buffer table, for each input of the plan
  std::vector<uint64_t> scalars_;
  std::vector<Result> results_;  // the returned arrays, then the assigned ones
  std::shared_ptr<const void> structure_;
  mutable std::atomic<bool> is_rollback_compiled_ = false;
};

}  // namespace treadle::trace
