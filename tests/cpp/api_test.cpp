// Behavior specific to the C++ API. The Python tests check the results of operations.
#include "helpers.h"

namespace treadle::tests {
namespace {

using testing::ElementsAre;

TEST(Api, ArraysAreValues) {
  Array x = asarray({1, 2, 3, 4});
  const Array copied = x;
  const Array tail = x[Slice{.start = 1}];
  x.set({1}, 0);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, 0, 3, 4));
  EXPECT_THAT(copied.to_vector<int>(), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(tail.to_vector<int>(), ElementsAre(2, 3, 4));
}

TEST(Api, ScalarsTakeTheArrayDtype) {
  EXPECT_EQ((ones({2}, {float16}) * 2.5).dtype(), float16);
  EXPECT_EQ((ones({2}, {uint8}) + 2).dtype(), uint8);
  EXPECT_EQ((ones({2}, {uint8}) + 2.0).dtype(), float32);
  EXPECT_THAT([] { ones({2}, {uint8}) + 300; },
              fails_with<ValueError>("300 does not fit in uint8"));
}

TEST(Api, ErrorsNameTheOperationAndTheShapes) {
  EXPECT_THAT([] { matmul(ones({2, 3}), ones({4, 5})); },
              fails_with<ValueError>("matmul: x1.shape[-1] (3) must equal x2.shape[-2] (4)"));
  EXPECT_THAT([] { asarray(std::vector{1.0, 2.0}, {3}); },
              fails_with<ValueError>("count (2) must equal the element count of shape (3,)"));
  EXPECT_THAT([] { zeros({1 << 20, 1 << 20, 1 << 30}); }, fails_with<MemoryError>("elements"));
  EXPECT_THAT([] { take(ones({3}), asarray({3})).to_vector<float>(); },
              fails_with<IndexError>("out of range"));
}

TEST(Api, FormatsLikeNumPy) {
  EXPECT_EQ(to_string(asarray(std::vector{0.1, -2.0, 1e-8, 30.0}, {2, 2})),
            "[[  0.1,   -2.],\n [1e-08,   30.]]");
  EXPECT_EQ(to_string(arange(2000)), "[   0,    1,    2, ..., 1997, 1998, 1999]");
}

TEST(Api, ComputesSecondDerivative) {
  const auto cube = [](const Array& x) { return x * x * x; };
  EXPECT_EQ(grad(grad(cube))(2.0).item<float>(), 12);
}

TEST(Compile, ReturnsTuplesAndTracksVariablesAndGuardFlags) {
  const Variable total(zeros({}));
  const TraceGuardFlag should_double(false);
  const auto f = compile([&](const Array& x) {
    total.set(total + sum(x));
    return std::pair(should_double.get() ? x * 2 : x, total.get());
  });
  const Array x = asarray({1.0, 2.0});
  f(x);
  total.set(total + 100);
  should_double.set(true);
  const auto [y, returned_total] = f(x);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(2, 4));
  EXPECT_EQ(returned_total.item<float>(), 106);
}

TEST(Compile, ExplainAndEstimateUseTheCompiledPlan) {
  const auto sin_and_cos = [](const Array& a, const Array& b) { return std::pair(sin(a), cos(b)); };
  const Array a = asarray({1.0, 2.0});
  const Array b = asarray({1.0, 2.0, 3.0});
  EXPECT_THAT(explain(sin_and_cos, a, b), testing::StartsWith("2 launches\n"));
  EXPECT_THAT(explain(compile(sin_and_cos), a, b), testing::StartsWith("1 launch\n"));
  EXPECT_LT(estimate(compile(sin_and_cos), a, b), estimate(sin_and_cos, a, b));
}

TEST(Compile, RejectsHostReadback) {
  const auto f = compile([](const Array& x) { return x * x.item<float>(); });
  EXPECT_THAT([&] { f(ones({})); }, fails_with<ValueError>("inside a compiled function"));
  EXPECT_EQ(ones({}).item<float>(), 1);
}

}  // namespace
}  // namespace treadle::tests
