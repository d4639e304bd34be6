#include "backends/cuda/library_calls.h"

namespace treadle::runtime::cuda {
namespace {

class LibraryProgram final : public CudaProgram {
 public:
  LibraryProgram(LaunchQueue& launch_queue, LibraryCall call) : launch_queue_(launch_queue) {
    library_call = std::move(call);
  }
  ~LibraryProgram() override {
    launch_queue_.run_when_idle([&] { library_call = nullptr; });
  }

 private:
  LaunchQueue& launch_queue_;
};

}  // namespace

std::unique_lock<std::mutex> LibraryHandles::lock_planning_handle(int (*create)(void**),
                                                                  int (*destroy)(void*)) {
  std::unique_lock lock(planning_mutex_);
  for (std::shared_ptr<void>* handle : {&planning_handle_, &launch_handle_}) {
    if (*handle) continue;
    void* raw = nullptr;
    if (const int status = create(&raw); status != 0)
      throw_error<DeviceError>("creating the vendor library's handle failed with status {}",
                               status);
    handle->reset(raw, destroy);
  }
  return lock;
}

std::unique_ptr<Program> VendorLibraries::create_program(const LibraryOp& op) {
  const ContextGuard context_guard(context_);
  const auto make_call = [&](const auto& problem) {
    return make_library_call(handles_.at(op.index()), problem);
  };
  return std::make_unique<LibraryProgram>(launch_queue_, std::visit(make_call, op));
}

}  // namespace treadle::runtime::cuda
