#include "call.h"

#include "casters.h"
#include "host.h"
#include "revision.h"
#include "tree.h"

namespace treadle::python {
namespace {

// Parameters are not trace inputs: the function receives the object itself, and the trace tracks
// its variable.
bool is_input(nb::handle array) { return !is_parameter(array); }

bool is_immutable(nb::handle leaf) {
  return leaf.is_none() || PyUnicode_CheckExact(leaf.ptr()) || is_number(leaf);
}

// An unhashable object, such as a plain dataclass, has no value to key by. Guards cover its
// contents.
bool is_keyed_by_identity(PyTypeObject* type) {
  return (type->tp_hash == PyBaseObject_Type.tp_hash ||
          type->tp_hash == PyObject_HashNotImplemented) &&
         PyType_SUPPORTS_WEAKREFS(type) != 0;
}

// Whether `leaf` is an array of Treadle, NumPy or a library that supports DLPack.
bool is_any_array(nb::handle leaf) {
  if (is_array(leaf) || nb::isinstance(leaf, get_numpy().ndarray)) return true;
  static const nb::handle name = PyUnicode_InternFromString("__dlpack__");
  return !is_immutable(leaf) && _PyType_Lookup(Py_TYPE(leaf.ptr()), name.ptr()) != nullptr;
}

}  // namespace

FlattenedCall::FlattenedCall(nb::handle f, nb::handle args, nb::handle kwargs)
    : f_(f), args_(args), kwargs_(kwargs) {
  const Visitor leaf = [this](nb::handle node) {
    if (is_any_array(node)) return add_array(node);
    add_constant(node);
  };
  const Visitor visit_container = [this](nb::handle node) {
    signature_tokens_.append(node.type());
    signature_tokens_.append(nb::len(node));
    if (!PyDict_Check(node.ptr())) return;
    for (const nb::handle key : node) add_constant(key);
  };
  for_each_leaf(args, leaf, visit_container);
  if (nb::len(kwargs) > 0) for_each_leaf(kwargs, leaf, visit_container);
}

// Every other token sequence begins with a type, so an array's index is unambiguous.
void FlattenedCall::add_array(nb::handle leaf) {
  const auto [entry, is_new] = array_indices_.try_emplace(leaf.ptr(), arrays_.size());
  if (is_new) arrays_.push_back(nb::borrow(leaf));
  if (is_input(leaf)) return signature_tokens_.append(entry->second);
  add_constant(leaf);
}

void FlattenedCall::add_constant(nb::handle leaf) {
  PyTypeObject* const type = Py_TYPE(leaf.ptr());
  signature_tokens_.append(leaf.type());
  if (!is_immutable(leaf) && !is_parameter(leaf)) objects_.push_back(leaf);
  if (is_number(leaf) && !PyLong_Check(leaf.ptr())) {
    signature_tokens_.append(
        nb::repr(leaf));  // as a repr, NaN equals itself and -0.0 differs from 0.0
  } else if (is_parameter(leaf) || is_keyed_by_identity(type)) {
    // Key by address: a strong reference would keep a model alive as long as the compiled function.
    signature_tokens_.append(reinterpret_cast<std::uintptr_t>(leaf.ptr()));
    identity_keys_.push_back(leaf);
  } else {
    signature_tokens_.append(leaf);
  }
}

Arrays FlattenedCall::get_inputs() const {
  Arrays inputs;
  for (const nb::object& array : arrays_) {
    if (is_input(array)) inputs.push_back(load<Array>(array));
  }
  return inputs;
}

FlattenedCall::TracedOutputs FlattenedCall::trace_function(const Arrays& inputs,
                                                           const Invoke& invoke) const {
  const TracedFunctionScope traced_scope;
  std::vector<nb::object> placeholders;
  placeholders.reserve(arrays_.size());
  auto input = inputs.begin();
  for (const nb::object& array : arrays_)
    placeholders.push_back(is_input(array) ? nb::cast(*input++) : array);
  const auto substitute = [&](nb::handle leaf) {
    const auto found = array_indices_.find(leaf.ptr());
    return found != array_indices_.end() ? placeholders[found->second] : nb::borrow(leaf);
  };
  const nb::object args = map_leaves(args_, substitute);
  const nb::object kwargs = map_leaves(kwargs_, substitute);
  const FlattenedCall before(f_, args, kwargs);
  const auto share_argument = [&](nb::handle array) {
    const auto found = array_indices_.find(array.ptr());
    if (found == array_indices_.end() || !is_input(array)) return;
    auto& placeholder = nb::cast<Variable&>(placeholders[found->second]);
    const auto& captured = nb::cast<const Variable&>(array);
    captured.set(placeholder.get());
    placeholder = captured;
  };
  const nb::object result =
      invoke ? invoke(f_, args, kwargs, share_argument) : call_python(f_, args, kwargs);
  if (const FlattenedCall after(f_, args, kwargs);
      after.array_indices_ != before.array_indices_ ||
      !after.signature_tokens_.equal(before.signature_tokens_)) {
    throw ValueError(
        "compile: the function mutates a list or dict argument, which a replay cannot repeat: "
        "return a new container, or assign into its arrays with [...]");
  }

  Outputs outputs;
  const nb::object tree = map_leaves(result, [&](nb::handle leaf) {
    if (!is_array(leaf)) return nb::borrow(leaf);
    const auto found = before.array_indices_.find(leaf.ptr());
    if (found != before.array_indices_.end() && is_array(arrays_[found->second]))
      return nb::cast(LeafRef{true, found->second});
    outputs.arrays.push_back(load<Array>(leaf));
    return nb::cast(LeafRef{false, outputs.arrays.size() - 1});
  });
  const auto tree_def = std::make_shared<TreeDef>(TreeDef{tree, {}});
  input = inputs.begin();
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!is_input(arrays_[i])) continue;
    if (const Array current_value = load<Array>(placeholders[i]);
        !is_same_array(current_value, *input++)) {
      tree_def->mutated_indices.push_back(i);
      outputs.arrays.push_back(current_value);
    }
  }
  outputs.structure = tree_def;
  return {std::move(outputs), tree};
}

nb::object FlattenedCall::unflatten_outputs(const Outputs& outputs) const {
  const auto& tree_def = *static_cast<const TreeDef*>(outputs.structure.get());
  auto value = outputs.arrays.end() - std::ssize(tree_def.mutated_indices);
  for (const size_t index : tree_def.mutated_indices) {
    if (const nb::object& array = arrays_[index]; is_array(array)) {
      nb::cast<const Variable&>(array).set(*value++);
    } else {
      array[nb::ellipsis()] = to_numpy(*value++);
    }
  }
  return map_leaves(tree_def.tree, [&](nb::handle leaf) {
    if (!nb::isinstance<LeafRef>(leaf)) return nb::borrow(leaf);
    const auto [is_argument, index] = nb::cast<LeafRef>(leaf);
    return is_argument ? arrays_[index] : nb::cast(outputs.arrays[index]);
  });
}

}  // namespace treadle::python
