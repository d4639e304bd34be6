// Fault injection: a new context on a real device, whose backend calls first run a hook.
#pragma once

#include <functional>

#include "backends/cuda/adapter.h"
#include "backends/webgpu/adapter.h"
#include "runtime/context.h"

namespace treadle::tests {

enum class BackendCall : std::uint8_t { compile, allocate, upload, download, launch, wait, timing };

// Runs before each call to the real back end, and before each launch of a plan.
using Hook = std::function<void(BackendCall)>;

// Returns a hook that skips `skip_count` calls of `kind`, then throws on the next `failure_count`.
template <class Failure>
Hook make_fault_hook(BackendCall kind, int failure_count = INT32_MAX, int skip_count = 0) {
  return [=, call_count = std::make_shared<std::atomic<int>>(0)](BackendCall call) {
    if (call != kind) return;
    if (const int failure_index = (*call_count)++ - skip_count;
        failure_index >= 0 && failure_index < failure_count)
      throw Failure("injected");
  };
}

class FaultyBackend : public runtime::Backend {
 public:
  FaultyBackend(std::unique_ptr<Backend> delegate, const Hook& hook)
      : delegate_(std::move(delegate)), hook_(hook) {}

  std::string generate_source(const lang::Kernel& kernel) const override {
    return delegate_->generate_source(kernel);
  }
  std::unique_ptr<runtime::Program> compile(const lang::Kernel& kernel,
                                            const std::string& source) override {
    return run_hook(BackendCall::compile).compile(kernel, source);
  }
  std::unique_ptr<runtime::Memory> allocate(size_t bytes) override {
    return run_hook(BackendCall::allocate).allocate(bytes);
  }
  void upload(runtime::Memory& memory, size_t offset, std::span<const std::byte> bytes) override {
    run_hook(BackendCall::upload).upload(memory, offset, bytes);
  }
  void download(runtime::Memory& memory, size_t offset, std::span<std::byte> bytes) override {
    run_hook(BackendCall::download).download(memory, offset, bytes);
  }
  void launch(std::span<const runtime::Command> commands) override {
    for (const runtime::Command& command : commands)
      run_hook(BackendCall::launch).launch({&command, 1});
  }
  void synchronize() override { run_hook(BackendCall::wait).synchronize(); }
  void start_timing() override { run_hook(BackendCall::timing).start_timing(); }
  std::vector<runtime::TimeInterval> stop_timing() override { return delegate_->stop_timing(); }

 private:
  Backend& run_hook(BackendCall call) {
    if (hook_) hook_(call);
    return *delegate_;
  }

  std::unique_ptr<Backend> delegate_;
  const Hook& hook_;
};

class FaultyAdapter final : public runtime::Adapter {
 public:
  const Capabilities& get_capabilities() const override { return delegate_->get_capabilities(); }
  codegen::TargetDescription describe_target() const override {
    return delegate_->describe_target();
  }
  std::unique_ptr<runtime::Backend> open() override {
    return std::make_unique<FaultyBackend>(delegate_->open(), hook);
  }

  Hook hook;

 private:
  std::unique_ptr<Adapter> delegate_ =
      std::move((default_device().capabilities().cuda_architecture != 0
                     ? runtime::cuda::enumerate_adapters()
                     : runtime::webgpu::enumerate_adapters())
                    .front());
};

// The context is never destroyed, like that of every device.
inline Device open_extra_device(std::unique_ptr<runtime::Adapter> adapter) {
  auto* const context = new runtime::Context("extra:0", std::move(adapter));
  context->open();
  return Device(*context);
}

inline Stats get_device_stats(Device device) {
  Stats totals;
  device.context().accumulate_stats(totals);
  return totals;
}

}  // namespace treadle::tests
