#include "backends/cuda/backend.h"

#include "backends/cuda/external_memory.h"
#include "backends/cuda/graph_cache.h"
#include "backends/cuda/launch_queue.h"
#include "backends/cuda/library_calls.h"
#include "backends/cuda/mapped_readback.h"
#include "backends/cuda/staging.h"
#include "backends/cuda/timer.h"
#include "codegen/cpp.h"
#include "codegen/cuda.h"

namespace treadle::runtime::cuda {
namespace {

class OwnedMemory final : public CudaMemory {
 public:
  OwnedMemory(RawContext context, size_t bytes) : context_(context) {
    const ContextGuard context_guard(context_);
    check_result(get_driver().allocate(&address, bytes), fmt::format("allocating {} bytes", bytes));
  }
  ~OwnedMemory() override {
    const ContextGuard context_guard(context_);
    get_driver().free(address);
  }

 private:
  RawContext context_;
};

class KernelProgram final : public CudaProgram {
 public:
  KernelProgram(RawContext context, LaunchQueue& launch_queue, const lang::Kernel& kernel,
                const std::string& image)
      : launch_queue_(launch_queue) {
    thread_count = kernel.workgroup_size;
    shared_bytes = kernel.get_shared_bytes();

    const ContextGuard context_guard(context);
    const std::string operation_name = fmt::format("loading the kernel {}", kernel.name);
    auto module = create_handle<Module>(operation_name, get_driver().load_module, image.data());
    check_result(get_driver().get_function(&function, module.get(),
                                           codegen::get_entry_point_name(kernel).c_str()),
                 operation_name);
    check_result(get_driver().set_function_attribute(
                     function, cu::func_attribute_max_dynamic_shared_size_bytes,
                     static_cast<int>(shared_bytes)),
                 operation_name);
    module_ = std::move(module);
  }
  ~KernelProgram() override {
    launch_queue_.run_when_idle([&] { module_.reset(); });
  }

 private:
  LaunchQueue& launch_queue_;
  Module module_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(RawContext context, NvrtcCompiler compiler)
      : context_(context), compiler_(std::move(compiler)) {}

  std::string generate_source(const lang::Kernel& kernel) const override {
    return codegen::generate_cuda(kernel);
  }

  std::unique_ptr<Program> compile(const lang::Kernel& kernel, const std::string& source) override {
    auto program = std::make_unique<KernelProgram>(context_, launch_queue_, kernel,
                                                   compiler_.compile(kernel.name, source));
    // CUDA graphs support programmatic dependent launch from CUDA 12.3.
    program->uses_pdl = compiler_.get_architecture() >= 90 && get_driver_version() >= 12030;
    return program;
  }

  std::unique_ptr<Program> create_library_program(const LibraryOp& call) override {
    return vendor_libraries_.create_program(call);
  }

  std::unique_ptr<Memory> allocate(size_t bytes) override {
    return std::make_unique<OwnedMemory>(context_, bytes);
  }

  void upload(Memory& memory, size_t offset, std::span<const std::byte> bytes) override {
    const ContextGuard context_guard(context_);
    launch_queue_.flush_and_check();
    staging_.upload(static_cast<CudaMemory&>(memory).address + offset, bytes);
  }

  void download(Memory& memory, size_t offset, std::span<std::byte> bytes) override {
    const ContextGuard context_guard(context_);
    launch_queue_.flush_and_check();
    // While timing, the readback kernel would be recorded as one of the caller's launches.
    if (bytes.size() <= MappedReadback::capacity && !is_timing_)
      return mapped_readback_.read(memory, offset, bytes);
    staging_.download(static_cast<CudaMemory&>(memory).address + offset, bytes);
  }

  void launch(std::span<const Command> commands) override { launch_queue_.enqueue(commands); }

  void synchronize() override {
    const ContextGuard context_guard(context_);
    launch_queue_.flush_and_check();
    check_result(get_driver().synchronize_stream(stream_.get()), "running kernels");
  }

  void start_timing() override {
    launch_queue_.flush_and_check();
    is_timing_ = true;
  }

  std::vector<TimeInterval> stop_timing() override {
    const ContextGuard context_guard(context_);
    launch_queue_.flush_and_check();
    is_timing_ = false;
    return timer_.collect_intervals();
  }

  ExternalMemoryInterop* get_external_memory_interop() override { return interop_.get(); }

 private:
  RawContext context_;
  NvrtcCompiler compiler_;
  Stream stream_ = make_stream();
  StagingRing staging_{stream_.get()};
  CudaGraphCache graph_cache_;
  Timer timer_;
  bool is_timing_ = false;
  LaunchQueue launch_queue_{context_, stream_.get(), [this](LaunchBatch& batch) {
                              is_timing_ ? timer_.launch(batch, stream_.get())
                                         : graph_cache_.launch(batch, stream_.get());
                            }};
  VendorLibraries vendor_libraries_{context_, launch_queue_};
  // Compiles its kernel now, because `download` runs under the lock that launches need.
  MappedReadback mapped_readback_{*this};
  std::unique_ptr<ExternalMemoryInterop> interop_ =
      make_external_memory_interop(context_, stream_.get(), launch_queue_);
};

}  // namespace

std::unique_ptr<Backend> make_backend(RawContext context, NvrtcCompiler compiler) {
  const ContextGuard context_guard(context);
  return std::make_unique<CudaBackend>(context, std::move(compiler));
}

}  // namespace treadle::runtime::cuda
