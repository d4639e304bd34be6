// The WebGPU backend, with direct access to the underlying WGPUDevice.
#include <thread>

#include "default_limits_device.h"
#include "helpers.h"
#include "runtime/arithmetic_probe.h"

namespace treadle::tests {
namespace {

using namespace runtime::webgpu;
using testing::Each;

class WebGpu : public testing::Test {
 protected:
  // Submits an empty command buffer and returns its sequential submission index.
  native::SubmissionIndex submit_empty() const {
    device.context().synchronize();
    return gpu->submit_empty();
  }

  LossyDevice* gpu = nullptr;
  Device device = open_extra_device(std::make_unique<DefaultLimitsAdapter>(gpu));
  Array x = asarray(std::vector<float>(64, 1), {8, 8}, {.device = device});
};

TEST_F(WebGpu, SubmitSizeIsBoundedByEstimatedTime) {
  const auto count_submits = [&](double seconds_per_launch) {
    const runtime::Launch launch = device.context().get_pipeline_cache().bind(
        runtime::KernelLaunch{lang::Builder::build_kernel("nothing", 1, {}, [] {}),
                              1,
                              {.flops = seconds_per_launch * 4e13}});
    const native::SubmissionIndex before = submit_empty();
    device.context().run_launches(std::vector(600, launch), {}, {});
    return submit_empty() - before - 1;
  };
  EXPECT_GE(count_submits(3e-6), 200);
  EXPECT_EQ(count_submits(1), 600);
}

TEST_F(WebGpu, CompileErrorLeavesDeviceUsable) {
  const runtime::Launch launch = device.context().get_pipeline_cache().bind(
      runtime::KernelLaunch{lang::Builder::build_kernel("too_wide", 1 << 20, {}, [] {}), 1, {}});
  EXPECT_THAT([&] { device.context().run_launches({&launch, 1}, {}, {}); },
              fails_with<DeviceError>("compiling the kernel too_wide"));
  EXPECT_THAT((x + 1).to_vector<float>(), Each(2));
}

TEST_F(WebGpu, SubmitQueueErrorMarksDeviceLost) {
  const runtime::Launch launch = device.context().get_pipeline_cache().bind(runtime::KernelLaunch{
      lang::Builder::build_kernel("too_many", 1, {}, [] {}), 2 * lang::max_workgroups, {}});
  device.context().run_launches({&launch, 1}, {}, {});
  while (!gpu->get_lost_state().is_lost()) std::this_thread::yield();
  EXPECT_THAT([&] { x.to_vector<float>(); }, fails_with<DeviceError>("was lost"));
}

TEST_F(WebGpu, FailedKernelCommandBufferMarksDeviceLost) {
  device.context().synchronize();
  const Array y = x + 1;
  gpu->drops_commands = true;
  eval(y);
  device.context().synchronize();
  gpu->drops_commands = false;
  EXPECT_THAT([&] { y.to_vector<float>(); }, fails_with<DeviceError>("a command buffer failed"));
  EXPECT_THAT([&] { x.to_vector<float>(); }, fails_with<DeviceError>("was lost"));
}

TEST_F(WebGpu, FailedDownloadDoesNotReturnStaleData) {
  const Array y = x + 1;
  EXPECT_THAT(y.to_vector<float>(), Each(2));
  gpu->drops_commands = true;
  EXPECT_THAT([&] { x.to_vector<float>(); }, fails_with<DeviceError>("a command buffer failed"));
}

// A back end without a Context.
class WebGpuBackend : public testing::Test {
 protected:
  void open(std::span<const WGPUFeatureName> features = {}) {
    std::unique_ptr<LossyDevice> device = open_lossy_device(features);
    gpu = device.get();
    backend = make_backend(std::move(device), {.wgsl = {},
                                               .max_binding_bytes = 1 << 20,
                                               .has_timestamps = !features.empty(),
                                               .max_submit_seconds = 1});
    const lang::Kernel kernel = lang::Builder::build_kernel("nothing", 1, {}, [] {});
    program = backend->compile(kernel, backend->generate_source(kernel));
  }

  void launch(size_t count) const {
    backend->launch(std::vector(count, runtime::Command{program.get(), {}, {}, 1, {}}));
  }

