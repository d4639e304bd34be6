#include "trace_variant.h"

#include <algorithm>
#include <set>

#include "casters.h"

namespace treadle::python {
namespace {

constexpr size_t max_guard_set_count = 32;

// The result of `record_call` in `treadle/_recorder.py`.
struct Recording {
  std::set<const Variable::Cell*> used_cells;
  std::string unguardable_value, retrace_reason;
};

nb::object record_call(nb::handle f, nb::handle args, nb::handle kwargs,
                       const std::vector<nb::handle>& objects, GuardSet& guards,
                       const FlattenedCall::ShareArgument& share_argument, Recording& recording) {
  const auto add_guard = [&](GuardSet::Access access, nb::handle owner, nb::handle key,
                             std::string description) {
    return guards.add(access, owner, key, std::move(description));
  };
  const nb::object add_guard_function =
      nb::cpp_function(add_guard, "access"_a, "owner"_a, "key"_a.none(), "description"_a);
  const nb::object share_argument_function =
      nb::cpp_function([&](nb::handle array) { share_argument(array); });
  const nb::object fields = call_python(
      nb::module_::import_("treadle._recorder").attr("record_call"),
      nb::make_tuple(f, args, kwargs, objects, add_guard_function, share_argument_function));
  for (const nb::handle array : fields.attr("used_arrays"))
    recording.used_cells.insert(nb::cast<const Variable&>(array).cell().get());
  recording.unguardable_value = nb::cast<std::string>(fields.attr("unguardable_value"));
  recording.retrace_reason = nb::cast<std::string>(fields.attr("retrace_reason"));
  return fields.attr("result");
}

}  // namespace

std::optional<GuardSet::Failure> TraceVariant::check(
    const FlattenedCall& call, std::vector<nb::object>& captured_inputs) const {
  captured_inputs.assign(initial_captured_inputs_.size(), {});
  for (const GuardSet& guards : guard_sets_) {
    if (auto failure = guards.check({call.get_objects(), call.get_arrays(), captured_inputs}))
      return failure;
  }
  for (size_t i = 0; i < captured_inputs.size(); ++i) {
    if (!captured_inputs[i].is_valid()) captured_inputs[i] = initial_captured_inputs_[i];
  }
  return std::nullopt;
}

Outputs TraceVariant::trace(const FlattenedCall& call, const Arrays& inputs,
                            std::vector<nb::object>& captured_inputs, PreviousRun& previous_run) {
  const bool is_rerun = std::exchange(previous_run.exists, true);
  guard_sets_.remove_if(
      [&](const GuardSet& guards) { return &guards == previous_run.added_guards; });

  // An assignment while tracing is visible to this trace alone, so it substitutes the input.
  const std::span substitutes = std::span(inputs).last(captured_inputs.size());
  Arrays original_values, substituted_values;
  for (size_t i = 0; i < captured_inputs.size(); ++i) {
    const auto& variable = nb::cast<const Variable&>(captured_inputs[i]);
    original_values.push_back(variable.get());
    variable.set(substitutes[i]);
    substituted_values.push_back(variable.get());
  }

  const GuardSet::Bindings bindings{call.get_objects(), call.get_arrays(), captured_inputs};
  GuardSet guards(bindings);
  Recording recording;
  const SharedUploads::Scope upload_scope(uploads_);
  auto [outputs, tree] = call.trace_function(
      inputs, [&](nb::handle f, nb::handle args, nb::handle kwargs, const auto& share_argument) {
        return record_call(f, args, kwargs, call.get_objects(), guards, share_argument, recording);
      });
  std::erase_if(trees_, [](const auto& entry) { return entry.first.expired(); });
  trees_.emplace_back(std::static_pointer_cast<const TreeDef>(outputs.structure), tree);

  for (size_t i = 0; i < captured_inputs.size(); ++i) {
    const auto& variable = nb::cast<const Variable&>(captured_inputs[i]);
    if (is_same_array(variable.get(), substituted_values[i])) {
      variable.set(original_values[i]);
    } else {
      guards.pin_captured_input(i, variable);
    }
  }

  const auto change = guards.finish(bindings, [&](const Variable& variable) {
    return recording.used_cells.contains(variable.cell().get());
  });
  has_changed_state_ = change.has_value();
  // A rerun follows a run that `warmup` could not execute, or that seemed replayable. The change
  // may now have been made twice in one call.
  if (change && is_rerun) {
    throw ValueError("compile: the function keeps a new array, and changes " + change->description +
                     " on every call: return the array instead, or create it before the first call "
                     "and assign into it with [...]");
  }
  retrace_reason_ = change ? "it changes " + change->description : recording.retrace_reason;
  if (!change && !recording.unguardable_value.empty()) {
    throw ValueError("compile: the function uses " + recording.unguardable_value +
                     ", whose changes a replay cannot detect: use it outside the function, and "
                     "pass the value as an argument");
  }
  previous_run.added_guards = retrace_reason_.empty() ? add_guards(std::move(guards)) : nullptr;
  outputs.is_replayable = retrace_reason_.empty();
  return std::move(outputs);
}

const GuardSet* TraceVariant::add_guards(GuardSet guards) {
  if (std::ranges::any_of(guard_sets_, std::bind_front(&GuardSet::is_equivalent, &guards)))
    return nullptr;
  if (guard_sets_.size() == max_guard_set_count)
    retrace_reason_ = "it reads different Python state for each shape";
  return &guard_sets_.emplace_back(std::move(guards));
}

int TraceVariant::traverse(visitproc visit, void* arg) const {
  for (const auto& [tree_def, tree] : trees_) Py_VISIT(tree.ptr());
  for (const GuardSet& guards : guard_sets_) {
    if (const int result = guards.traverse(visit, arg); result != 0) return result;
  }
  return 0;
}

}  // namespace treadle::python
