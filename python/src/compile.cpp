// Bindings of `compile` with its per-signature trace cache, and of `warmup`, `estimate` and
// `explain`.
#include <algorithm>

#include "casters.h"
#include "revision.h"
#include "trace_variant.h"
#include "treadle/runtime.h"

namespace treadle::python {
namespace {

constexpr size_t max_signature_count = 64;
constexpr size_t max_variant_count = 8;
constexpr int retrace_count_for_warning = 32;

// The traces for one signature.
struct CacheEntry {
  std::vector<std::shared_ptr<TraceVariant>> variants;  // most recently used first
  std::vector<nb::object> weak_references;  // remove this entry when an identity key is collected
  int consecutive_retrace_count = 0;
};

int traverse_entry(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const CacheEntry& entry = *nb::inst_ptr<CacheEntry>(self);
  for (const nb::object& weak_reference : entry.weak_references) Py_VISIT(weak_reference.ptr());
  for (const auto& variant : entry.variants) {
    if (const int result = variant->traverse(visit, arg); result != 0) return result;
  }
  return 0;
}

// No `tp_clear`: every reference cycle through an entry includes the dict that holds it.
const std::array<PyType_Slot, 2> entry_slots{
    {{Py_tp_traverse, reinterpret_cast<void*>(traverse_entry)}, {0, nullptr}}};

// The wrapped function and the cache entries are Python attributes, so that the garbage collector
// traverses them.
struct CompiledFunction {};
using Self = nb::pointer_and_handle<CompiledFunction>;

nb::object get_wrapped_function(nb::handle compiled) {
  static const nb::handle name = PyUnicode_InternFromString("__wrapped__");
  return compiled.attr(name);
}

void warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) throw nb::python_error();
}

nb::object get_cache_entry(nb::handle compiled, const FlattenedCall& call) {
  static const nb::handle name = PyUnicode_InternFromString("_entries");
  const auto entries = nb::borrow<nb::dict>(compiled.attr(name));
  const nb::tuple signature = call.get_signature();
  if (PyObject* const found = PyDict_GetItemWithError(entries.ptr(), signature.ptr()))
    return nb::borrow(found);
  if (PyErr_Occurred() != nullptr) {
    nb::python_error cause;
    nb::raise_from(
        cause, PyExc_TypeError,
        "compile: an argument that is not an array, list, tuple or dict must be hashable");
  }

  CacheEntry entry;
  // The weak reference callback: `entries.pop(signature, weak_reference)`.
  const nb::object remove_entry =
      nb::module_::import_("functools").attr("partial")(entries.attr("pop"), signature);
  for (const nb::handle object : call.get_identity_keys())
    entry.weak_references.push_back(nb::weakref(object, remove_entry));
  if (entries.size() >= max_signature_count) {
    nb::del(entries[nb::borrow(*nb::iter(entries))]);
    warn(
        "compile: the function is traced again for each new value of a non-array argument; "
        "pass a varying number as tr.asarray(number)");
  }
  nb::object entry_object = nb::cast(std::move(entry));
  entries[signature] = entry_object;
  return entry_object;
}

struct Selection {
  std::shared_ptr<TraceVariant> variant{};
  std::vector<nb::object> captured_inputs{};
  bool is_new = false;
  std::string changed_state{};  // why the most recently used variant does not apply
};

// Returns the variant whose guards hold, or else a new one that `entry` does not contain yet.
Selection select_variant(CacheEntry& entry, const FlattenedCall& call) {
  Selection selection;
  std::vector<nb::object> rebound_arrays;
  for (size_t i = 0; i < entry.variants.size(); ++i) {
    selection.variant = entry.variants[i];
    auto failure = selection.variant->check(call, selection.captured_inputs);
    if (!failure) {
      if (i > 0 && std::erase(entry.variants, selection.variant) > 0)
        entry.variants.insert(entry.variants.begin(), selection.variant);
      return selection;
    }
    if (i > 0) continue;
    selection.changed_state = std::move(failure->description);
    rebound_arrays = std::move(failure->rebound_arrays);
    if (!rebound_arrays.empty())
      std::ranges::move(selection.captured_inputs, std::back_inserter(rebound_arrays));
  }
  selection.captured_inputs.clear();
  for (const nb::object& array : rebound_arrays) {
    const auto is_in = [&](const std::vector<nb::object>& arrays) {
      return std::ranges::contains(arrays, array.ptr(), &nb::object::ptr);
    };
    if (array.is_valid() && !is_in(selection.captured_inputs) && !is_in(call.get_arrays()))
      selection.captured_inputs.push_back(array);
  }
  selection.variant = std::make_shared<TraceVariant>(selection.captured_inputs);
  selection.is_new = true;
  return selection;
}

