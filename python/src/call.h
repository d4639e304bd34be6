// Pytree flattening for `compile`: adapts a Python call to a function from flat arrays to flat
// arrays.
#pragma once

#include <unordered_map>

#include "binding.h"
#include "treadle/compile.h"

namespace treadle::python {

// Replaces an array leaf in the pytree that a function returned.
struct LeafRef {
  bool is_argument;  // an argument is returned as the caller's original object
  size_t index;      // into the call's arrays if `is_argument`, otherwise into the outputs
};

// The structure needed to unflatten a trace's outputs.
struct TreeDef {
  nb::handle tree;  // with LeafRef leaves; the owner of the trace keeps it alive
  std::vector<size_t>
      mutated_indices;  // arguments that were assigned to; their values are the last outputs
};

inline bool is_same_array(const Array& a, const Array& b) { return &a.state() == &b.state(); }

class FlattenedCall {
 public:
  // If `array`, which the function captures, is also an argument, makes the argument's placeholder
  // share its variable, so that each sees assignments to the other.
  using ShareArgument = std::function<void(nb::handle array)>;
  // Returns `f(*args, **kwargs)`.
  using Invoke = std::function<nb::object(nb::handle f, nb::handle args, nb::handle kwargs,
                                          const ShareArgument& share_argument)>;
  struct TracedOutputs {
    Outputs outputs;
    nb::object tree;  // owns the tree of the TreeDef in `outputs.structure`
  };

  FlattenedCall(nb::handle f, nb::handle args, nb::handle kwargs);

  // The trace cache key: everything except the values, shapes and dtypes of the arrays.
  nb::tuple get_signature() const { return nb::tuple(signature_tokens_); }
  // The objects that the signature identifies by address. They must outlive any use of it.
  const std::vector<nb::handle>& get_identity_keys() const { return identity_keys_; }
  // The leaves that may have mutable state of their own: all but arrays, numbers, strings and None.
  const std::vector<nb::handle>& get_objects() const { return objects_; }
  const std::vector<nb::object>& get_arrays() const { return arrays_; }

  Arrays get_inputs() const;
  // Calls the function with its arrays replaced by the first elements of `inputs`.
  TracedOutputs trace_function(const Arrays& inputs, const Invoke& invoke = {}) const;
  // Replays the function's assignments to its arguments, and returns its result as a pytree.
  nb::object unflatten_outputs(const Outputs& outputs) const;

 private:
  void add_array(nb::handle leaf);
  void add_constant(nb::handle leaf);

  nb::handle f_, args_, kwargs_;
  nb::list signature_tokens_;
  std::vector<nb::object> arrays_;  // deduplicated; includes parameters and other libraries' arrays
  std::unordered_map<PyObject*, size_t> array_indices_;
  std::vector<nb::handle> identity_keys_, objects_;
};

}  // namespace treadle::python
