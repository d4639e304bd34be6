// An optimization algorithm, as pure functions. `Optimizer` owns the state that they transform.
#pragma once

#include <span>

#include "treadle/optim.h"

namespace treadle::optim {

// The state of one parameter during a step. `value`, `gradient` and `buffers` are at least float32.
struct ParameterUpdate {
  Array value, gradient;
  std::map<std::string_view, Array> buffers{};
  // Set if the parameter has skipped steps, and so lags the optimizer's step count.
  std::optional<Array> step_count{};
};

// The state that an algorithm needs for given hyperparameters.
struct RequiredState {
  bool has_step_count = false;
  std::vector<std::string_view> buffer_names;
};

struct Algorithm {
  std::string_view name;
  // The per-parameter buffers that any hyperparameters can require. They start as zeros.
  std::span<const std::string_view> buffer_names;
  // Throws ValueError if the hyperparameters are invalid.
  void (*validate)(const Hyperparameters&);
  RequiredState (*get_required_state)(const Hyperparameters&);
  // Replaces the value and buffers of each update. `step_count` includes this step, and is set if
  // the algorithm requires it.
  void (*update)(const Hyperparameters&, const Array& lr, const std::optional<Array>& step_count,
                 std::span<ParameterUpdate> updates);
};

void check_non_negative(std::string_view optimizer, std::string_view option, double value);

}  // namespace treadle::optim
