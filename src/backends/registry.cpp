// The back-end registry: device enumeration and selection of the default device.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

#include "backends/cuda/adapter.h"
#include "backends/webgpu/adapter.h"
#include "base/check.h"
#include "platform/environment.h"
#include "runtime/context.h"

namespace treadle {
namespace runtime {
namespace {

// A back end and its devices. Enumeration takes hundreds of milliseconds, so it is lazy.
class BackendRegistration {
 public:
  // `enumerate_adapters` throws DeviceError, with the reason, if there are no devices.
  using EnumerateAdapters = std::vector<std::unique_ptr<Adapter>> (*)();
  BackendRegistration(std::string_view name, EnumerateAdapters enumerate_adapters)
      : name_(name), enumerate_adapters_(enumerate_adapters) {}

  std::string_view get_name() const { return name_; }
  bool is_enumerated() const { return is_enumerated_; }
  const std::string& get_unavailable_reason() const { return unavailable_reason_; }

  const std::vector<Context*>& get_contexts() {
    const std::scoped_lock lock(mutex_);
    if (is_enumerated_) return contexts_;
    try {
      // Never deleted: arrays with static lifetime, or held by an interpreter, outlive any owner.
      for (std::unique_ptr<Adapter>& adapter : enumerate_adapters_())
        contexts_.push_back(
            new Context(fmt::format("{}:{}", name_, contexts_.size()), std::move(adapter)));
    } catch (const DeviceError& error) {
      unavailable_reason_ = fmt::format("{}: {}", name_, error.what());
    } catch (const MemoryError& error) {
      unavailable_reason_ = fmt::format("{}: {}", name_, error.what());
    }
    is_enumerated_ = true;
    return contexts_;
  }

 private:
  std::string_view name_;
  EnumerateAdapters enumerate_adapters_;
  std::mutex mutex_;
  std::atomic<bool> is_enumerated_ = false;
  std::vector<Context*> contexts_;
  std::string unavailable_reason_;
};

// In order of preference, the fastest back end first.
std::span<BackendRegistration> get_registrations() {
  static auto* const registrations = new std::array<BackendRegistration, 2>{
      {{"cuda", cuda::enumerate_adapters}, {"webgpu", webgpu::enumerate_adapters}}};
  return *registrations;
}

Context& select_default_context() {
  const std::string requested_device = get_env("TREADLE_DEVICE");
  std::vector<std::string> reasons;
  for (BackendRegistration& registration : get_registrations()) {
    if (!requested_device.empty() &&
        requested_device.substr(0, requested_device.find(':')) != registration.get_name())
      continue;
    if (registration.get_contexts().empty())
      reasons.push_back(registration.get_unavailable_reason());
    for (Context* context : registration.get_contexts()) {
      std::string reason = "not selected";
      if (requested_device.empty() || requested_device == registration.get_name() ||
          requested_device == context->get_id()) {
        try {
          context->open();
          return *context;
        } catch (const DeviceError& error) {
          reason = error.what();
        } catch (const MemoryError& error) {  // other processes hold all of its memory
          reason = error.what();
        }
      }
      reasons.push_back(
          fmt::format("{} ({}): {}", context->get_id(), context->get_capabilities().name, reason));
    }
  }
  if (reasons.empty())
    reasons.emplace_back("Expected cuda, webgpu or a device ID such as webgpu:0");
  throw_error<DeviceError>(
      "{}. {}",
      requested_device.empty()
          ? "no GPU was found"
          : fmt::format("no device could be opened with TREADLE_DEVICE='{}'", requested_device),
      fmt::join(reasons, "; "));
}

std::vector<Context*> collect_contexts(bool should_enumerate) {
  std::vector<Context*> result;
  for (BackendRegistration& registration : get_registrations()) {
    if (should_enumerate || registration.is_enumerated())
      std::ranges::copy(registration.get_contexts(), std::back_inserter(result));
  }
  return result;
}

}  // namespace

std::vector<Context*> list_contexts() { return collect_contexts(true); }
std::vector<Context*> list_enumerated_contexts() { return collect_contexts(false); }

Context& get_default_context() {
  static Context& selected = select_default_context();
  return selected;
}

}  // namespace runtime

const std::string& Device::id() const { return context_->get_id(); }
const Capabilities& Device::capabilities() const { return context_->get_capabilities(); }

std::vector<Device> devices() {
  std::vector<Device> handles;
  for (runtime::Context* context : runtime::list_contexts()) handles.emplace_back(*context);
  return handles;
}

std::vector<std::string> missing_back_ends() {
  std::vector<std::string> reasons;
  for (runtime::BackendRegistration& registration : runtime::get_registrations()) {
    if (registration.get_contexts().empty())
      reasons.push_back(registration.get_unavailable_reason());
  }
  return reasons;
}

Device default_device() { return Device(runtime::get_default_context()); }

void synchronize() {
  for (runtime::Context* context : runtime::list_enumerated_contexts()) {
    context->wait_interruptibly();
    context->synchronize();
  }
}

Stats stats() {
  Stats totals;
  for (runtime::Context* context : runtime::list_enumerated_contexts())
    context->accumulate_stats(totals);
  totals.cache_hit_ratio = static_cast<double>(totals.cache_hits) /
                           static_cast<double>(std::max<int64_t>(totals.launches, 1));
  return totals;
}

std::optional<int64_t> set_memory_limit(std::optional<int64_t> bytes, Device device) {
  if (bytes && *bytes < 0) throw_error("set_memory_limit: bytes must be >= 0, got {}", *bytes);
  return device.context().set_memory_limit(bytes);
}

void reset_peak_bytes() {
  for (runtime::Context* context : runtime::list_enumerated_contexts()) context->reset_peak_bytes();
}

}  // namespace treadle
