// Optimizers with PyTorch's update rules, and gradient clipping. `step` can be compiled.
#pragma once

#include <map>
#include <string>

#include "treadle/gradient.h"
#include "treadle/nn/module.h"

namespace treadle::optim {

struct Algorithm;

// Options other than the learning rate, by name. A boolean is 0 or 1.
using Hyperparameters = std::map<std::string, double, std::less<>>;

// A shared handle: copies share their state. A half-precision parameter has float32 moments and a
// float32 master weight, which accumulates updates that are too small for the parameter's dtype.
// Wherever the parameter is assigned another value, the master weight takes that value.
class Optimizer {
 public:
  const Variables& parameters() const;

  Array lr() const;
  // `lr` is a scalar or a one-element array, such as a schedule computed on the device. A compiled
  // step reads it on each call, without being traced again.
  void set_lr(const Array& lr) const;

  // The names are those of the option struct, with "beta1" and "beta2" for `betas`. Values have
  // float32 precision. A compiled step is traced again for each new set of values.
  double get_hyperparameter(std::string_view name) const;
  // Assigns all of `values`, or none if a name is unknown or the result is invalid.
  void set_hyperparameters(const Hyperparameters& values) const;

  // Takes one gradient per parameter, in the order of `parameters()`, and enqueues the update. If
  // `is_absent_gradient(grads[i])`, parameter i keeps its value, moments and step count.
  void step(const Arrays& grads) const;

  // The keys are "lr", the hyperparameters, "step" if the optimizer counts steps, and
  // "state.<index>.<name>", such as "state.0.exp_avg" or "state.0.master_weight".
  StateDict state_dict() const;
  // A hyperparameter that `values` lacks keeps its value. If this throws, no state changes.
  void load_state_dict(const StateDict& values) const;

 protected:
  Optimizer(const Algorithm& algorithm, Variables parameters, double lr,
            const Hyperparameters& hyperparameters);

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

struct SGDOptions {
  double lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0;
  bool nesterov = false;
};
class SGD : public Optimizer {
 public:
  explicit SGD(Variables parameters, const SGDOptions& options = {});
};

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8, weight_decay = 0;
  bool amsgrad = false;
  bool decoupled_weight_decay = false;
};
class Adam : public Optimizer {
 public:
  explicit Adam(Variables parameters, const AdamOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8, weight_decay = 1e-2;
  bool amsgrad = false;
};
class AdamW : public Adam {
 public:
  explicit AdamW(Variables parameters, const AdamWOptions& options = {});
};

// Both clipping functions return an absent gradient unchanged.

// Clamps each element to [-clip_value, clip_value].
Arrays clip_grad_value(const Arrays& grads, double clip_value);

struct ClipResult {
  Arrays grads;
  Array total_norm;  // before clipping
};
// Scales `grads` down so that the norm of their concatenation is at most `max_norm`.
ClipResult clip_grad_norm(const Arrays& grads, double max_norm, double norm_type = 2);

}  // namespace treadle::optim
