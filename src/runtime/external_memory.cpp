// Import and export of device memory that is shared with other libraries.
#include "runtime/external_memory.h"

#include "base/check.h"
#include "runtime/context.h"
#include "runtime/process.h"

namespace treadle::runtime {

ExternalMemoryInterop& Context::get_external_memory_interop() {
  device_lost_state_.throw_if_lost();
  interop_ = get_backend().get_external_memory_interop();
  if (interop_ == nullptr)
    throw_error("only a CUDA device can share its memory, got device {}", id_);
  return *interop_;
}

std::uintptr_t Context::get_stream() {
  const auto context_lock = acquire_lock();
  return get_external_memory_interop().get_stream();
}

BufferPtr Context::import_buffer(std::uintptr_t address, std::shared_ptr<void> owner,
                                 std::optional<std::uintptr_t> stream) {
  const auto context_lock = acquire_lock();
  reclaim_exported_buffers();
  if (stream) get_external_memory_interop().wait_for_stream(*stream);
  return std::make_shared<Buffer>(
      *this, get_external_memory_interop().import_memory(address, std::move(owner)));
}

// The consumer may release the export in a driver callback, or while it holds its own lock, such as
// the GIL. The deleter therefore takes only a short-lived lock and makes no driver call.
ExportedBuffer Context::export_buffer(BufferPtr buffer, std::optional<std::uintptr_t> stream) {
  const auto context_lock = acquire_lock();
  device_lost_state_.throw_if_lost();
  check_status(buffer->get_status());
  // A consumer that passes no `stream` synchronizes by itself, which requires that all queued
  // launches have been issued to the driver.
  get_external_memory_interop().signal_stream(
      stream.value_or(get_external_memory_interop().get_stream()));
  const std::uintptr_t address = get_external_memory_interop().get_address(buffer->get_memory());
  auto release_export = [this, exported = std::move(buffer)](void*) mutable {
    if (is_forked_child()) return;
    const std::scoped_lock lock(released_exports_mutex_);
    released_exports_.push_back(std::move(exported));
  };
  return {address, std::shared_ptr<void>(this, std::move(release_export))};
}

// A consumer releases a buffer once its kernels are enqueued, not always on the stream that it
// specified (JAX never uses that stream). A buffer is therefore reused only after a wait for all
// streams.
void Context::reclaim_exported_buffers() {
  if (interop_ == nullptr || device_lost_state_.is_lost()) return;
  std::vector<BufferPtr> released;
  {
    const std::scoped_lock lock(released_exports_mutex_);
    released.swap(released_exports_);
  }
  if (!released.empty() && !interop_->wait_for_all_streams()) {
    const std::scoped_lock lock(released_exports_mutex_);
    released_exports_.insert(released_exports_.end(), released.begin(), released.end());
  }
  released.clear();
  interop_->release_idle_owners();
}

}  // namespace treadle::runtime