void update_cache_entry(CacheEntry& entry, const Selection& selection) {
  const std::string& retrace_reason = selection.variant->get_retrace_reason();
  if (!retrace_reason.empty()) {
    std::erase(entry.variants, selection.variant);
  } else if (selection.is_new) {
    // Destroying a variant can run Python code, so it happens after the list is consistent.
    std::shared_ptr<TraceVariant> evicted;
    if (entry.variants.size() >= max_variant_count) {
      evicted = std::move(entry.variants.back());
      entry.variants.pop_back();
    }
    entry.variants.insert(entry.variants.begin(), selection.variant);
  } else {
    entry.consecutive_retrace_count = 0;
    return;
  }
  if (++entry.consecutive_retrace_count != retrace_count_for_warning) return;
  warn("compile: the function is traced again on every call, because " +
       (retrace_reason.empty() ? selection.changed_state + " changes" : retrace_reason) +
       "; keep varying values in arrays, and assign into them with [...]");
}

// Calls `action(flat_function, inputs, traces)` with the GIL released, without recording guards.
// `tree` receives the object that the outputs' TreeDef references.
auto run_unguarded(const FlattenedCall& call, const Arrays& inputs, nb::object& tree,
                   const auto& action) {
  const FlatFunction flat_function = [&](const Arrays& placeholders) {
    const GilAcquire gil;
    FlattenedCall::TracedOutputs traced = call.trace_function(placeholders);
    tree = std::move(traced.tree);
    return std::move(traced.outputs);
  };
  const DeferredInvalidations invalidations;
  const GilRelease released;
  return action(flat_function, inputs, nullptr);
}

// Like `run_unguarded`, with the traces of the selected variant.
auto run_variant(const FlattenedCall& call, Arrays inputs, CacheEntry& entry, Selection& selection,
                 const auto& action) {
  for (const nb::object& array : selection.captured_inputs) inputs.push_back(load<Array>(array));
  struct {
    const FlattenedCall& call;
    Selection& selection;
    TraceVariant::PreviousRun previous_run{};
  } state{call, selection};
  // A single capture fits in std::function without an allocation.
  const FlatFunction flat_function = [&state](const Arrays& placeholders) {
    const GilAcquire gil;
    return state.selection.variant->trace(state.call, placeholders, state.selection.captured_inputs,
                                          state.previous_run);
  };
  try {
    const DeferredInvalidations invalidations;
    const GilRelease released;
    return action(flat_function, inputs, &selection.variant->get_traces());
  } catch (...) {
    if (!selection.variant->get_retrace_reason().empty())
      std::erase(entry.variants, selection.variant);
    throw;
  }
}

nb::object call_compiled(Self self, const nb::args& args, const nb::kwargs& kwargs) {
  const nb::object f = get_wrapped_function(self.h);
  const FlattenedCall call(f, args, kwargs);
  Arrays inputs = call.get_inputs();
  const auto run = [](const FlatFunction& function, const Arrays& arrays,
                      const TraceCache* traces) {
    return traces != nullptr ? traces->call(function, arrays) : function(arrays);
  };
  if (TraceCache::is_nested(inputs)) {
    nb::object tree;
    return call.unflatten_outputs(run_unguarded(call, inputs, tree, run));
  }
  const nb::object entry_object = get_cache_entry(self.h, call);
  CacheEntry& entry = *nb::inst_ptr<CacheEntry>(entry_object);
  Selection selection = select_variant(entry, call);
  const Outputs outputs = run_variant(call, std::move(inputs), entry, selection, run);
  nb::object result = call.unflatten_outputs(outputs);
  update_cache_entry(entry, selection);
  return result;
}

