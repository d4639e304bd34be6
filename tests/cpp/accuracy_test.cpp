// Accuracy of the scalar math functions in float32 and float64, against <cmath> in long double.
// Prints each max error in ulp.
#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <functional>
#include <string>

#include "accuracy_samples.h"
#include "default_limits_device.h"
#include "treadle/treadle.h"

namespace {

namespace tr = treadle;
using ArrayRef = const tr::Array&;
using Exact = long double;
using tr::tests::Point;
using tr::tests::Sampler;

template <class T>
constexpr T min_normal = std::numeric_limits<T>::min();

template <class T>
constexpr tr::DType dtype_of = std::same_as<T, float> ? tr::float32 : tr::float64;
template <class T>
tr::Array upload(const std::vector<T>& values, tr::Device device = tr::default_device()) {
  return tr::asarray(values, {std::ssize(values)}, {.dtype = dtype_of<T>, .device = device});
}

// NumPy's definitions. Its quotient is rounded to `T` at each step.
Exact floored_remainder(Exact x, Exact y) {
  const Exact truncated_remainder = std::fmod(x, y);
  return truncated_remainder == 0
             ? std::copysign(Exact{0}, y)
             : truncated_remainder + ((truncated_remainder < 0) != (y < 0) ? y : 0);
}
template <class T>
Exact floored_quotient(Exact x, Exact y) {
  if (y == 0) return x / y;
  const auto truncated_remainder = static_cast<T>(std::fmod(x, y));
  T quotient = (static_cast<T>(x) - truncated_remainder) / static_cast<T>(y);
  if (std::isinf(quotient)) return x / y;
  if (truncated_remainder != 0 && (truncated_remainder < 0) != (y < 0)) quotient -= 1;
  if (quotient == 0) return std::copysign(Exact{0}, x / y);
  return std::floor(quotient) + (quotient - std::floor(quotient) > 0.5F ? 1.0F : 0.0F);
}

// The exponential in logaddexp, and the gates of silu and gelu, are zero where they are subnormal.
template <class T>
Exact flush_subnormal(Exact x) {
  return x < min_normal<T> ? 0 : x;
}
template <class T>
Exact log_add_exp(Exact x, Exact y) {
  if (x == y) return x + std::numbers::ln2_v<Exact>;
  return std::max(x, y) + std::log1p(flush_subnormal<T>(std::exp(-std::abs(x - y))));
}
Exact logistic(Exact x) { return 1 / (1 + std::exp(-x)); }
template <class T>
Exact gelu(Exact x) {
  // erfc amplifies the rounding error of its argument by x^2, so correct for it to first order.
  constexpr Exact high = 0x1.6a09e667f3bcdp-1L, low = -4.8336466567264565186e-17L;  // sqrt(1/2)
  const Exact z = -x * (high + low);
  const Exact z_error = std::abs(x) < 40 ? std::fma(-x, high, -z) - x * low : 0;
  return x * flush_subnormal<T>(std::erfc(z) / 2 -
                                z_error * std::exp(-z * z) * std::numbers::inv_sqrtpi_v<Exact>);
}
template <class T>
Exact silu(Exact x) {
  return x * flush_subnormal<T>(logistic(x));
}

template <class T>
struct Function {
  using Region = Sampler<T>::Region;

  Function(const char* function_name, tr::Array (*f)(ArrayRef), Exact (*reference)(Exact),
           Region sampled_region = &Sampler<T>::sample_near_one)
      : name(function_name),
        arity(1),
        device([f](ArrayRef x, ArrayRef, ArrayRef) { return f(x); }),
        exact([reference](Exact x, Exact, Exact) { return reference(x); }),
        region(sampled_region) {}
  Function(const char* function_name, tr::Array (*f)(ArrayRef, ArrayRef),
           Exact (*reference)(Exact, Exact),
           Region sampled_region = &Sampler<T>::sample_similar_magnitudes)
      : name(function_name),
        arity(2),
        device([f](ArrayRef x, ArrayRef y, ArrayRef) { return f(x, y); }),
        exact([reference](Exact x, Exact y, Exact) { return reference(x, y); }),
        region(sampled_region) {}
  Function(const char* function_name, tr::Array (*f)(ArrayRef, ArrayRef, ArrayRef),
           Exact (*reference)(Exact, Exact, Exact), Region sampled_region)
      : name(function_name), arity(3), device(f), exact(reference), region(sampled_region) {}

