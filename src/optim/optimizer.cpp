// The state that all optimizers share: hyperparameters, step counts, moment buffers and master
// weights, with their serialization.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>
#include <utility>

#include "base/check.h"
#include "optim/algorithm.h"
#include "treadle/creation.h"
#include "treadle/elementwise.h"
#include "treadle/manipulation.h"

namespace treadle::optim {
namespace {

using Assignments = std::vector<std::pair<Variable, Array>>;

// Returns the shortest decimal that rounds to the same float32 as `value`. A float32 in a
// checkpoint then restores a hyperparameter exactly, and 1 - 0.999 keeps its double precision.
double round_to_float32_digits(double value) {
  const std::string digits = fmt::format("{}", static_cast<float>(value));
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

DType get_state_dtype(const Array& parameter) { return result_type(parameter.dtype(), float32); }

bool needs_master_weight(const Array& parameter) {
  return get_state_dtype(parameter) != parameter.dtype();
}

// State that may be unused, and is then a constant zero that needs no memory. The variable exists
// from the start, so that a compiled step never creates one.
struct LazyState {
  Variable variable;
  TraceGuardFlag is_written{false};
};

struct ParameterState {
  std::map<std::string_view, LazyState> buffers;
  LazyState skipped_steps;  // the optimizer's step count minus this parameter's
  Variable master_weight;

  // An element of `parameter` differs from its rounded master weight only if it was assigned since
  // the last step. Comparing on the device needs no wait, and also works in a compiled step.
  Array get_value(const Array& parameter) const {
    if (!needs_master_weight(parameter)) return parameter;
    const Array master = master_weight;
    return where(astype(master, parameter.dtype()) == parameter, master,
                 astype(parameter, master.dtype()));
  }
};

}  // namespace

struct Optimizer::State {
  const Algorithm& algorithm;
  Variables parameters;
  Variable lr, step_count;
  std::map<std::string, TraceGuardValue, std::less<>> hyperparameters{};
  std::vector<ParameterState> parameter_states{};

  Device get_device() const { return parameters.front().get().device(); }

  const TraceGuardValue& find_hyperparameter(std::string_view name) const {
    const auto found = hyperparameters.find(name);
    if (found == hyperparameters.end()) {
      throw_error("{}: unknown hyperparameter '{}', expected one of {}", algorithm.name, name,
                  fmt::join(std::views::keys(hyperparameters), ", "));
    }
    return found->second;
  }

  Hyperparameters read_hyperparameters() const {
    Hyperparameters values;
    for (const auto& [name, value] : hyperparameters) values.emplace(name, value.get());
    return values;
  }

  // Returns the current hyperparameters with `changes` applied. Throws if they are invalid.
  Hyperparameters merge_hyperparameters(const Hyperparameters& changes) const {
    Hyperparameters values = read_hyperparameters();
    for (const auto& [name, value] : changes) {
      find_hyperparameter(name);
      if (std::isnan(value)) throw_error("{}: {} must not be NaN", algorithm.name, name);
      values[name] = round_to_float32_digits(value);
    }
    algorithm.validate(values);
    return values;
  }

  void write_hyperparameters(const Hyperparameters& values) const {
    for (const auto& [name, value] : values) hyperparameters.at(name).set(value);
  }

  // Returns a module of the variables that `required` lists, and of the optional ones for which
  // `is_included(key, is_in_use)` holds.
  nn::Module make_module(const RequiredState& required, const auto& is_included) const {
    const nn::Module root;
    root.register_buffer("lr", lr);
    if (required.has_step_count) root.register_buffer("step", step_count);
    const nn::Module children = root.register_module("state", nn::Module());
    for (size_t i = 0; i < parameters.size(); ++i) {
      const ParameterState& state = parameter_states[i];
      const nn::Module child = children.register_module(std::to_string(i), nn::Module());
      const auto add_optional = [&](std::string_view name, const Variable& variable, bool in_use) {
        if (is_included(fmt::format("state.{}.{}", i, name), in_use))
          child.register_buffer(name, variable);
      };
      for (const auto& [name, buffer] : state.buffers) {
        if (std::ranges::contains(required.buffer_names, name)) {
          child.register_buffer(name, buffer.variable);
        } else {
          add_optional(name, buffer.variable, buffer.is_written.get());
        }
      }
      if (required.has_step_count) {
        add_optional("skipped_steps", state.skipped_steps.variable,
                     state.skipped_steps.is_written.get());
      }
      add_optional("master_weight", state.master_weight, needs_master_weight(parameters[i]));
    }
    return root;
  }

