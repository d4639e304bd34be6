// Per-device state that all back ends share: the caching allocator, the pipeline cache, the
// profiler and the statistics. Thread-safe. The context's lock is never held while a kernel is
// generated or compiled.
#pragma once

#include <chrono>
#include <mutex>
#include <typeindex>

#include "base/kernel_cost.h"
#include "runtime/allocator.h"
#include "runtime/backend.h"
#include "runtime/device_lost.h"
#include "runtime/dispatcher.h"
#include "runtime/pipeline_cache.h"
#include "treadle/stats.h"

namespace treadle::runtime {

struct LaunchRecord {
  std::string name;
  KernelCost cost;
  TimeInterval interval;
};
using ProfileRecords = std::vector<LaunchRecord>;
using ProfileRecordsPtr = std::shared_ptr<ProfileRecords>;

// A buffer exported to another library. It stays allocated until that library releases `owner`.
struct ExportedBuffer {
  std::uintptr_t address;
  std::shared_ptr<void> owner;
};

// State that a later layer keeps for one device, such as its plans or its tuning results.
class DeviceState : public Resource {
 public:
  // Drops whatever can be rebuilt without changing any result.
  virtual void clear_caches() {}
};

class Context {
 public:
  // A context must never be destroyed.
  Context(std::string id, std::unique_ptr<Adapter> adapter);

  const std::string& get_id() const { return id_; }
  const Capabilities& get_capabilities() const { return adapter_->get_capabilities(); }
  void open();
  // Opens the device.
  const codegen::TargetDescription& get_target();
  PipelineCache& get_pipeline_cache() { return pipeline_cache_; }

  // Returns this device's `State`, which is constructed from the context on first use.
  template <std::derived_from<DeviceState> State>
  State& get_state() {
    return static_cast<State&>(
        find_or_create_state(typeid(State), [](Context& context) -> std::unique_ptr<DeviceState> {
          return std::make_unique<State>(context);
        }));
  }

  BufferPtr allocate(int64_t bytes) { return std::make_shared<Buffer>(*this, bytes); }
  void upload(const Buffer& buffer, size_t offset, std::span<const std::byte> bytes);
  // Throws IndexError if `buffer` was computed with an out-of-range index.
  void download(const Buffer& buffer, size_t offset, std::span<std::byte> bytes);

  // For treadle/cuda.h. `export_buffer` throws IndexError as `download` does.
  std::uintptr_t get_stream();
  BufferPtr import_buffer(std::uintptr_t address, std::shared_ptr<void> owner,
                          std::optional<std::uintptr_t> stream);
  ExportedBuffer export_buffer(BufferPtr buffer, std::optional<std::uintptr_t> stream);

  // Returns null if no vendor library supports `call`. The pipeline's kernel has no body.
  PipelinePtr create_library_pipeline(std::string name, const LibraryOp& call);
  // Compiles the pipelines that are not yet compiled, in parallel. Call it before locking the
  // context, so that `run_launches` has nothing to compile under the lock.
  void compile_pipelines(std::span<const Launch> launches);
  // `buffers` and `scalars` are indexed by slot.
  void run_launches(std::span<const Launch> launches, std::span<const BufferPtr> buffers,
                    std::span<const uint64_t> scalars, const IndexCheckOptions& checks = {});
  // Both require the context's lock. `acquire_error_flags` returns the index of the first flag.
  uint32_t acquire_error_flags(std::span<const std::string_view> op_names);
  DeviceErrorFlags& get_error_flags() { return error_flags_; }
  // Throws IndexError as `download` does for a buffer with this status, which may be null.
  void check_status(const BoundsCheckStatusPtr& status);

  void synchronize();
  // Call before a user's download or `synchronize`. If the estimated wait is long, waits for the
  // device while polling the interrupt check.
  void wait_interruptibly();

  // A profile records every launch until `end_profiling`, which completes it. Profiles may overlap.
  ProfileRecordsPtr begin_profiling();
  void end_profiling(const ProfileRecordsPtr& profile);
  // Both hold the context's lock, and exclude their launches from the active profiles.
  ProfileRecords time_launches(const std::function<void()>& launch);
  void run_unprofiled(const std::function<void()>& launch) { run_with_profiles({}, launch); }

  // Locks the context, so that no other thread's launches interleave with the caller's.
  std::unique_lock<std::recursive_mutex> acquire_lock();

  void accumulate_stats(Stats& totals);
  int64_t get_bytes_in_use() const { return allocator_.get_bytes_in_use(); }  // takes no lock
  void increment_tuning_count();
  void reset_peak_bytes();
  std::optional<int64_t> set_memory_limit(std::optional<int64_t> bytes);
  void clear_caches();

 private:
  friend Buffer;
  using Clock = std::chrono::steady_clock;

  Backend& get_backend();
  DeviceState& find_or_create_state(std::type_index type,
                                    std::unique_ptr<DeviceState> (*create)(Context&));
  void retry_on_out_of_memory(const auto& operation);
  void call_backend(const auto& callback);
  Block allocate_block(int64_t bytes);
  void release_block(Block block);
  void free_cached_blocks();
  ExternalMemoryInterop& get_external_memory_interop();
  void reclaim_exported_buffers();
  void set_active_profiles(std::vector<ProfileRecordsPtr> profiles);
  void run_with_profiles(std::vector<ProfileRecordsPtr> profiles,
                         const std::function<void()>& launch);

  std::string id_;
  std::unique_ptr<Adapter> adapter_;
  std::unique_ptr<Backend> backend_;
  codegen::TargetDescription target_;
  std::atomic<bool> is_open_ = false;  // set after `backend_` and `target_`
  DeviceLostState device_lost_state_;
  std::recursive_mutex mutex_;
  CachingAllocator allocator_;
  Dispatcher dispatcher_;
  DeviceErrorFlags error_flags_;
  PipelineCache pipeline_cache_;
  Stats stats_;
  double pending_gpu_seconds_ = 0;  // estimated time on the reference GPU since the last wait

  std::mutex states_mutex_;
  std::vector<std::pair<std::type_index, std::unique_ptr<DeviceState>>> states_;

  ExternalMemoryInterop* interop_ = nullptr;  // null until first used
  std::mutex released_exports_mutex_;
  std::vector<BufferPtr> released_exports_;  // released by their consumers, not yet reclaimed

  std::vector<ProfileRecordsPtr> active_profiles_;
  ProfileRecords pending_records_;  // launches since `active_profiles_` changed; the back end holds
                                    // their intervals
};

// All devices, the fastest back end first. Contexts are never destroyed.
std::vector<Context*> list_contexts();
// Only the devices of back ends that are already enumerated, since enumeration is slow.
std::vector<Context*> list_enumerated_contexts();

}  // namespace treadle::runtime