  std::string name;
  int arity;
  std::function<tr::Array(ArrayRef, ArrayRef, ArrayRef)> device;
  std::function<Exact(Exact, Exact, Exact)> exact;
  Region region;
};

template <class T>
void PrintTo(const Function<T>& f, std::ostream* stream) {
  *stream << f.name;
}

template <class T>
std::vector<Function<T>> list_functions() {
  return {
      {"divide", tr::divide, [](Exact x, Exact y) { return x / y; }},
      {"reciprocal", tr::reciprocal, [](Exact x) { return 1 / x; }},
      {"floor_divide", tr::floor_divide, floored_quotient<T>, &Sampler<T>::sample_near_multiples},
      {"remainder", tr::remainder, floored_remainder, &Sampler<T>::sample_near_multiples},
      {"fma", tr::fma, std::fma, &Sampler<T>::sample_cancellation},
      {"sqrt", tr::sqrt, std::sqrt},
      {"rsqrt", tr::rsqrt, [](Exact x) { return 1 / std::sqrt(x); }},
      {"hypot", tr::hypot, std::hypot},
      {"pow", tr::pow, std::pow, &Sampler<T>::sample_finite_powers},
      {"exp", tr::exp, std::exp, &Sampler<T>::sample_exp_domain},
      {"expm1", tr::expm1, std::expm1, &Sampler<T>::sample_exp_domain},
      {"log", tr::log, std::log},
      {"log1p", tr::log1p, std::log1p},
      {"log2", tr::log2, std::log2},
      {"log10", tr::log10, std::log10},
      {"logaddexp", tr::logaddexp, log_add_exp<T>},
      {"sin", tr::sin, std::sin, &Sampler<T>::sample_near_half_pi_multiple},
      {"cos", tr::cos, std::cos, &Sampler<T>::sample_near_half_pi_multiple},
      {"tan", tr::tan, std::tan, &Sampler<T>::sample_near_half_pi_multiple},
      {"asin", tr::asin, std::asin},
      {"acos", tr::acos, std::acos},
      {"atan", tr::atan, std::atan},
      {"atan2", tr::atan2, std::atan2},
      {"sinh", tr::sinh, std::sinh, &Sampler<T>::sample_exp_domain},
      {"cosh", tr::cosh, std::cosh, &Sampler<T>::sample_exp_domain},
      {"tanh", tr::tanh, std::tanh},
      {"asinh", tr::asinh, std::asinh},
      {"acosh", tr::acosh, std::acosh},
      {"atanh", tr::atanh, std::atanh},
      {"erf", tr::erf, std::erf},
      {"sigmoid", tr::nn::sigmoid, logistic, &Sampler<T>::sample_exp_domain},
      {"silu", tr::nn::silu, silu<T>, &Sampler<T>::sample_exp_domain},
      {"gelu", [](ArrayRef x) { return tr::nn::gelu(x); }, gelu<T>,
       &Sampler<T>::sample_normal_tails},
      {"ceil", tr::ceil, std::ceil},
      {"floor", tr::floor, std::floor},
      {"round", tr::round, std::nearbyint},
      {"trunc", tr::trunc, std::trunc},
  };
}

// Error in ulp at `magnitude`. A wrong sign or a mismatched NaN gives an infinite error.
template <class T>
double compute_ulp_error(T actual, Exact exact, Exact magnitude) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(actual) || std::isnan(exact))
    return std::isnan(actual) && std::isnan(exact) ? 0 : INFINITY;
  if (actual == static_cast<T>(exact) && std::isinf(actual)) return 0;
  if (std::signbit(actual) != std::signbit(exact) && magnitude == std::abs(exact)) return INFINITY;
  if (actual == 0 && std::abs(exact) < min_normal<T>) return 0;
  const Exact unit = std::ldexp(
      Exact{Limits::epsilon()},
      std::clamp(std::ilogb(magnitude), Limits::min_exponent - 1, Limits::max_exponent - 1));
  const Exact overflow = std::ldexp(Exact{1}, Limits::max_exponent);
  return static_cast<double>(std::abs(std::clamp<Exact>(actual, -overflow, overflow) - exact) /
                             unit);
}

// The absolute error of flushing a function's intermediate exponential. Float32 always flushes it;
// float64 only on a device without subnormals.
template <class T>
Exact get_flush_error(const Function<T>& f, T x) {
  if (std::same_as<T, float>) return 0;
  if (f.name == "logaddexp") return min_normal<T>;
  return (f.name == "silu" || f.name == "gelu") && x < -37 && x > -746 ? -x * min_normal<T> : 0;
}