using Inspect = std::function<void(const FlatFunction&, const Arrays&, const TraceCache*)>;

// Calls `inspect` on `f` as a flat function, and on the traces that a call would use, if any.
void inspect_call(const nb::object& f, const nb::object& args, const nb::kwargs& kwargs,
                  const Inspect& inspect) {
  if (PyMethod_Check(f.ptr()) && nb::isinstance<CompiledFunction>(f.attr("__func__"))) {
    return inspect_call(f.attr("__func__"), nb::make_tuple(f.attr("__self__")) + args, kwargs,
                        inspect);
  }
  const bool is_compiled = nb::isinstance<CompiledFunction>(f);
  const nb::object wrapped = is_compiled ? get_wrapped_function(f) : f;
  const FlattenedCall call(wrapped, args, kwargs);
  const Arrays inputs = call.get_inputs();
  if (!is_compiled || TraceCache::is_nested(inputs)) {
    nb::object tree;
    return run_unguarded(call, inputs, tree, inspect);
  }
  const nb::object entry_object = get_cache_entry(f, call);
  CacheEntry& entry = *nb::inst_ptr<CacheEntry>(entry_object);
  // A change in the first run alone is initialization on first use.
  for (const bool is_last_run : {false, true}) {
    Selection selection = select_variant(entry, call);
    run_variant(call, inputs, entry, selection, inspect);
    update_cache_entry(entry, selection);
    if (!selection.variant->has_changed_state()) return;
    if (is_last_run) {
      throw ValueError("compile: the function cannot be traced without being run, because " +
                       selection.variant->get_retrace_reason());
    }
  }
}

template <auto action>
auto get_inspection_result(const nb::callable& f, const nb::args& args, const nb::kwargs& kwargs) {
  decltype(action({}, {}, nullptr)) result{};
  inspect_call(f, args, kwargs, [&](const auto&... arguments) { result = action(arguments...); });
  return result;
}

}  // namespace

void bind_compile(nb::module_ module) {
  bind_guards(module);
  const nb::class_<LeafRef> leaf_ref(module, "_LeafRef");
  const nb::class_<CacheEntry> entry(module, "_CacheEntry", nb::type_slots(entry_slots.data()));
  nb::class_<CompiledFunction>(module, "Compiled", nb::dynamic_attr(), nb::is_weak_referenceable(),
                               "The callable that `compile` returns.")
      .def("__init__",
           [](Self self, const nb::callable& f) {
             new (self.p) CompiledFunction;
             self.h.attr("__wrapped__") = f;
             self.h.attr("_entries") = nb::dict();
           })
      .def("__call__", call_compiled,
           nb::sig("def __call__(self, /, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def(
          "__get__",
          [](Self self, nb::handle instance, nb::handle /*owner*/) {
            return instance.is_none() ? nb::borrow(self.h)
                                      : nb::handle(&PyMethod_Type)(self.h, instance);
          },
          "instance"_a.none(), "owner"_a = nb::none())
      .def("__reduce__", [](Self self) {
        return nb::make_tuple(self.h.type(), nb::make_tuple(self.h.attr("__wrapped__")));
      });

  module.def(
      "warmup",
      [](const nb::callable& f, const nb::args& args, const nb::kwargs& kwargs) {
        inspect_call(f, args, kwargs, detail::warmup);
      },
      "Autotunes and compiles the kernels of `f(*args, **kwargs)` without modifying any array.");
  module.def("estimate", get_inspection_result<detail::estimate>,
             "The estimated device time of `f(*args, **kwargs)` in seconds, without running it.");
  module.def("explain", get_inspection_result<detail::explain>,
             "The launches of `f(*args, **kwargs)` after fusion, and the source of each kernel.");
}

}  // namespace treadle::python
