// The C++ interface to hyperparameters and absent gradients. The Python tests check the algorithms.
#include "helpers.h"

namespace treadle::tests {
namespace {

TEST(Optimizers, CompiledStepFollowsHyperparameters) {
  const Variable weight(ones({}));
  const optim::SGD sgd({weight}, {.lr = 0.25, .momentum = 0.5});
  int trace_count = 0;
  const auto step = compile([&](const Array& gradient) {
    ++trace_count;
    sgd.step({gradient});
    return weight.get();
  });
  EXPECT_EQ(step(ones({})).item<float>(), 0.75);
  sgd.set_hyperparameters({{"momentum", 0}});
  EXPECT_EQ(step(-ones({})).item<float>(), 1);
  sgd.set_hyperparameters({{"momentum", 0.5}});
  EXPECT_EQ(step(ones({})).item<float>(), 0.625);
  EXPECT_EQ(trace_count, 2);
}

TEST(Optimizers, RejectsUnknownHyperparameter) {
  const optim::Adam adam({Variable(ones({}))});
  const auto assign = [&] { adam.set_hyperparameters({{"eps", 1}, {"momentum", 0.5}}); };
  EXPECT_THAT(assign, fails_with<ValueError>("unknown hyperparameter 'momentum'"));
  EXPECT_EQ(adam.get_hyperparameter("eps"), 1e-8);
}

TEST(Optimizers, SkipsAbsentGradients) {
  const Variable used(ones({})), unused(ones({}));
  const optim::SGD sgd({used, unused}, {.lr = 0.25, .weight_decay = 1});
  const Arrays grads = value_and_grad([&] { return used.get(); }, sgd.parameters()).grads;
  sgd.step(optim::clip_grad_value(grads, 1));
  sgd.step({make_absent_gradient(used), make_absent_gradient(unused)});
  EXPECT_EQ(used.get().item<float>(), 0.5);
  EXPECT_EQ(unused.get().item<float>(), 1);
}

}  // namespace
}  // namespace treadle::tests