// The device may flush any subnormal argument to zero, so this is the minimum over all such cases.
template <class T>
double compute_min_ulp_error(const Function<T>& f, const Point<T>& arguments, T actual) {
  double min_error = INFINITY;
  for (int flush_mask = 0; flush_mask < 1 << f.arity; ++flush_mask) {
    Point<T> p = arguments;
    bool is_flushed = false;
    for (int i = 0; i < f.arity; ++i) {
      if ((flush_mask >> i & 1) == 0 || std::fpclassify(p.at(i)) != FP_SUBNORMAL) continue;
      p.at(i) *= 0;
      is_flushed = true;
    }
    if (flush_mask != 0 && !is_flushed) continue;
    const Exact exact = f.exact(p[0], p[1], p[2]);
    if (std::abs(actual - exact) < get_flush_error(f, p[0])) return 0;
    // Where logaddexp's two terms cancel, its error is measured against the larger.
    const Exact term = f.name == "logaddexp" ? exact - std::max(p[0], p[1]) : 0;
    min_error =
        std::min(min_error, compute_ulp_error(actual, exact, std::fmax(std::abs(exact), term)));
  }
  return min_error;
}

// Runs the variants that exported WGSL has: no fused multiply-add, and approximate division.
tr::Device get_unfused_device() {
  static tr::tests::LossyDevice* gpu = nullptr;
  static const tr::Device device =
      tr::tests::open_extra_device(std::make_unique<tr::tests::DefaultLimitsAdapter>(gpu));
  return device;
}

template <class T>
void check_accuracy(const Function<T>& f, tr::Device device = tr::default_device()) {
  const std::vector<Point<T>> points = Sampler<T>().sample_inputs(f.arity, f.region);
  const auto make_argument_array = [&](int i) {
    std::vector<T> values(points.size());
    std::ranges::transform(points, values.begin(), [i](const Point<T>& p) { return p.at(i); });
    return upload(values, device);
  };
  const tr::Array result =
      f.device(make_argument_array(0), make_argument_array(1), make_argument_array(2));
  ASSERT_EQ(result.dtype(), dtype_of<T>);
  const std::vector<T> actual = result.to_vector<T>();

  std::vector<double> errors(points.size());
  for (size_t i = 0; i < points.size(); ++i)
    errors[i] = compute_min_ulp_error(f, points[i], actual[i]);
  const auto max_error_index =
      static_cast<size_t>(std::ranges::max_element(errors) - errors.begin());
  std::printf("%s %.2f\n", f.name.c_str(), errors[max_error_index]);
  const auto [x, y, z] = points[max_error_index];
  EXPECT_LE(errors[max_error_index], 4)
      << "at " << x << ", " << y << ", " << z << ": actual " << actual[max_error_index]
      << ", expected " << f.exact(x, y, z);

  // In float64 these two are correctly rounded, unless the result is subnormal.
  if (std::same_as<T, float> || (f.name != "fma" && f.name != "remainder")) return;
  for (size_t i = 0; i < points.size(); ++i) {
    if (std::fpclassify(actual[i]) == FP_SUBNORMAL) errors[i] = 0;
  }
  EXPECT_LE(std::ranges::max(errors), 0.501);
}

class Accuracy : public testing::TestWithParam<Function<float>> {};
TEST_P(Accuracy, IsWithinFourUlp) { check_accuracy(GetParam()); }
TEST_P(Accuracy, UnfusedVariantIsWithinFourUlp) {
  check_accuracy(GetParam(), get_unfused_device());
}
INSTANTIATE_TEST_SUITE_P(, Accuracy, testing::ValuesIn(list_functions<float>()),
                         testing::PrintToStringParamName());

bool has_float64() { return tr::default_device().capabilities().has_float64; }

class Float64Accuracy : public testing::TestWithParam<Function<double>> {};
TEST_P(Float64Accuracy, IsWithinFourUlp) {
  if (!has_float64()) GTEST_SKIP() << "the device has no float64";
  if (std::numeric_limits<Exact>::digits < 64)
    GTEST_SKIP() << "long double is no wider than double";
  check_accuracy(GetParam());
}
INSTANTIATE_TEST_SUITE_P(, Float64Accuracy, testing::ValuesIn(list_functions<double>()),
                         testing::PrintToStringParamName());

