// The traces of a Python function that are valid for one state of the objects that it captures.
#pragma once

#include <list>

#include "call.h"
#include "guards.h"
#include "shared_uploads.h"

namespace treadle::python {

// The library may destroy a trace without the GIL, and the garbage collector cannot traverse
// traces, so the variant owns the Python objects that they reference. All members require the GIL.
class TraceVariant {
 public:
  // `captured_inputs` are captured arrays to pass as inputs, so that rebinding them needs no trace.
  explicit TraceVariant(std::vector<nb::object> captured_inputs)
      : initial_captured_inputs_(std::move(captured_inputs)) {}

  // Checks the guards, and sets `captured_inputs` to the arrays that their locations hold now.
  std::optional<GuardSet::Failure> check(const FlattenedCall& call,
                                         std::vector<nb::object>& captured_inputs) const;

  // The library runs the function again if it keeps a new array, and discards the earlier run.
  struct PreviousRun {
    bool exists = false;
    const GuardSet* added_guards = nullptr;
  };
  // Runs the function on placeholders, and records its guards. `inputs` are those of `call`, then
  // one per captured input.
  Outputs trace(const FlattenedCall& call, const Arrays& inputs,
                std::vector<nb::object>& captured_inputs, PreviousRun& previous_run);

  const TraceCache& get_traces() const { return traces_; }
  // If not empty, a replay would differ from running the function, so the variant is single-use.
  const std::string& get_retrace_reason() const { return retrace_reason_; }
  bool has_changed_state() const { return has_changed_state_; }
  int traverse(visitproc visit, void* arg) const;

 private:
  // Returns null if there is an equivalent set already.
  const GuardSet* add_guards(GuardSet guards);

  TraceCache traces_;
  std::list<GuardSet> guard_sets_;  // of all the traces, without duplicates
  std::vector<nb::object> initial_captured_inputs_;
  std::vector<std::pair<std::weak_ptr<const TreeDef>, nb::object>> trees_;
  SharedUploads uploads_;
  std::string retrace_reason_;
  bool has_changed_state_ = false;
};

}  // namespace treadle::python
