// Threads that share arrays, functions and devices. `make sanitize` runs these under
// ThreadSanitizer.
#include <future>
#include <thread>

#include "faulty_device.h"
#include "helpers.h"
#include "treadle/lang/memory.h"

namespace treadle::tests {
namespace {

using testing::Each;

constexpr int thread_count = 4;
constexpr int iteration_count = 40;

void run_on_threads(const std::function<void(int thread, int iteration)>& body) {
  std::vector<std::jthread> workers;
  for (int thread = 0; thread < thread_count; ++thread) {
    workers.emplace_back([&, thread] {
      for (int iteration = 0; iteration < iteration_count; ++iteration)
        EXPECT_NO_THROW(body(thread, iteration));
    });
  }
}

TEST(Threads, EvaluateTheSamePendingArrays) {
  Arrays chain{ones({8, 8})};
  for (int iteration = 0; iteration < iteration_count; ++iteration)
    chain.push_back(matmul(chain.back(), eye(8)) + 1);
  run_on_threads([&](int thread, int iteration) {
    const Array doubled = chain[iteration + 1] * 2;
    if (thread % 2 == 0) eval(chain[iteration]);
    EXPECT_THAT(doubled.to_vector<int>(), Each(2 * iteration + 4));
    EXPECT_THAT(matrix_transpose(chain[iteration]).to_vector<int>(), Each(iteration + 1));
  });
}

TEST(Threads, ShareACompiledFunctionAndItsState) {
  const Variable call_count(zeros({}, {int32}));
  const auto step = compile([&](const Array& x) {
    call_count.set(call_count.get() + 1);
    return sum(x);
  });
  run_on_threads([&](int thread, int iteration) {
    const int size = 1 + (thread + iteration) % 6;
    EXPECT_EQ(step(ones({size})).item().as<int>(), size);
  });
  EXPECT_EQ(call_count.get().item().as<int>(), thread_count * iteration_count);
}

TEST(Threads, ComputeGradientsOfSharedModel) {
  const nn::Linear model(4, 3);
  run_on_threads([&](int thread, int) {
    const auto [loss, grads] = value_and_grad(
        [&] { return sum(model(full({2, 4}, static_cast<float>(thread)))); }, model.parameters());
    EXPECT_THAT(grads[0].to_vector<int>(), Each(2 * thread));
  });
}

TEST(Threads, GenerateDistinctRandomSamples) {
  std::vector<std::vector<float>> samples(size_t{thread_count} * iteration_count);
  run_on_threads([&](int thread, int iteration) {
    samples[thread * iteration_count + iteration] = random::uniform({4}).to_vector<float>();
  });
  std::ranges::sort(samples);
  EXPECT_EQ(std::ranges::adjacent_find(samples), samples.end());
}

TEST(Threads, IndexErrorsAreIsolatedPerThread) {
  const Array table = arange(4);
  run_on_threads([&](int thread, int) {
    const Array gathered = take(table, asarray(std::vector{2 * thread}, {1}));
    if (thread < 2) {
      EXPECT_EQ(gathered.item().as<int>(), 2 * thread);
    } else {
      EXPECT_THROW(gathered.item(), IndexError);
    }
  });
}

TEST(Threads, EvaluateDuringProfilingAndCacheClearing) {
  const Array x = ones({64}) * 1;
  run_on_threads([&](int thread, int iteration) {
    if (thread > 0) {
      EXPECT_EQ(sum(x * iteration).item().as<int>(), 64 * iteration);
      return;
    }
    if (iteration % 10 == 0) clear_caches();
    Profile profile;
    set_memory_limit(set_memory_limit(int64_t{1} << 40));
    synchronize();
    EXPECT_GE(stats().peak_bytes, 0);
  });
}

TEST(Threads, EachProfileRecordsItsThreadsLaunch) {
  const std::array<Array (*)(const Array&), thread_count> functions{sin, cos, exp, tanh};
  const std::array<const char*, thread_count> names{"map_sin\n", "map_cos\n", "map_exp\n",
                                                    "map_tanh\n"};
  const Array x = asarray({1.0, 2.0});
  run_on_threads([&](int thread, int) {
    Profile profile;
    eval(functions.at(thread)(x));
    EXPECT_THAT(profile.table(), testing::HasSubstr(names.at(thread)));
  });
}

// On CUDA, runs issued at this rate go through the LaunchQueue's worker thread and are replayed as
// CUDA graphs.
TEST(Threads, ConsecutiveLaunchesAllExecute) {
  constexpr int consecutive_run_count = 100;
  runtime::Context& context = default_device().context();
  const lang::Kernel add = lang::Builder::build_kernel("add", 1, {}, [] {
    lang::Pointer::make_output(0, lang::Type::U32)
        .atomic_add(0, lang::U32(lang::add_scalar_argument(lang::Type::U32, 0)));
  });
  run_on_threads([&](int thread, int iteration) {
    const std::vector launches(
        1 + thread % 2 * 3, context.get_pipeline_cache().bind(runtime::KernelLaunch{add, 1, {}}));
    const std::array buffers{context.allocate(4)};
    std::array<uint32_t, 1> total{};
    context.upload(*buffers[0], 0, std::as_bytes(std::span(total)));
    for (uint32_t i = 0; i < consecutive_run_count; ++i)
      context.run_launches(launches, buffers, std::array{uint64_t{i}});
    if (thread == 0 && iteration % 10 == 9) context.clear_caches();
    if (thread == 2) const Profile profile;
    context.download(*buffers[0], 0, std::as_writable_bytes(std::span(total)));
    EXPECT_EQ(total[0], launches.size() * consecutive_run_count * (consecutive_run_count - 1) / 2);
  });
}

// Blocks the first call of `blocked_call` that `blocked_work` makes to the back end, and expects a
// warm compiled step, warm eager work and a read-back on the same device to complete meanwhile.
void expect_warm_calls_complete(BackendCall blocked_call,
                                const std::function<void(const Array&)>& blocked_work) {
  using namespace std::chrono_literals;
  auto adapter = std::make_unique<FaultyAdapter>();
  std::atomic<bool> is_armed = false;
  std::promise<void> blocked;
  std::promise<void> released;
  Hook& hook = adapter->hook;
  hook = [&, release = released.get_future().share()](BackendCall call) {
    if (call != blocked_call || !is_armed.exchange(false)) return;
    blocked.set_value();
    release.wait();
  };
  const Device device = open_extra_device(std::move(adapter));
  const Array x = asarray({1.0, 2.0}).to_device(device);
  const Variable total(zeros({2}, {.device = device}));
  const auto step = compile([&](const Array& y) {
    total.set(total.get() + y);
    return total.get();
  });
  const auto run_warm_calls = [&] { return (step(x) * 10).to_vector<int>(); };
  EXPECT_THAT(run_warm_calls(), testing::ElementsAre(10, 20));

  is_armed = true;
  auto slow = std::async(std::launch::async, [&] { blocked_work(x); });
  EXPECT_EQ(blocked.get_future().wait_for(60s), std::future_status::ready);
  auto warm = std::async(std::launch::async, run_warm_calls);
  EXPECT_EQ(warm.wait_for(60s), std::future_status::ready);
  released.set_value();
  slow.get();
  EXPECT_THAT(warm.get(), testing::ElementsAre(20, 40));
  hook = nullptr;
}

TEST(Threads, WarmCallCompletesWhileEagerCompilationIsBlocked) {
  expect_warm_calls_complete(BackendCall::compile, [](const Array& x) { eval(tanh(x)); });
}

TEST(Threads, WarmCallCompletesWhileFirstCompiledCallIsBlocked) {
  expect_warm_calls_complete(BackendCall::compile, [](const Array& x) {
    const Variable state(sqrt(x));  // pending, so the call must evaluate it first
    compile([&](const Array& y) { state.set(state.get() * y); })(x);
  });
}

TEST(Threads, WarmCallCompletesWhileWarmupIsBlocked) {
  // On a GPU, the first kernels to compile are the autotuner's.
  expect_warm_calls_complete(BackendCall::compile, [](const Array& x) {
    warmup([](const Array& y) { return matmul(y, y); }, ones({72, 72}, {.device = x.device()}));
  });
}

TEST(Threads, WarmCallCompletesWhileSynchronizeIsBlocked) {
  expect_warm_calls_complete(BackendCall::wait,
                             [](const Array& x) { x.device().context().synchronize(); });
}

TEST(Threads, UseTwoDevicesConcurrently) {
  const std::array test_devices{default_device(),
                                open_extra_device(std::make_unique<FaultyAdapter>())};
  const auto double_array = compile([](const Array& x) { return x * 2; });
  run_on_threads([&](int thread, int iteration) {
    const Device source_device = test_devices.at(thread % 2);
    const Device target_device = test_devices.at(1 - thread % 2);
    const Array x = full({3}, static_cast<float>(iteration), {.device = source_device});
    const Array moved = double_array(double_array(x).to_device(target_device));
    const Array gradient =
        grad([&](const Array& y) { return sum(y.to_device(target_device) * moved); })(x);
    eval(Arrays{moved + 1, gradient});
    EXPECT_EQ(gradient.device(), source_device);
    EXPECT_THAT(gradient.to_vector<int>(), Each(4 * iteration));
    EXPECT_THAT([&] { return x + moved; }, fails_with<ValueError>("different devices"));
  });
}

}  // namespace
}  // namespace treadle::tests
