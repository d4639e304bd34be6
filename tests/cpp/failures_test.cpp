// Fault injection: after any backend failure, a read returns correct values or throws.
#include <cstdlib>

#include "faulty_device.h"
#include "helpers.h"
#include "platform/environment.h"
#include "trace/trace.h"
#include "treadle/interrupt.h"

namespace treadle::tests {
namespace {

using testing::Each;
using testing::ElementsAre;

class Failures : public testing::Test {
 protected:
  Failures() : Failures(std::make_unique<FaultyAdapter>()) {}
  void TearDown() override { hook = nullptr; }

  Array make_filled_array(const Shape& shape, float value) const {
    return asarray(std::vector<float>(shape.product(), value), shape, {.device = device});
  }

  // Three dependent launches. For an 8 x 8 matrix of ones, every output element is 512.
  static Array compute_matmul_chain(const Array& x) { return matmul(matmul(matmul(x, x), x), x); }

  Hook& hook;
  Device device;
  Array x = make_filled_array({8, 8}, 1);

 private:
  explicit Failures(std::unique_ptr<FaultyAdapter> adapter)
      : hook(adapter->hook), device(open_extra_device(std::move(adapter))) {}
};

TEST_F(Failures, OutOfMemoryReleasesCachedBuffersAndRetries) {
  for (const BackendCall call : {BackendCall::allocate, BackendCall::upload, BackendCall::compile,
                                 BackendCall::launch, BackendCall::download}) {
    device.context().clear_caches();
    clear_caches();
    make_filled_array({1 << 18}, 0);
    ASSERT_GE(get_device_stats(device).bytes_cached, 1 << 20);
    hook = make_fault_hook<MemoryError>(call, 1, call == BackendCall::launch ? 1 : 0);
    EXPECT_THAT(compute_matmul_chain(make_filled_array({8, 8}, 1)).to_vector<float>(), Each(512));
    EXPECT_LT(get_device_stats(device).bytes_cached, 1 << 20) << static_cast<int>(call);
  }
}

TEST_F(Failures, OutOfMemoryAtAnyCallIsRecoverableWithoutLeaks) {
  const Array rows = asarray(std::vector{7, 0}, {2}, {.device = device});
  for (const BackendCall call :
       {BackendCall::upload, BackendCall::allocate, BackendCall::launch, BackendCall::download}) {
    int failure_count = 0;
    for (int skip_count = 0; skip_count == failure_count; ++skip_count) {
      device.context().clear_caches();
      const int64_t bytes_in_use = get_device_stats(device).bytes_in_use;
      {
        const Array y = take(compute_matmul_chain(x), rows, 0);
        hook = make_fault_hook<MemoryError>(call, INT32_MAX, skip_count);
        try {
          EXPECT_THAT(y.to_vector<float>(), Each(512));
        } catch (const MemoryError&) {
          ++failure_count;
        }
        hook = nullptr;
        EXPECT_THAT(y.to_vector<float>(), Each(512));
      }
      EXPECT_EQ(get_device_stats(device).bytes_in_use, bytes_in_use);
    }
    EXPECT_GT(failure_count, 0) << static_cast<int>(call);
  }
}

TEST_F(Failures, MemoryLimitIncludesCachedBytes) {
  constexpr int64_t limit = 1 << 20;
  make_filled_array({limit}, 0);
  EXPECT_EQ(set_memory_limit(limit, device), std::nullopt);
  for (int64_t size = 1000; size < limit / 5; size += size / 4) {
    EXPECT_EQ(get_device_stats(device).bytes_in_use, 256);
    make_filled_array({size}, 1);
    EXPECT_LE(get_device_stats(device).bytes_in_use + get_device_stats(device).bytes_cached, limit);
  }
  const Array large = broadcast_to(x, {limit / 64, 8, 8}) + 1;
  EXPECT_THAT([&] { eval(large); }, fails_with<MemoryError>("memory limit of 1048576"));
  EXPECT_EQ(set_memory_limit(std::nullopt, device), limit);
  EXPECT_THAT(large.to_vector<float>(), Each(2));
}

TEST_F(Failures, FailedCompilationLeavesResultUnevaluated) {
  const Array y = sum(compute_matmul_chain(x));
  hook = make_fault_hook<DeviceError>(BackendCall::compile, INT32_MAX, 1);
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_THAT([&] { y.item(); }, fails_with<DeviceError>("injected"));
  EXPECT_THAT(x.to_vector<float>(), Each(1));
  hook = nullptr;
  EXPECT_EQ(y.item().as<int>(), 64 * 512);
}

TEST_F(Failures, FailedReplayChangesNoState) {
  const Variable call_count(make_filled_array({}, 0));
  const TraceGuardFlag was_called(false);
  const auto step = compile([&](const Array& input) {
    call_count.set(call_count.get() + 1);
    was_called.set(true);
    return compute_matmul_chain(input);
  });
  for (const Hook& fault : {make_fault_hook<DeviceError>(BackendCall::compile),
                            make_fault_hook<MemoryError>(BackendCall::allocate),
                            make_fault_hook<MemoryError>(BackendCall::launch, INT32_MAX, 1)}) {
    device.context().clear_caches();
    hook = fault;
    EXPECT_THAT([&] { step(x); }, fails_with<Error>("injected"));
    EXPECT_EQ(call_count.get().item().as<int>(), 0);
    EXPECT_FALSE(was_called.get());
  }
  hook = nullptr;
  EXPECT_THAT(step(x).to_vector<float>(), Each(512));
  EXPECT_EQ(call_count.get().item().as<int>(), 1);
}

TEST_F(Failures, OptimizerRollsBackStepOnOutOfMemory) {
  const Variable weight(make_filled_array({2}, 1));
  const optim::SGD sgd({weight}, {.lr = 1, .momentum = 0.5});
  const auto gradient = [&](int64_t batch) {
    return sum(cumulative_sum(broadcast_to(weight.get(), {batch, 2}), {.axis = 0}), {.axis = 0});
  };
  set_memory_limit(1 << 20, device);
  EXPECT_THROW(sgd.step({gradient(1 << 20)}), MemoryError);
  sgd.step({gradient(2)});
  EXPECT_THAT(weight.get().to_vector<float>(), ElementsAre(-2, -2));
}

TEST_F(Failures, ScalarExpressionsAreDeviceIndependent) {
  const Array read_before = sqrt(Array(4.0));
  EXPECT_EQ(read_before.item<float>(), 2);
  EXPECT_THAT((x * read_before).to_vector<float>(), Each(2));

  const Array read_after = sum(stack({Array(1.0), Array(2.0)}));
  EXPECT_THAT((x * read_after).to_vector<float>(), Each(3));
  EXPECT_EQ(read_after.item<float>(), 3);

  const auto [constant, scaled] =
      compile([&](const Array& y) { return std::pair(sqrt(Array(9.0)), y * read_before); })(x);
  EXPECT_EQ(constant.item<float>(), 3);
  EXPECT_THAT(scaled.to_vector<float>(), Each(2));
}

TEST_F(Failures, CompiledRandomOpReportsRandomStateDeviceMismatch) {
  random::seed(0);
  const auto drop = compile([](const Array& y) { return nn::dropout(y, 0.5); });
  EXPECT_THAT([&] { drop(x); }, fails_with<ValueError>("the random state is on"));
  random::set_state(random::get_state().to_device(device));
  EXPECT_THAT(drop(x).to_vector<float>(), testing::IsSupersetOf({0, 2}));
  random::seed(0);
}

TEST_F(Failures, ReplayRejectsVariableReshapedAfterGuardCheck) {
  const Variable weight(x);
  const auto double_weight = [&] { return weight.get() * 2; };
  const auto trace = TraceCache().get_trace(detail::flatten<0>(double_weight), {});
  weight.set(make_filled_array({1}, 1));
  EXPECT_THAT([&] { trace->replay({}); }, fails_with<ValueError>("another thread changed"));
}

class DeviceLoss : public Failures, public testing::WithParamInterface<BackendCall> {};

TEST_P(DeviceLoss, InvalidatesAllArrays) {
  const auto step = compile([](const Array& input) { return compute_matmul_chain(input); });
  const Array replayed = step(x);
  const Array pending = x + 1;
  device.context().clear_caches();
  hook = make_fault_hook<DeviceError>(GetParam(), 1, GetParam() == BackendCall::launch ? 1 : 0);
  const auto make_all_backend_calls = [&] {
    const Profile profile(device);
    compute_matmul_chain(make_filled_array({8, 8}, 1)).to_vector<float>();
    device.context().synchronize();
  };
  EXPECT_THAT(make_all_backend_calls, fails_with<DeviceError>("injected"));

  const auto throws_device_lost =
      fails_with<DeviceError>("was lost and its arrays are invalid: injected");
  for (const Array& array : {x, replayed, pending})
    EXPECT_THAT([&] { array.to_vector<float>(); }, throws_device_lost);
  EXPECT_THAT([&] { step(x); }, throws_device_lost);
  EXPECT_THAT([&] { make_filled_array({1}, 1); }, throws_device_lost);
  device.context().clear_caches();
  EXPECT_EQ(get_device_stats(device).bytes_cached, 0);
  EXPECT_EQ(sum(arange(5)).item().as<int>(), 10);  // on another device
}

INSTANTIATE_TEST_SUITE_P(In, DeviceLoss,
                         testing::Values(BackendCall::allocate, BackendCall::upload,
                                         BackendCall::launch, BackendCall::download,
                                         BackendCall::wait, BackendCall::timing));

TEST_F(Failures, DeviceLossOnWaiterThreadPropagatesToCaller) {
  runtime::Launch long_launch = device.context().get_pipeline_cache().bind(runtime::KernelLaunch{
      lang::Builder::build_kernel("nothing", 1, {}, [] {}), 1, {.flops = 1e15}});
  device.context().run_launches({&long_launch, 1}, {}, {});
  hook = make_fault_hook<DeviceError>(BackendCall::wait, 1);
  set_interrupt_check([] {});
  EXPECT_THAT([&] { x.to_vector<float>(); }, fails_with<DeviceError>("injected"));
  set_interrupt_check(nullptr);
  EXPECT_THAT([&] { x.to_vector<float>(); }, fails_with<DeviceError>("was lost"));
}

// Autotuning is disabled on software devices unless TREADLE_TUNE=on.
class AutotuneFailures : public Failures {
 protected:
  void SetUp() override {
    setenv("TREADLE_TUNE", "on", 1);
    setenv("TREADLE_CACHE_DIR", "/dev/null/nowhere", 1);
  }
  void TearDown() override {
    setenv("TREADLE_TUNE", saved_tune_mode_.c_str(), 1);
    setenv("TREADLE_CACHE_DIR", saved_cache_directory_.c_str(), 1);
  }