template <class T>
void check_integer_results(tr::Device device = tr::default_device()) {
  const auto to_device = [&](const std::vector<T>& elements) { return upload(elements, device); };
  std::vector<T> bases, exponents, powers;
  const Exact max_exact_integer = std::ldexp(Exact{1}, std::numeric_limits<T>::digits);
  for (int base = -300; base <= 300; ++base) {
    Exact power = base;
    for (int n = 1; n < 60 && std::abs(power) <= max_exact_integer && base != 0; ++n) {
      bases.push_back(static_cast<T>(base));
      exponents.push_back(static_cast<T>(n));
      powers.push_back(static_cast<T>(power));
      power *= base;
    }
  }
  const auto values = [](ArrayRef x) { return x.to_vector<T>(); };
  const tr::Array x = to_device(bases), n = to_device(exponents), y = to_device(powers);
  EXPECT_EQ(values(tr::pow(x, n)), powers);
  EXPECT_EQ(values(tr::divide(y, to_device(values(tr::pow(x, n - 1))))), bases);
  EXPECT_EQ(values(tr::sqrt(to_device(values(x * x)))), values(tr::abs(x)));
  EXPECT_EQ(values(tr::log2(to_device({0.125, 1, 8}))), (std::vector<T>{-3, 0, 3}));
  EXPECT_EQ(values(tr::log10(to_device({1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e10}))),
            (std::vector<T>{0, 1, 2, 3, 4, 5, 6, 10}));
  EXPECT_EQ(values(tr::exp(to_device({0}))), std::vector<T>{1});
  constexpr T largest = std::numeric_limits<T>::max();
  EXPECT_EQ(values(tr::divide(to_device({largest / 2}), to_device({largest}))),
            std::vector<T>{0.5});
}

TEST(ExactAccuracy, IntegerResultsAreExact) {
  check_integer_results<float>();
  check_integer_results<float>(get_unfused_device());
  if (has_float64()) check_integer_results<double>();
}

// Shader compilers fold x - x to 0 and x / x to 1.
template <class T>
void check_aliased_operands() {
  const std::vector<T> values = Sampler<T>::list_special_values();
  const tr::Array x = upload(values);
  std::vector<Function<T>> binary{
      {"subtract", tr::subtract, [](Exact a, Exact b) { return a - b; }}};
  std::ranges::copy_if(list_functions<T>(), std::back_inserter(binary),
                       [](const Function<T>& f) { return f.arity == 2; });
  for (const Function<T>& f : binary) {
    const std::vector<T> actual = f.device(x, x, x).template to_vector<T>();
    for (size_t i = 0; i < values.size(); ++i) {
      EXPECT_LE(compute_min_ulp_error(f, {values[i], values[i], 0}, actual[i]), 4)
          << f.name << " at " << values[i];
    }
  }
}

TEST(ExactAccuracy, AliasedOperands) {
  check_aliased_operands<float>();
  if (has_float64()) check_aliased_operands<double>();
}

template <class T>
void check_integers() {
  std::vector<T> xs, ys, quotients, remainders, powers;
  const std::array values{0, 1, 2, 3, 7, 31, 100, INT_MAX, -1, -2, -3, -7, -100, INT_MIN};
  for (const int a : values) {
    for (const int b : values) {
      const int64_t x = xs.emplace_back(a), y = ys.emplace_back(b);
      const auto quotient =
          y == 0 ? 0 : std::llround(std::floor(static_cast<double>(x) / static_cast<double>(y)));
      quotients.push_back(static_cast<T>(quotient));
      remainders.push_back(static_cast<T>(y == 0 ? 0 : x - quotient * y));
      uint32_t power = 1;
      for (int bit = 31; bit >= 0; --bit) power *= power * ((b >> bit & 1) != 0 ? a : 1);
      powers.push_back(static_cast<T>(y < 0 && std::abs(x) != 1 ? 0 : power));
    }
  }
  const tr::Array x = tr::asarray(xs), y = tr::asarray(ys);
  EXPECT_EQ(tr::floor_divide(x, y).to_vector<T>(), quotients);
  EXPECT_EQ(tr::remainder(x, y).to_vector<T>(), remainders);
  EXPECT_EQ(tr::pow(x, y).to_vector<T>(), powers);
}

TEST(ExactAccuracy, SignedIntegers) { check_integers<int32_t>(); }
TEST(ExactAccuracy, UnsignedIntegers) { check_integers<uint32_t>(); }

}  // namespace
