#include "runtime/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "platform/environment.h"
#include "platform/thread_pool.h"
#include "runtime/external_memory.h"
#include "runtime/process.h"

namespace treadle::runtime {

// On MemoryError, frees the allocator's cached blocks and retries `operation` once.
void Context::retry_on_out_of_memory(const auto& operation) {
  try {
    operation();
  } catch (const MemoryError&) {
    free_cached_blocks();
    operation();
  }
}

void Context::call_backend(const auto& callback) {
  Backend& backend = get_backend();
  retry_on_out_of_memory([&] { device_lost_state_.run_checked([&] { callback(backend); }); });
}

void Context::free_cached_blocks() {
  const auto lock = acquire_lock();
  if (!device_lost_state_.is_lost()) synchronize();
  allocator_.free_cached_blocks();
}

Context::Context(std::string id, std::unique_ptr<Adapter> adapter)
    : id_(std::move(id)),
      adapter_(std::move(adapter)),
      pipeline_cache_(
          [this](const lang::Kernel& kernel) { return get_backend().generate_source(kernel); }) {
  register_fork_handler();
}

std::unique_lock<std::recursive_mutex> Context::acquire_lock() {
  throw_if_forked();
  return std::unique_lock(mutex_);
}

void Context::open() {
  if (is_open_) return;
  const auto lock = acquire_lock();
  if (is_open_) return;
  backend_ = adapter_->open();
  target_ = adapter_->describe_target();
  is_open_ = true;
  synchronize_at_exit(*this);
}

const codegen::TargetDescription& Context::get_target() {
  open();
  return target_;
}

Backend& Context::get_backend() {
  open();
  return *backend_;
}

DeviceState& Context::find_or_create_state(std::type_index type,
                                           std::unique_ptr<DeviceState> (*create)(Context&)) {
  throw_if_forked();
  std::unique_ptr<DeviceState> created;
  while (true) {
    {
      const std::scoped_lock lock(states_mutex_);
      for (const auto& [state_type, state] : states_) {
        if (state_type == type) return *state;
      }
      if (created) return *states_.emplace_back(type, std::move(created)).second;
    }
    created = create(*this);  // unlocked, since it may open the device
  }
}

Block Context::allocate_block(int64_t bytes) {
  check_buffer_size(get_capabilities(), bytes);
  const auto lock = acquire_lock();
  reclaim_exported_buffers();
  Block block;
  call_backend([&](Backend& backend) {
    block = allocator_.allocate(backend, bytes, get_capabilities().max_array_bytes);
  });
  return block;
}

void Context::release_block(Block block) {
  const std::scoped_lock lock(mutex_);
  if (block.bytes == 0) {
    block.memory.reset();
  } else {
    allocator_.release(std::move(block));
  }
}

void Context::upload(const Buffer& buffer, size_t offset, std::span<const std::byte> bytes) {
  const auto lock = acquire_lock();
  call_backend([&](Backend& backend) { backend.upload(buffer.get_memory(), offset, bytes); });
}

void Context::download(const Buffer& buffer, size_t offset, std::span<std::byte> bytes) {
  const auto lock = acquire_lock();
  check_status(buffer.get_status());
  call_backend([&](Backend& backend) { backend.download(buffer.get_memory(), offset, bytes); });
  pending_gpu_seconds_ = 0;
}

PipelinePtr Context::create_library_pipeline(std::string name, const LibraryOp& call) {
  std::unique_ptr<Program> program;
  try {
    program = get_backend().create_library_program(call);
  } catch (const DeviceError& error) {
    if (get_env("TREADLE_TUNE") == "log") fmt::print(stderr, "no {}: {}\n", name, error.what());
  }
  if (!program) return nullptr;
  return make_pipeline({std::move(name)}, "// Implemented by a vendor library.\n",
                       std::move(program));
}

void Context::compile_pipelines(std::span<const Launch> launches) {
  std::vector<Pipeline*> uncompiled;
  for (const Launch& launch : launches) {
    if (!launch.pipeline->is_compiled) uncompiled.push_back(launch.pipeline.get());
  }
  if (uncompiled.empty()) return;
  std::ranges::sort(uncompiled);
  uncompiled.erase(std::unique(uncompiled.begin(), uncompiled.end()), uncompiled.end());

  const Clock::time_point start_time = Clock::now();
  throw_if_forked();
  device_lost_state_.throw_if_lost();
  std::atomic<int64_t> compiled_count = 0;
  retry_on_out_of_memory([&, &backend = get_backend()] {
    parallel_for(uncompiled.size(), [&](size_t i) {
      Pipeline& pipeline = *uncompiled[i];
      const std::scoped_lock lock(pipeline.compile_mutex);
      if (pipeline.is_compiled) return;
      pipeline.program = backend.compile(pipeline.kernel, pipeline.source);
      pipeline.is_compiled = true;
      ++compiled_count;
    });
  });
  const auto lock = acquire_lock();
  stats_.compilations += compiled_count;
  stats_.compile_seconds += std::chrono::duration<double>(Clock::now() - start_time).count();
}

void Context::run_launches(std::span<const Launch> launches, std::span<const BufferPtr> buffers,
                           std::span<const uint64_t> scalars, const IndexCheckOptions& checks) {
  compile_pipelines(launches);
  compile_pipelines(checks.rollback_launches);
  const auto lock = acquire_lock();
  // A run never writes its inputs, so it can be retried after a MemoryError.
  call_backend([&](Backend& backend) {
    dispatcher_.dispatch(backend, launches, buffers, scalars, checks, error_flags_);
  });
  const std::array lists{launches, checks.rollback_launches};
  for (const Launch& launch : std::views::join(lists)) {
    Pipeline& pipeline = *launch.pipeline;
    if (!active_profiles_.empty())
      pending_records_.push_back({pipeline.kernel.name, launch.cost, {}});
    pending_gpu_seconds_ += launch.cost.estimate_min_seconds();
    ++stats_.launches;
    if (std::exchange(pipeline.has_launched, true)) ++stats_.cache_hits;
  }
}

uint32_t Context::acquire_error_flags(std::span<const std::string_view> op_names) {
  uint32_t first_flag = 0;
  call_backend(
      [&](Backend& backend) { first_flag = error_flags_.acquire_flags(backend, op_names); });
  return first_flag;
}

void Context::check_status(const BoundsCheckStatusPtr& status) {
  if (!status) return;
  const auto lock = acquire_lock();
  call_backend([&](Backend& backend) { error_flags_.check_status(backend, *status); });
}

void Context::synchronize() {
  auto lock = acquire_lock();
  if (!is_open_) return;
  reclaim_exported_buffers();
  lock.unlock();  // other threads may launch during the wait
  device_lost_state_.run_checked([&] { backend_->synchronize(); });
  lock.lock();
  if (interop_ != nullptr) interop_->release_idle_owners();
  pending_gpu_seconds_ = 0;
}

void Context::set_active_profiles(std::vector<ProfileRecordsPtr> profiles) {
  if (const std::vector<ProfileRecordsPtr> previous_profiles = std::exchange(active_profiles_, {});
      !previous_profiles.empty()) {
    ProfileRecords records = std::exchange(pending_records_, {});
    std::vector<TimeInterval> intervals;
    device_lost_state_.run_checked([&] { intervals = backend_->stop_timing(); });
    // A run that failed partway leaves intervals with no record, so match them from the end.
    for (size_t i = 1; i <= std::min(records.size(), intervals.size()); ++i)
      records[records.size() - i].interval = intervals[intervals.size() - i];
    for (const ProfileRecordsPtr& profile : previous_profiles)
      profile->insert(profile->end(), records.begin(), records.end());
  }
  if (!profiles.empty()) call_backend([](Backend& backend) { backend.start_timing(); });
  active_profiles_ = std::move(profiles);
}

ProfileRecordsPtr Context::begin_profiling() {
  const auto lock = acquire_lock();
  std::vector<ProfileRecordsPtr> profiles = active_profiles_;
  profiles.push_back(std::make_shared<ProfileRecords>());
  set_active_profiles(profiles);
  return profiles.back();
}

void Context::end_profiling(const ProfileRecordsPtr& profile) {
  const auto lock = acquire_lock();
  if (std::vector<ProfileRecordsPtr> profiles = active_profiles_; std::erase(profiles, profile) > 0)
    set_active_profiles(std::move(profiles));
}

void Context::run_with_profiles(std::vector<ProfileRecordsPtr> profiles,
                                const std::function<void()>& launch) {
  const auto lock = acquire_lock();
  const std::vector<ProfileRecordsPtr> previous_profiles = active_profiles_;
  try {
    set_active_profiles(std::move(profiles));
    launch();
  } catch (...) {
    set_active_profiles(previous_profiles);
    throw;
  }
  set_active_profiles(previous_profiles);
}

ProfileRecords Context::time_launches(const std::function<void()>& launch) {
  const auto profile = std::make_shared<ProfileRecords>();
  run_with_profiles({profile}, launch);
  return std::move(*profile);
}

void Context::accumulate_stats(Stats& totals) {
  const auto lock = acquire_lock();
  totals.launches += stats_.launches;
  totals.compilations += stats_.compilations;
  totals.compile_seconds += stats_.compile_seconds;
  totals.cache_hits += stats_.cache_hits;
  totals.tunings += stats_.tunings;
  totals.bytes_in_use += allocator_.get_bytes_in_use();
  totals.bytes_cached += allocator_.get_bytes_cached();
  totals.peak_bytes += allocator_.get_peak_bytes();
}

void Context::increment_tuning_count() {
  const auto lock = acquire_lock();
  ++stats_.tunings;
}

void Context::reset_peak_bytes() {
  const auto lock = acquire_lock();
  allocator_.reset_peak_bytes();
}

std::optional<int64_t> Context::set_memory_limit(std::optional<int64_t> bytes) {
  const auto lock = acquire_lock();
  const std::optional<int64_t> previous_limit = allocator_.set_limit(bytes);
  if (allocator_.should_trim_cache()) free_cached_blocks();
  return previous_limit;
}

void Context::clear_caches() {
  throw_if_forked();
  std::vector<DeviceState*> states;
  {
    const std::scoped_lock lock(states_mutex_);
    for (const auto& [type, state] : states_) states.push_back(state.get());
  }
  for (DeviceState* state : states) state->clear_caches();
  pipeline_cache_.clear();
  free_cached_blocks();
}

}  // namespace treadle::runtime
