// The update rules of SGD, Adam and AdamW.
#include <array>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "optim/algorithm.h"
#include "treadle/elementwise.h"

namespace treadle::optim {

void check_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (!(value >= 0)) throw_error("{}: {} must be >= 0, got {}", optimizer, option, value);
}

namespace {

void validate_sgd(const Hyperparameters& options) {
  const double momentum = options.at("momentum"), dampening = options.at("dampening");
  check_non_negative("SGD", "momentum", momentum);
  check_non_negative("SGD", "weight_decay", options.at("weight_decay"));
  if (options.at("nesterov") != 0 && (momentum == 0 || dampening != 0)) {
    throw_error(
        "SGD: nesterov requires momentum > 0 and dampening == 0, got momentum={} and dampening={}",
        momentum, dampening);
  }
}

RequiredState get_sgd_state(const Hyperparameters& options) {
  if (options.at("momentum") == 0) return {};
  // PyTorch skips dampening in the first step, which is the only reason that SGD counts steps.
  return {options.at("dampening") != 0, {"momentum_buffer"}};
}

void update_sgd(const Hyperparameters& options, const Array& lr,
                const std::optional<Array>& step_count, std::span<ParameterUpdate> updates) {
  const double momentum = options.at("momentum"), weight_decay = options.at("weight_decay");
  const bool nesterov = options.at("nesterov") != 0;
  const auto compute_gradient_scale = [&](const Array& count) {
    return where(count == 1, 1.0, 1 - options.at("dampening"));
  };
  const std::optional<Array> shared_scale = step_count.transform(compute_gradient_scale);
  for (auto& [value, gradient, buffers, own_step_count] : updates) {
    Array g = weight_decay != 0 ? gradient + value * weight_decay : gradient;
    if (momentum != 0) {
      const std::optional<Array> scale =
          own_step_count ? compute_gradient_scale(*own_step_count) : shared_scale;
      Array& momentum_buffer = buffers.at("momentum_buffer");
      momentum_buffer = momentum_buffer * momentum + (scale ? g * *scale : g);
      g = nesterov ? g + momentum_buffer * momentum : momentum_buffer;
    }
    value -= g * lr;
  }
}

void validate_adam(const Hyperparameters& options) {
  const double beta1 = options.at("beta1"), beta2 = options.at("beta2");
  const auto is_valid_beta = [](double beta) { return beta >= 0 && beta < 1; };
  if (!is_valid_beta(beta1) || !is_valid_beta(beta2))
    throw_error("Adam: betas must be in [0, 1), got ({}, {})", beta1, beta2);
  check_non_negative("Adam", "eps", options.at("eps"));
  check_non_negative("Adam", "weight_decay", options.at("weight_decay"));
}

RequiredState get_adam_state(const Hyperparameters& options) {
  RequiredState state{true, {"exp_avg", "exp_avg_sq"}};
  if (options.at("amsgrad") != 0) state.buffer_names.emplace_back("max_exp_avg_sq");
  return state;
}

// Computes 1 - beta^step_count with expm1. Cancellation would lose four digits in the first steps.
Array compute_bias_correction(double beta, const Array& step_count) {
  return -expm1(step_count * std::log(beta));
}

void update_adam(const Hyperparameters& options, const Array& lr,
                 const std::optional<Array>& step_count, std::span<ParameterUpdate> updates) {
  const double beta1 = options.at("beta1"), beta2 = options.at("beta2"), eps = options.at("eps");
  const double weight_decay = options.at("weight_decay");
  const bool amsgrad = options.at("amsgrad") != 0;
  const bool is_decoupled = options.at("decoupled_weight_decay") != 0;
  const auto compute_factors = [&](const Array& count) {
    return std::pair{lr / compute_bias_correction(beta1, count),
                     rsqrt(compute_bias_correction(beta2, count))};
  };
  const auto shared_factors = compute_factors(*step_count);
  const Array decay = lr * weight_decay;
  for (auto& [value, gradient, buffers, own_step_count] : updates) {
    const auto [step_size, inverse_sqrt_correction] =
        own_step_count ? compute_factors(*own_step_count) : shared_factors;
    Array g = gradient;
    if (weight_decay != 0 && is_decoupled) {
      value -= value * decay;
    } else if (weight_decay != 0) {
      g += value * weight_decay;
    }
    Array& exp_avg = buffers.at("exp_avg");
    Array& exp_avg_sq = buffers.at("exp_avg_sq");
    exp_avg = exp_avg * beta1 + g * (1 - beta1);
    exp_avg_sq = exp_avg_sq * beta2 + g * (1 - beta2) * g;
    Array& second_moment = amsgrad ? buffers.at("max_exp_avg_sq") : exp_avg_sq;
    if (amsgrad) second_moment = maximum(second_moment, exp_avg_sq);
    value -= exp_avg * step_size / (sqrt(second_moment) * inverse_sqrt_correction + eps);
  }
}

constexpr std::array<std::string_view, 1> sgd_buffers{"momentum_buffer"};
constexpr std::array<std::string_view, 3> adam_buffers{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
constexpr Algorithm sgd{"SGD", sgd_buffers, validate_sgd, get_sgd_state, update_sgd};
constexpr Algorithm adam{"Adam", adam_buffers, validate_adam, get_adam_state, update_adam};

}  // namespace

SGD::SGD(Variables parameters, const SGDOptions& options)
    : Optimizer(sgd, std::move(parameters), options.lr,
                {{"momentum", options.momentum},
                 {"dampening", options.dampening},
                 {"weight_decay", options.weight_decay},
                 {"nesterov", options.nesterov}}) {}

Adam::Adam(Variables parameters, const AdamOptions& options)
    : Optimizer(adam, std::move(parameters), options.lr,
                {{"beta1", options.betas.first},
                 {"beta2", options.betas.second},
                 {"eps", options.eps},
                 {"weight_decay", options.weight_decay},
                 {"amsgrad", options.amsgrad},
                 {"decoupled_weight_decay", options.decoupled_weight_decay}}) {}

AdamW::AdamW(Variables parameters, const AdamWOptions& options)
    : Adam(std::move(parameters),
           {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, true}) {}

}  // namespace treadle::optim