  Array run_tuned_matmul() const {
    const Array a = make_filled_array({128, 128}, 1);
    return compile([](const Array& input) { return matmul(input, input); })(a);
  }

 private:
  std::string saved_tune_mode_ = get_env("TREADLE_TUNE");
  std::string saved_cache_directory_ = get_env("TREADLE_CACHE_DIR");
};

TEST_F(AutotuneFailures, CompileErrorFallsBackToDefaultConfig) {
  hook = make_fault_hook<DeviceError>(BackendCall::compile, 1);
  EXPECT_THAT(run_tuned_matmul().to_vector<float>(), Each(128));
  EXPECT_EQ(get_device_stats(device).tunings, 1);
}

TEST_F(AutotuneFailures, OutOfMemoryFallsBackToDefaultConfig) {
  hook = make_fault_hook<MemoryError>(BackendCall::allocate, 2, 2);
  EXPECT_THAT(run_tuned_matmul().to_vector<float>(), Each(128));
  EXPECT_EQ(get_device_stats(device).tunings, 1);
}

TEST_F(AutotuneFailures, LostDeviceThrows) {
  hook = make_fault_hook<DeviceError>(BackendCall::launch, 1, 1);
  EXPECT_THAT([&] { run_tuned_matmul(); }, fails_with<DeviceError>("was lost"));
  EXPECT_EQ(get_device_stats(device).tunings, 1);
}

}  // namespace
}  // namespace treadle::tests
