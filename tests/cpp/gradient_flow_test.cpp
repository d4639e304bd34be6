// A gradient or a write is never dropped without an error.
#include "helpers.h"
#include "treadle/cuda.h"
#include "treadle/stream.h"

namespace treadle::tests {
namespace {

using testing::ElementsAre;

template <class T>
concept SupportsItemAssignment = requires(T x) { std::forward<T>(x).set({0}, 5); };

// `x[0] = 5` and `x[0].set({1}, 5)` would modify a temporary.
static_assert(std::is_assignable_v<Array&, int> && !std::is_assignable_v<Array, int>);
static_assert(std::is_assignable_v<Array&, Array> && !std::is_assignable_v<Array, Array>);
static_assert(SupportsItemAssignment<Array&> && !SupportsItemAssignment<Array>);
static_assert(std::is_assignable_v<Variable&, Variable> &&
              !std::is_assignable_v<Variable, Variable>);

TEST(GradientFlow, HostCopiesOfDifferentiatedArraysThrow) {
  const std::vector<std::function<void(const Array&)>> conversions{
      [](const Array& x) { x.to_vector<float>(); }, [](const Array& x) { x.to_vector<double>(); },
      [](const Array& x) {
        std::array<std::byte, sizeof(float)> bytes{};
        x.copy_to(bytes);
      },
      [](const Array& x) { stream_to(x, [](std::span<const std::byte>) {}); },
      [](const Array& x) { lend(x, std::nullopt); }};
  for (const auto& convert : conversions) {
    const auto function = [&](const Array& x) {
      convert(x * 2);
      return x;
    };
    EXPECT_THAT([&] { grad(function)(1.0); }, fails_with<TypeError>("stop_gradient"));
  }
}

TEST(GradientFlow, ExplicitReadsAreConstants) {
  const auto function = [](const Array& x) {
    EXPECT_EQ(to_string(x), "3.");
    return x * x.item<float>() * stop_gradient(x).to_vector<float>()[0];
  };
  EXPECT_EQ(grad(function)(3.0).item<float>(), 9);
}

TEST(GradientFlow, EarlierResultOfAVariableThrows) {
  const Variable weight(asarray({2.0, 3.0}));
  const auto differentiate = [&](const Array& other) {
    return value_and_grad([&] { return sum(weight.get() * other); }, {weight}).grads[0];
  };
  for (const Array& earlier :
       {weight.get(), flip(weight), exp(weight), compile([&] { return exp(weight); })()})
    EXPECT_THAT([&] { differentiate(earlier); }, fails_with<ValueError>("before this call"));
  for (const Array& constant :
       {stop_gradient(weight), weight.get_snapshot(), Variable(weight.get()).get()})
    EXPECT_THAT(differentiate(constant).to_vector<float>(), ElementsAre(2, 3));
}

}  // namespace
}  // namespace treadle::tests
