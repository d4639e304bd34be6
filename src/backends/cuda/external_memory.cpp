#include "backends/cuda/external_memory.h"

#include <deque>

#include "backends/cuda/launch_batch.h"

namespace treadle::runtime::cuda {
namespace {

RawStream to_raw_stream(std::uintptr_t stream) {
  return reinterpret_cast<RawStream>(stream);  // NOLINT(performance-no-int-to-ptr)
}

class CudaExternalMemoryInterop final : public ExternalMemoryInterop {
 public:
  CudaExternalMemoryInterop(RawContext context, RawStream stream, LaunchQueue& launch_queue)
      : context_(context), stream_(stream), launch_queue_(launch_queue) {}

  std::uintptr_t get_stream() const override { return reinterpret_cast<std::uintptr_t>(stream_); }
  void wait_for_stream(std::uintptr_t stream) override {
    order_streams(to_raw_stream(stream), stream_);
  }
  void signal_stream(std::uintptr_t stream) override {
    order_streams(stream_, to_raw_stream(stream));
  }

  // Before CUDA 12.5 there is no `cuCtxRecordEvent`, so the host blocks in `cuCtxSynchronize`.
  bool wait_for_all_streams() override {
    // Either call below would invalidate a graph capture on the worker thread.
    launch_queue_.flush();
    const ContextGuard context_guard(context_);
    return (get_driver().record_context_event != nullptr &&
            get_driver().record_context_event(context_, event_.get()) == 0 &&
            get_driver().stream_wait_event(stream_, event_.get(), 0) == 0) ||
           get_driver().synchronize_context() == 0;
  }

  std::uintptr_t get_address(const Memory& memory) const override {
    return static_cast<const CudaMemory&>(memory).address;
  }

  std::unique_ptr<Memory> import_memory(std::uintptr_t address,
                                        std::shared_ptr<void> owner) override {
    const ContextGuard context_guard(context_);
    return std::make_unique<ImportedMemory>(*this, address,
                                            PendingRelease{std::move(owner), make_event(false)});
  }

  void release_idle_owners() override {
    if (pending_releases_.empty()) return;
    const ContextGuard context_guard(context_);
    while (!pending_releases_.empty() &&
           get_driver().query_event(pending_releases_.front().last_use.get()) !=
               cu::error_not_ready) {
      // Popped before it is destroyed, because the owner's destructor may re-enter.
      const PendingRelease completed = std::move(pending_releases_.front());
      pending_releases_.pop_front();
    }
  }

 private:
  struct PendingRelease {
    std::shared_ptr<void> owner;
    Event last_use;
  };

  class ImportedMemory final : public CudaMemory {
   public:
    ImportedMemory(CudaExternalMemoryInterop& interop, DevicePointer base_address,
                   PendingRelease release)
        : interop_(interop), release_(std::move(release)) {
      address = base_address;
    }
    ~ImportedMemory() override { interop_.release_after_last_use(std::move(release_)); }

   private:
    CudaExternalMemoryInterop& interop_;
    PendingRelease release_;
  };

  void release_after_last_use(PendingRelease&& release) {
    const ContextGuard context_guard(context_);
    PendingRelease pending = std::move(release);
    launch_queue_.flush();
    if (get_driver().query_stream(stream_) != cu::error_not_ready) return;
    get_driver().record_event(pending.last_use.get(), stream_);
    pending_releases_.push_back(std::move(pending));
  }

  // `cuStreamWaitEvent` captures the event's state at the call, so one event can be reused.
  void order_streams(RawStream producer, RawStream consumer) {
    constexpr std::string_view operation_name = "ordering two streams";
    launch_queue_.flush_and_check();
    if (producer == consumer) return;
    const ContextGuard context_guard(context_);
    check_result(get_driver().record_event(event_.get(), producer), operation_name);
    check_result(get_driver().stream_wait_event(consumer, event_.get(), 0), operation_name);
  }

  RawContext context_;
  RawStream stream_;
  LaunchQueue& launch_queue_;
  Event event_ = make_event(false);
  std::deque<PendingRelease> pending_releases_;  // in stream order
};

}  // namespace

std::unique_ptr<ExternalMemoryInterop> make_external_memory_interop(RawContext context,
                                                                    RawStream stream,
                                                                    LaunchQueue& launch_queue) {
  return std::make_unique<CudaExternalMemoryInterop>(context, stream, launch_queue);
}

}  // namespace treadle::runtime::cuda
