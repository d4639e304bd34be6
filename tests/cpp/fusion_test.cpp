// Guarantees of fusion, memory planning and replay, checked with the counters of stats().
#include <cmath>
#include "helpers.h"

namespace treadle::tests {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

TEST(Fusion, TenElementwiseOperationsAreOneLaunch) {
  const Array x = make_random_array({33, 100});
  const Array y = make_random_array({100});
  Array result;
  EXPECT_EQ(count_launches([&] { eval(result = tanh(sqrt(abs(x * y + 1)) - y) * exp(-x) / 3); }),
            1);

  const auto xs = x.to_vector<double>();
  const auto ys = y.to_vector<double>();
  const auto actual = result.to_vector<double>();
  for (size_t i = 0; i < xs.size(); ++i) {
    const double expected = std::tanh(std::sqrt(std::abs(xs[i] * ys[i % 100] + 1)) - ys[i % 100]) *
                            std::exp(-xs[i]) / 3;
    ASSERT_NEAR(actual[i], expected, 1e-4 * std::exp(-xs[i]));
  }
}

TEST(Fusion, LinearBiasAndReluAreOneLaunch) {
  const Array x = make_random_array({3, 20, 50});
  const Array weight = make_random_array({30, 50});
  const Array bias = make_random_array({30});
  Array result;
  EXPECT_EQ(count_launches([&] { eval(result = nn::relu(nn::linear(x, weight, bias))); }), 1);

  const auto xs = x.to_vector<double>();
  const auto weights = weight.to_vector<double>();
  const auto biases = bias.to_vector<double>();
  std::vector<double> expected;
  for (size_t i = 0; i < size_t{60} * 30; ++i) {
    double total = biases[i % 30];
    for (size_t k = 0; k < 50; ++k) total += xs[i / 30 * 50 + k] * weights[i % 30 * 50 + k];
    expected.push_back(std::max(total, 0.0));
  }
  EXPECT_THAT(result.to_vector<double>(), Pointwise(DoubleNear(1e-4), expected));
}

TEST(Fusion, FusesProloguesAndEpiloguesOfReductionsAndMatmuls) {
  const Array x = make_random_array({40, 50});
  const Array y = make_random_array({50, 40});
  EXPECT_EQ(count_launches([&] { eval(sqrt(sum(square(x - y.T()), {.axis = 1})) + 1); }), 1);
  EXPECT_EQ(count_launches([&] { eval(matmul(x * 2, astype(y > 0, float32)) - 1); }), 1);
  EXPECT_EQ(count_launches([&] { eval(log(nn::softmax(x * 0.5 + y.T(), 1) + 1)); }), 1);
}

TEST(Fusion, ViewsLaunchNoKernel) {
  const Array x = make_random_array({6, 8});
  EXPECT_EQ(count_launches([&] {
              eval(broadcast_to(flip(reshape(x, {2, 3, 8})[{1, Slice{.step = 2}}].T()), {5, 8, 2}));
            }),
            0);
}

TEST(Fusion, LoopCarriedStateIsNotRecomputed) {
  Array x = make_random_array({100});
  const auto run_iteration = [&] {
    x = x * 0.5 + 1;
    eval(sum(x));
  };
  for (int i = 0; i < 10; ++i) run_iteration();
  const Stats before = stats();
  for (int i = 0; i < 200; ++i) run_iteration();
  EXPECT_EQ(stats().compilations, before.compilations);
  EXPECT_NEAR(sum(x).item<double>(), 200, 1e-3);
}

TEST(Planning, TemporariesShareMemory) {
  Array x = make_random_array({256, 256});
  reset_peak_bytes();
  const Stats before = stats();
  for (int i = 0; i < 30; ++i) x = nn::softmax(x, 1);
  eval(x);
  EXPECT_LE(stats().peak_bytes - before.bytes_in_use, 3 * static_cast<std::int64_t>(x.nbytes()));
}

TEST(Planning, NewShapeOrScalarDoesNotRecompile) {
  eval(make_random_array({1001}) * 2 + 1);
  const std::int64_t before = stats().compilations;
  for (const std::int64_t size : {1003, 777, 4099}) eval(make_random_array({size}) * size + 0.5);
  EXPECT_EQ(stats().compilations, before);
}

class Training : public testing::Test {
 protected:
  Array step(const Array& images, const Array& labels) {
    auto [loss, grads] = value_and_grad([&] { return nn::cross_entropy(model(images), labels); },
                                        model.parameters());
    adam.step(grads);
    return loss;
  }

  nn::Sequential model{nn::Linear(20, 32), nn::ReLU(), nn::Linear(32, 10)};
  optim::Adam adam{model.parameters(), {.lr = 1e-2}};
};

TEST_F(Training, ReplayedStepDoesNotRecompileOrGrowMemory) {
  int trace_count = 0;
  const auto compiled = compile([&](const Array& images, const Array& labels) {
    ++trace_count;
    return step(images, labels);
  });
  const Array images = make_random_array({16, 20});
  const Array labels = random::randint(0, 10, {16});
  const auto first_loss = compiled(images, labels).item<double>();
  adam.set_lr(2e-2);
  compiled(images, labels);

  const Stats before = stats();
  for (int i = 0; i < 50; ++i) {
    adam.set_lr(1e-2 + 1e-4 * i);
    compiled(images, labels);
  }
  const Stats after = stats();
  EXPECT_EQ(trace_count, 1);
  EXPECT_EQ(after.compilations, before.compilations);
  EXPECT_EQ(after.bytes_in_use, before.bytes_in_use);
  EXPECT_EQ(after.bytes_cached, before.bytes_cached);
  EXPECT_LT(compiled(images, labels).item<double>(), first_loss / 10);
}

TEST_F(Training, BatchSizeSweepCompilesFewPipelines) {
  const Array images = make_random_array({200, 20});
  eval(model(images));
  const std::int64_t before = stats().compilations;
  for (std::int64_t batch = 1; batch <= 200; ++batch)
    eval(nn::softmax(model(images[Slice{.stop = batch}]), 1));
  EXPECT_LE(stats().compilations - before, 36);
}

}  // namespace
}  // namespace treadle::tests