  LossyDevice* gpu = nullptr;
  std::unique_ptr<runtime::Backend> backend;
  std::unique_ptr<runtime::Program> program;
};

TEST_F(WebGpuBackend, ZeroTimestampsFallBackToHostClock) {
  const Handle<WGPUInstance> instance = native::create_instance();
  if (wgpuAdapterHasFeature(native::enumerate_adapters(instance.get()).at(0).get(),
                            WGPUFeatureName_TimestampQuery) == 0)
    GTEST_SKIP() << "the device has no timestamp queries";
  open(std::array{WGPUFeatureName_TimestampQuery});
  gpu->drops_commands = true;  // the timestamps are read from a zero-initialized staging buffer
  backend->start_timing();
  launch(3);
  const std::vector<runtime::TimeInterval> intervals = backend->stop_timing();
  ASSERT_EQ(intervals.size(), 3);
  for (const auto& [start, end] : intervals) EXPECT_GT(end, start);
}

TEST_F(WebGpuBackend, SynchronizeIsConcurrentWithLaunchesAndTransfers) {
  open();
  const std::jthread waiter([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) backend->synchronize();
  });
  const std::unique_ptr<runtime::Memory> memory = backend->allocate(256);
  for (std::uint64_t expected = 1; expected <= 100; ++expected) {
    launch(5);
    backend->upload(*memory, 8, std::as_bytes(std::span(&expected, 1)));
    std::uint64_t actual = 0;
    backend->download(*memory, 8, std::as_writable_bytes(std::span(&actual, 1)));
    ASSERT_EQ(actual, expected);
  }
}

// Rewrites the WGSL that a back end compiles, to imitate another shader compiler.
class RewritingBackend final : public FaultyBackend {
 public:
  RewritingBackend(std::unique_ptr<Backend> delegate, std::string pattern, std::string replacement,
                   std::string functions)
      : FaultyBackend(std::move(delegate), no_hook_),
        pattern_(std::move(pattern)),
        replacement_(std::move(replacement)),
        functions_(std::move(functions)) {}

  std::string generate_source(const lang::Kernel& kernel) const override {
    std::string source = FaultyBackend::generate_source(kernel);
    EXPECT_THAT(source, testing::HasSubstr(pattern_));
    for (size_t i = source.find(pattern_); i != std::string::npos;
         i = source.find(pattern_, i + replacement_.size()))
      source.replace(i, pattern_.size(), replacement_);
    return source + functions_;
  }

 private:
  static inline const Hook no_hook_;
  std::string pattern_, replacement_, functions_;
};

TEST_F(WebGpuBackend, ProbeDetectsUnfusedMultiplyAdd) {
  open();
  RewritingBackend unfused(
      std::move(backend), "fma(", "unfused(",
      "fn unfused(a: f32, b: f32, c: f32) -> f32 { return opaque(a * b) + c; }");
  const runtime::ArithmeticProperties properties = runtime::probe_arithmetic(unfused);
  EXPECT_FALSE(properties.has_fused_multiply_add);
  EXPECT_TRUE(properties.respects_optimization_barriers);
}

TEST_F(WebGpuBackend, ProbeDetectsFusedMultiplyAdd) {
  open();
  // (1 + u)(1 + v) + c, which is exact for the probe's operands.
  RewritingBackend fused(std::move(backend), "fma(", "fused(", R"(
fn fused(a: f32, b: f32, c: f32) -> f32 {
  return opaque(opaque(opaque(a - 1) + b) + c) + opaque(opaque(a - 1) * opaque(b - 1));
})");
  EXPECT_TRUE(runtime::probe_arithmetic(fused).has_fused_multiply_add);
}

TEST_F(WebGpuBackend, ProbeDetectsFiniteMathAssumption) {
  open();
  RewritingBackend finite(std::move(backend), "bitcast<u32>(", "finite_bits(", R"(
fn finite_bits(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(bits, 0u, (bits & 0x7f800000u) == 0x7f800000u);
})");
  EXPECT_FALSE(runtime::probe_arithmetic(finite).respects_optimization_barriers);
}

class DestroyedDevice : public WebGpu,
                        public testing::WithParamInterface<void (*)(const Array&)> {};

TEST_P(DestroyedDevice, ThrowsInsteadOfAborting) {
  (x + 1).to_vector<float>();
  device.context().synchronize();
  wgpuDeviceDestroy(gpu->get_handle());
  const auto throws_device_lost = fails_with<DeviceError>("lost");
  EXPECT_THAT([&] { GetParam()(x); }, throws_device_lost);
  EXPECT_THAT([&] { device.context().synchronize(); }, throws_device_lost);
  EXPECT_THAT([&] { x.to_vector<float>(); }, throws_device_lost);
}

INSTANTIATE_TEST_SUITE_P(
    Before, DestroyedDevice,
    testing::Values([](const Array& x) { x.to_vector<float>(); },
                    [](const Array& x) { (x + 1).to_vector<float>(); },
                    [](const Array& x) { exp(x).to_vector<float>(); },
                    [](const Array& x) {
                      asarray(std::vector<float>(4096), {4096}, {.device = x.device()});
                    },
                    [](const Array& x) {
                      asarray(std::vector<float>(1), {1}, {.device = x.device()}).item();
                    }));

}  // namespace
}  // namespace treadle::tests