  // For hyperparameters that newly require a step count. The next step is the first of each
  // parameter whose buffers are still unwritten, and a later one of the others.
  void start_counting_steps() const {
    step_count.set(ones_like(step_count));
    for (const ParameterState& state : parameter_states) {
      const bool has_history = std::ranges::any_of(
          state.buffers, [](const auto& entry) { return entry.second.is_written.get(); });
      state.skipped_steps.variable.set(full_like(step_count, has_history ? 0 : 1));
      state.skipped_steps.is_written.set(!has_history);
    }
  }

  // Returns the unevaluated new values of one step. Its intermediate arrays are released on return,
  // so that evaluation does not store them.
  Assignments build_step(const Arrays& grads) const {
    const Hyperparameters options = read_hyperparameters();
    const RequiredState required = algorithm.get_required_state(options);
    Assignments assignments;
    std::optional<Array> new_step_count;
    if (required.has_step_count)
      assignments.emplace_back(step_count, new_step_count.emplace(step_count.get() + 1));

    std::vector<size_t> indices;
    std::vector<ParameterUpdate> updates;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const ParameterState& state = parameter_states[i];
      const auto& [skipped_steps, has_skipped] = state.skipped_steps;
      if (is_absent_gradient(grads[i])) {
        if (!new_step_count) continue;
        has_skipped.set(true);
        assignments.emplace_back(skipped_steps, skipped_steps.get() + 1);
        continue;
      }
      const Array value = state.get_value(parameters[i]);
      indices.push_back(i);
      ParameterUpdate& update = updates.emplace_back(value, astype(grads[i], value.dtype()));
      for (const std::string_view name : required.buffer_names)
        update.buffers.emplace(name, state.buffers.at(name).variable);
      if (new_step_count && has_skipped.get())
        update.step_count = *new_step_count - skipped_steps.get();
    }
    algorithm.update(options, lr, new_step_count, updates);

