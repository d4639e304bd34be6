// Deep unevaluated graphs, on a 1 MiB stack that any recursive traversal would overflow.
#include <pthread.h>

#include "helpers.h"

namespace treadle::tests {
namespace {

void run_on_small_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  const auto start = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

Array build_add_chain(Array x, int length) {
  const Array first = x;
  for (int i = 1; i < length; ++i) x = x + first;
  return x;
}

// Traces and autograd tapes retain every op, so their chains are shorter to keep the tests fast.
constexpr int recorded_chain_length = 100'000;

TEST(Chains, MillionOpChainIsEvaluatedIncrementally) {
  run_on_small_stack([] {
    Array x = asarray({1.0F});
    EXPECT_GT(count_launches([&] { x = build_add_chain(x, 1'000'000); }), 0);
    EXPECT_LT(count_launches([&] { EXPECT_EQ(x.item<int>(), 1'000'000); }), 100);
  });
}

TEST(Chains, GradientDoesNotOverflowTheStack) {
  run_on_small_stack([] {
    const auto sum_chain = [](const Array& x) {
      return sum(build_add_chain(x, recorded_chain_length));
    };
    EXPECT_EQ(grad(sum_chain)(asarray({1.0F})).item<int>(), recorded_chain_length);
  });
}

TEST(Chains, CompileAndDestructionDoNotOverflowTheStack) {
  run_on_small_stack([] {
    const auto step = compile([](const Array& x) {
      build_add_chain(x, recorded_chain_length);
      return build_add_chain(x, recorded_chain_length);
    });
    EXPECT_EQ(step(asarray({1.0F})).item<int>(), recorded_chain_length);
  });
}

}  // namespace
}  // namespace treadle::tests
