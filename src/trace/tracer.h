// The tracer that `compile` and `export` share: it runs a function on placeholders, and records the
// graph of its results and its accesses to variables and flags.
#pragma once

#include "compiler/fusion.h"
#include "ops/core/array_capture.h"
#include "ops/core/variable.h"
#include "treadle/compile.h"

namespace treadle::trace {

enum class ArrayTracking : std::uint8_t {
  Off,  // for a language binding, whose arrays are all variables
  On,
};

struct TracedFunction {
  Arrays arguments;  // placeholders
  Outputs outputs;
  std::vector<ops::VariableCapture::VariableAccess> variables;
  std::vector<ops::VariableCapture::FlagGuard> flags;
  std::map<size_t, ops::VariableSet> differentiated_variables;  // as in `VariableCapture`
  std::vector<ops::CapturedArray> captured_arrays{};
  // The function stored a traced array in external state, a side effect that a replay would omit.
  bool has_escaped_array = false;
};

// The variables that a traced result depends on, given those of the call's arguments.
class OutputSources {
 public:
  explicit OutputSources(const Array& traced_result);
  ops::VariableSet resolve(const Arrays& arguments) const;

 private:
  ops::VariableSet variables_;
  std::vector<size_t> argument_indices_;
};

// If `f` creates variables that outlive it, it runs up to three times, so that the result describes
// a call in which they already exist.
// With `can_execute_eagerly`, a run whose outputs are not replayable is the last.
TracedFunction trace_function(const FlatFunction& f, const Arrays& arguments,
                              ArrayTracking tracking = ArrayTracking::Off,
                              bool can_execute_eagerly = false);

// Binds the placeholders to their values and applies the assignments, as if the function had been
// called eagerly with `arguments`.
Outputs execute_eagerly(TracedFunction traced, const Arrays& arguments);

// Evaluates the nodes that `roots` depend on and that were pending before tracing began, so that
// they are computed once instead of in every replay.
void evaluate_captured(const std::vector<graph::NodePtr>& roots);

}  // namespace treadle::trace