    for (const auto& [i, update] : std::views::zip(indices, updates)) {
      const Array parameter = parameters[i];
      assignments.emplace_back(parameters[i], astype(update.value, parameter.dtype()));
      if (needs_master_weight(parameter))
        assignments.emplace_back(parameter_states[i].master_weight, update.value);
      for (const auto& [name, value] : update.buffers) {
        const LazyState& buffer = parameter_states[i].buffers.at(name);
        buffer.is_written.set(true);
        assignments.emplace_back(buffer.variable, value);
      }
    }
    return assignments;
  }
};

Optimizer::Optimizer(const Algorithm& algorithm, Variables parameters, double lr,
                     const Hyperparameters& hyperparameters) {
  const std::string_view name = algorithm.name;
  if (parameters.empty()) throw_error("{}: there are no parameters to optimize", name);
  check_non_negative(name, "lr", lr);
  const Array zero_count = zeros({}, {int32, parameters.front().get().device()});
  const auto state = std::make_shared<State>(algorithm, std::move(parameters), Variable(0.0F),
                                             nn::make_materialized_variable(zero_count));
  for (const auto& [key, value] : hyperparameters) state->hyperparameters.emplace(key, value);
  const Hyperparameters options = state->merge_hyperparameters(hyperparameters);
  state->write_hyperparameters(options);

  const RequiredState required = algorithm.get_required_state(options);
  std::set<const Variable::Cell*> seen;
  for (const Variable& variable : state->parameters) {
    const size_t index = state->parameter_states.size();
    const Array parameter = variable;
    if (!is_floating(parameter.dtype())) {
      throw_error<TypeError>("{}: parameter {} must have a floating-point dtype, got {}", name,
                             index, parameter.dtype());
    }
    if (!seen.insert(variable.cell().get()).second)
      throw_error("{}: parameter {} is listed twice", name, index);

    const Array zero = zeros_like(parameter, {.dtype = get_state_dtype(parameter)});
    const auto make_variable = [&](bool is_required) {
      // Materialized, so that the first step runs the same kernels as later ones.
      return is_required ? nn::make_materialized_variable(zero) : Variable(zero);
    };
    ParameterState parameter_state{
        {}, {Variable(zero_count)}, make_variable(needs_master_weight(parameter))};
    for (const std::string_view buffer_name : algorithm.buffer_names) {
      parameter_state.buffers.emplace(
          buffer_name,
          LazyState{make_variable(std::ranges::contains(required.buffer_names, buffer_name))});
    }
    state->parameter_states.push_back(std::move(parameter_state));
  }
  state_ = state;
  set_lr(lr);
}

const Variables& Optimizer::parameters() const { return state_->parameters; }

Array Optimizer::lr() const { return state_->lr; }

void Optimizer::set_lr(const Array& lr) const {
  if (lr.size() != 1)
    throw_error("{}: lr must have one element, got shape {}", state_->algorithm.name, lr.shape());
  state_->lr.set(reshape(astype(lr, float32), {}).to_device(state_->get_device()));
}

double Optimizer::get_hyperparameter(std::string_view name) const {
  return state_->find_hyperparameter(name).get();
}

void Optimizer::set_hyperparameters(const Hyperparameters& values) const {
  const auto counts_steps = [&](const Hyperparameters& options) {
    return state_->algorithm.get_required_state(options).has_step_count;
  };
  const Hyperparameters options = state_->merge_hyperparameters(values);
  if (counts_steps(options) && !counts_steps(state_->read_hyperparameters()))
    state_->start_counting_steps();
  state_->write_hyperparameters(options);
}

void Optimizer::step(const Arrays& grads) const {
  const std::string_view name = state_->algorithm.name;
  if (grads.size() != parameters().size())
    throw_error("{}: got {} gradients for {} parameters", name, grads.size(), parameters().size());
  for (size_t i = 0; i < grads.size(); ++i) {
    if (const Shape shape = parameters()[i].get().shape(); grads[i].shape() != shape)
      throw_error("{}: gradient {} has shape {}, expected {}", name, i, grads[i].shape(), shape);
  }
  update_atomically([&] {
    for (auto& [variable, value] : state_->build_step(grads)) variable.set(std::move(value));
  });
}

StateDict Optimizer::state_dict() const {
  const Hyperparameters options = state_->read_hyperparameters();
  const auto is_in_use = [](const std::string&, bool in_use) { return in_use; };
  StateDict values =
      state_->make_module(state_->algorithm.get_required_state(options), is_in_use).state_dict();
  for (const auto& [name, value] : options)
    values.emplace(name, full({}, value, {float32, state_->get_device()}));
  for (size_t i = 0; i < parameters().size(); ++i) {
    if (const auto master = values.find(fmt::format("state.{}.master_weight", i));
        master != values.end())
      master->second = state_->parameter_states[i].get_value(parameters()[i]);
  }
  return values;
}

void Optimizer::load_state_dict(const StateDict& values) const {
  StateDict arrays = values;
  Hyperparameters changes;
  for (const std::string& name : std::views::keys(state_->hyperparameters)) {
    const auto entry = arrays.extract(name);
    if (!entry) continue;
    if (entry.mapped().ndim() != 0)
      throw_error("load_state_dict: {} has shape {}, expected ()", name, entry.mapped().shape());
    changes[name] = entry.mapped().item<double>();
  }
  const Hyperparameters options = state_->merge_hyperparameters(changes);
  // State without hyperparameters has no optional entries. A buffer that the current ones do not
  // require then shows that it was saved with others, and is reported as an unexpected key.
  const auto is_provided = [&](const std::string& key, bool) {
    return !changes.empty() && arrays.contains(key);
  };
  state_->make_module(state_->algorithm.get_required_state(options), is_provided)
      .load_state_dict(arrays);

  state_->write_hyperparameters(options);
  for (size_t i = 0; i < parameters().size(); ++i) {
    const auto reset_if_missing = [&](std::string_view name, const Variable& variable) {
      const bool is_loaded = arrays.contains(fmt::format("state.{}.{}", i, name));
      if (!is_loaded) variable.set(zeros_like(variable));
      return is_loaded;
    };
    const auto& [buffers, skipped_steps, master_weight] = state_->parameter_states[i];
    for (const auto& [name, buffer] : buffers)
      buffer.is_written.set(reset_if_missing(name, buffer.variable));
    skipped_steps.is_written.set(reset_if_missing("skipped_steps", skipped_steps.variable));
    reset_if_missing("master_weight", master_weight);
  }
}

}  // namespace treadle::optim
