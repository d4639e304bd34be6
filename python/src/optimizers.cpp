#include <algorithm>
#include <array>

#include "casters.h"
#include "treadle/optim.h"
#include "tree.h"

namespace treadle::python {
namespace {

using namespace optim;
using Betas = std::pair<double, double>;

template <class T>
using Self = nb::pointer_and_handle<T>;

// Accepts a pytree, or any iterable of pytrees.
nb::object to_tree(const nb::iterable& items) {
  return PyDict_Check(items.ptr()) || is_array(items) ? nb::object(items) : nb::list(items);
}

void set_attribute_unchecked(nb::handle object, const nb::str& name, nb::handle value) {
  if (PyObject_GenericSetAttr(object.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
}

// Rejects a name that the class lacks, such as a misspelled hyperparameter. An instance of a Python
// subclass may have attributes of its own.
void set_attribute(nb::handle self, const nb::str& name, nb::handle value) {
  const std::array<nb::handle, 3> bound_types{nb::type<SGD>(), nb::type<Adam>(), nb::type<AdamW>()};
  if (std::ranges::contains(bound_types, self.type().ptr(), &nb::handle::ptr) &&
      !nb::hasattr(self.type(), name)) {
    throw nb::attribute_error(nb::str("'{}' object has no attribute '{}'")
                                  .format(self.type().attr("__name__"), name)
                                  .c_str());
  }
  set_attribute_unchecked(self, name, value);
}

template <class Value, class Class>
void bind_hyperparameter(Class& optimizer_class, const char* name, const char* doc) {
  using T = Class::Type;
  optimizer_class.def_prop_rw(
      name, [name](const T& self) { return static_cast<Value>(self.get_hyperparameter(name)); },
      [name](const T& self, Value value) { self.set_hyperparameters({{name, value}}); }, doc);
}

template <class T, class Options>
void construct_optimizer(Self<T> self, const nb::iterable& params, const Options& options) {
  Variables variables;
  const nb::object parameter_tree = map_leaves(to_tree(params), [&](nb::handle leaf) -> nb::object {
    if (!is_array(leaf)) {
      throw TypeError("optimizer: params must contain arrays, got " + get_type_name(leaf) +
                      "; parameter groups are not supported: use one optimizer per group");
    }
    variables.push_back(nb::cast<Variable>(leaf));
    return nb::none();
  });
  set_attribute_unchecked(self.h, nb::str("_parameter_tree"), parameter_tree);
  new (self.p) T(std::move(variables), options);
}

// Visits the gradients in parameter order, matching by key where both containers are dicts.
void for_each_gradient(nb::handle parameter_tree, nb::handle grads, const Visitor& visit) {
  if (grads.is_none()) {
    for_each_leaf(parameter_tree, visit);  // its leaves are None
  } else if (PyDict_Check(parameter_tree.ptr()) && PyDict_Check(grads.ptr())) {
    if (!parameter_tree.attr("keys")().equal(grads.attr("keys")())) {
      throw ValueError(nb::str("step: the gradients have the keys {}, but the parameters have {}")
                           .format(nb::list(grads), nb::list(parameter_tree))
                           .c_str());
    }
    for (const nb::handle key : parameter_tree)
      for_each_gradient(parameter_tree[key], grads[key], visit);
  } else if (is_container(parameter_tree) && is_container(grads) &&
             nb::len(parameter_tree) == nb::len(grads)) {
    const nb::list parameter_children(get_children(parameter_tree));
    size_t index = 0;
    for (const nb::handle gradient_child : get_children(grads))
      for_each_gradient(parameter_children[index++], gradient_child, visit);
  } else {
    for_each_leaf(grads, visit);
  }
}

void run_step(Self<Optimizer> self, const nb::iterable& tree) {
  const Variables& parameters = self.p->parameters();
  Arrays grads;
  for_each_gradient(self.h.attr("_parameter_tree"), to_tree(tree), [&](nb::handle leaf) {
    // If there are too many gradients, `step` reports it.
    const Variable& parameter = parameters[std::min(grads.size(), parameters.size() - 1)];
    grads.push_back(leaf.is_none() ? make_absent_gradient(parameter) : load<Array>(leaf));
  });
  const GilRelease released;
  self.p->step(grads);
}

}  // namespace

void bind_optimizers(nb::module_ module) {
  nb::class_<Optimizer>(module, "Optimizer", nb::dynamic_attr(),
                        "Base class of the optimizers, which update parameters in place.")
      .def("__setattr__", set_attribute, "name"_a, "value"_a.none(),
           "Raises AttributeError for an unknown name.")
      .def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr,
                   "The learning rate. A compiled step reads its current value on each call.")
      .def("step", run_step, "grads"_a,
           "Takes a gradient for each parameter, in the same order or, in dicts, by key. Skips a "
           "parameter whose gradient is None, or that the differentiated function did not depend "
           "on.")
      .def("state_dict", &Optimizer::state_dict,
           "The hyperparameters, step counts, moments and master weights, as a flat dict.")
      .def("load_state_dict", &Optimizer::load_state_dict, "state_dict"_a, WithoutGil(),
           "Restores a `state_dict`. If it raises, no state changes.");

  nb::class_<SGD, Optimizer> sgd(module, "SGD",
                                 "Gradient descent, with momentum and L2 weight decay.");
  sgd.def(
      "__init__",
      [](Self<SGD> self, const nb::iterable& params, double lr, double momentum, double dampening,
         double weight_decay, bool nesterov) {
        construct_optimizer(self, params,
                            SGDOptions{lr, momentum, dampening, weight_decay, nesterov});
      },
      "params"_a, "lr"_a = 1e-3, "momentum"_a = 0.0, "dampening"_a = 0.0, "weight_decay"_a = 0.0,
      "nesterov"_a = false);
  bind_hyperparameter<double>(sgd, "momentum", "The decay factor of the momentum buffer.");
  bind_hyperparameter<double>(sgd, "dampening", "The buffer accumulates (1 - dampening) * grad.");
  bind_hyperparameter<double>(sgd, "weight_decay", "The coefficient of the L2 penalty.");
  bind_hyperparameter<bool>(sgd, "nesterov", "Whether to use Nesterov momentum.");

  nb::class_<Adam, Optimizer> adam(module, "Adam",
                                   "Adam, whose weight decay is added to the gradient.");
  adam.def(
      "__init__",
      [](Self<Adam> self, const nb::iterable& params, double lr, Betas betas, double eps,
         double weight_decay, bool amsgrad) {
        construct_optimizer(self, params, AdamOptions{lr, betas, eps, weight_decay, amsgrad});
      },
      "params"_a, "lr"_a = 1e-3, "betas"_a = Betas(0.9, 0.999), "eps"_a = 1e-8,
      "weight_decay"_a = 0.0, "amsgrad"_a = false);
  adam.def_prop_rw(
      "betas",
      [](const Adam& self) {
        return Betas(self.get_hyperparameter("beta1"), self.get_hyperparameter("beta2"));
      },
      [](const Adam& self, Betas betas) {
        self.set_hyperparameters({{"beta1", betas.first}, {"beta2", betas.second}});
      },
      "The decay factors of the first and second moments.");
  bind_hyperparameter<double>(adam, "eps", "The term that is added to the denominator.");
  bind_hyperparameter<double>(adam, "weight_decay", "The coefficient of weight decay.");
  bind_hyperparameter<bool>(adam, "amsgrad", "Whether to use the maximum second moment so far.");
  bind_hyperparameter<bool>(adam, "decoupled_weight_decay",
                            "Whether to decay weights as AdamW does.");

  nb::class_<AdamW, Adam>(module, "AdamW", "Adam with decoupled weight decay.")
      .def(
          "__init__",
          [](Self<AdamW> self, const nb::iterable& params, double lr, Betas betas, double eps,
             double weight_decay, bool amsgrad) {
            construct_optimizer(self, params, AdamWOptions{lr, betas, eps, weight_decay, amsgrad});
          },
          "params"_a, "lr"_a = 1e-3, "betas"_a = Betas(0.9, 0.999), "eps"_a = 1e-8,
          "weight_decay"_a = 1e-2, "amsgrad"_a = false);

  module.def("clip_grad_value", clip_grad_value);
  module.def("clip_grad_norm", [](const Arrays& grads, double max_norm, double norm_type) {
    const ClipResult clipped = clip_grad_norm(grads, max_norm, norm_type);
    return std::pair(clipped.grads, clipped.total_norm);
  });
}

}  // namespace treadle::python
