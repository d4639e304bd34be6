// The module tree: named parameters, buffers and submodules, as in torch.nn.Module. Derive from
// `Module`, register the members in the constructor, and define a call operator:
//
//   struct Residual : nn::Module {
//     nn::Linear inner = register_module("inner", nn::Linear(64, 64));
//     Array operator()(const Array& x) const { return x + nn::relu(inner(x)); }
//   };
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "treadle/variable.h"

namespace treadle {

namespace nn {

class Module;
using NamedModules = std::vector<std::pair<std::string, Module>>;

// Returns a variable that holds an evaluated copy of `initial_value` in its own buffer, so that the
// first training step runs the same kernels as later steps.
Variable make_materialized_variable(const Array& initial_value);

struct IncompatibleKeys {
  std::vector<std::string> missing_keys, unexpected_keys;
};

// A shared handle: copies share their parameters, buffers, submodules and training flag.
class Module {
 public:
  Module();

  // These four recurse into submodules, and list a tied variable once.
  Variables parameters() const;
  Variables buffers() const;
  NamedVariables named_parameters() const;
  NamedVariables named_buffers() const;
  // Parameters and persistent buffers in PyTorch's order. A tied variable appears under each name.
  NamedVariables named_state() const;

  // The direct submodules, in order of registration. One that is registered under several names
  // appears under each, unless `remove_duplicate`.
  NamedModules named_children(bool remove_duplicate = false) const;
  // This module, named "", and its descendants in pre-order, each once.
  NamedModules named_modules() const;
  // The same modules without their names, each once.
  std::vector<Module> children() const;
  std::vector<Module> modules() const;

  StateDict state_dict() const;
  // Each value is converted to the dtype and device of the variable that it is assigned to. Throws
  // on a shape mismatch and, if `strict`, on a missing or unexpected key; no variable changes then.
  // A tied variable needs only one of its keys, and throws if several have different values. Batch
  // norm's "num_batches_tracked" is optional, and keeps its value if absent.
  IncompatibleKeys load_state_dict(const StateDict& values, bool strict = true) const;

  // `train` and `eval` apply recursively to submodules.
  bool training() const;
  void train(bool mode = true) const;
  void eval() const { train(false); }
  // Sets the training flag of this module only.
  void set_training(bool mode) const;

  // Casts the floating-point parameters and buffers to `dtype`, or moves all of them to `device`.
  void to(DType dtype) const;
  void to(Device device) const;

  // Each replaces any existing member called `name`. A variable that is registered twice is tied.
  Variable register_parameter(std::string_view name, const Variable& parameter) const;
  Variable register_buffer(std::string_view name, const Variable& buffer,
                           bool persistent = true) const;
  template <std::derived_from<Module> Child>
  Child register_module(std::string_view name, Child child) const {
    add_child(name, child);
    return child;
  }
  void unregister(std::string_view name) const;

  // Looks up a parameter or buffer by its dotted name. `at` throws ValueError if there is none.
  std::optional<Variable> find(std::string_view name) const;
  Variable at(std::string_view name) const;

 private:
  struct State;
  void add_child(std::string_view name, const Module& child) const;

  std::shared_ptr<State> state_;
};

}  // namespace nn
}  // namespace treadle
