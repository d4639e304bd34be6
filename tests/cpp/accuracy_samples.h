// Inputs for the accuracy test of the scalar functions, for `T` = float and double.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

namespace treadle::tests {

template <class T>
using Point = std::array<T, 3>;  // the arguments of one call

template <class T>
class Sampler {
  using Limits = std::numeric_limits<T>;
  static constexpr bool is_double = std::same_as<T, double>;
  static constexpr int digits = Limits::digits;
  static constexpr int min_exponent = Limits::min_exponent - 1,
                       max_exponent = Limits::max_exponent - 1;

 public:
  using Region = Point<T> (Sampler::*)();

  // The ill-conditioned regions of the functions.
  Point<T> sample_near_one() {
    const double one = sample_log_uniform(0, 0);
    return make_point(one + sample_log_uniform(-digits - 1, 0));
  }
  Point<T> sample_exp_domain() { return make_point(sample_symmetric(is_double ? 750 : 105)); }
  Point<T> sample_near_half_pi_multiple() {
    return make_point(std::round(sample_log_uniform(0, digits)) * std::numbers::pi / 2);
  }
  Point<T> sample_normal_tails() { return make_point(sample_symmetric(is_double ? 40 : 14)); }
  Point<T> sample_similar_magnitudes() {
    const double x = sample_log_uniform(min_exponent, max_exponent);
    return make_point(x, x * sample_log_uniform(-2, 2));
  }
  Point<T> sample_near_multiples() {
    const auto y = static_cast<T>(sample_log_uniform(min_exponent, max_exponent - digits - 3));
    return make_point(y * std::round(sample_log_uniform(0, digits + 2)), y);
  }
  Point<T> sample_finite_powers() {
    const auto x = static_cast<T>(std::exp2(sample_log_uniform(2 - digits, is_double ? 10 : 7)));
    return make_point(x, sample_symmetric(max_exponent + 3) / std::log2(double{x}));
  }
  Point<T> sample_cancellation() {
    const double x = sample_log_uniform(min_exponent, max_exponent);
    const double y = sample_log_uniform(min_exponent, max_exponent);
    return make_point(x, y, -x * y * (1 + sample_log_uniform(-digits - 6, 0)));
  }

  // Includes the range limits of exp and cosh, and the values nearest to a multiple of pi / 2.
  static std::vector<T> list_special_values() {
    std::vector<T> values{0,
                          Limits::min() / 128,
                          Limits::min(),
                          static_cast<T>(0.1),
                          0.5,
                          1 - Limits::epsilon() / 2,
                          1,
                          1 + Limits::epsilon(),
                          1.5,
                          2,
                          3,
                          10,
                          128,
                          1000,
                          1 / Limits::epsilon() + 1,
                          2 / Limits::epsilon(),
                          Limits::max(),
                          Limits::infinity(),
                          Limits::quiet_NaN()};
    if constexpr (is_double) {
      values.insert(values.end(),
                    {Limits::denorm_min(), 1e-200, 708.3964185322641, 709.782712893384,
                     709.7827128933841, 710.4758600739439, 710.475860073944, 45.553093477052,
                     0x1.6ac5b262ca1ffp849, 6e307, 1.2e308});
    } else {
      values.insert(values.end(), {1e-30F, 87.33654F, 87.33655F, 88.72283F, 88.72284F, 89.415985F,
                                   89.41599F, 252.89821F, 7.729179e28F, 1e38F, 2e38F});
    }
    for (const T x : std::vector(values)) values.push_back(-x);
    return values;
  }

  // Every combination of special values, then random points, a quarter of them from `region`.
  std::vector<Point<T>> sample_inputs(int arity, Region region) {
    std::vector<Point<T>> points{Point<T>{}};
    const std::vector<T> special_values = list_special_values();
    for (int i = 0; i < arity; ++i) {
      for (Point<T> point : std::exchange(points, {})) {
        for (const T special : special_values) {
          point.at(i) = special;
          points.push_back(point);
        }
      }
    }
    for (int i = 0; i < (is_double ? 1 << 15 : 1 << 17); ++i) {
      for (T& x : points.emplace_back()) x = std::bit_cast<T>(sample_bits());
      for (T& x : points.emplace_back())
        x = static_cast<T>(sample_log_uniform(-digits - 2, digits - 6));
      for (T& x : points.emplace_back()) x = static_cast<T>(sample_symmetric(4));
      points.push_back((this->*region)());
    }
    return points;
  }

 private:
  static Point<T> make_point(double x, double y = 0, double z = 0) {
    return {static_cast<T>(x), static_cast<T>(y), static_cast<T>(z)};
  }
  auto sample_bits() {
    const auto high = static_cast<std::uint32_t>(engine_());
    if constexpr (is_double) {
      return std::uint64_t{high} << 32U | static_cast<std::uint32_t>(engine_());
    } else {
      return high;
    }
  }
  double sample_uniform(double low, double high) {
    return low +
           (high - low) * std::ldexp(static_cast<double>(sample_bits()), is_double ? -64 : -32);
  }
  double sample_symmetric(double bound) { return sample_uniform(-bound, bound); }
  // Random sign, with log2 of the magnitude uniform in [low, high).
  double sample_log_uniform(double low, double high) {
    const double magnitude = std::exp2(sample_uniform(low, high));
    return engine_() % 2 == 0 ? magnitude : -magnitude;
  }

  std::mt19937 engine_{1};
};

}  // namespace treadle::tests
