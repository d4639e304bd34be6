#include "backends/webgpu/timer.h"

#include <chrono>
#include <utility>

namespace treadle::runtime::webgpu {
namespace {

constexpr uint32_t max_queries = 4096;  // WebGPU's limit per query set

double get_host_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// `ticks` holds a start and an end for each launch. Metal writes 0 or UINT64_MAX on failure.
bool are_valid_timestamps(std::span<const std::uint64_t> ticks) {
  for (size_t i = 0; i < ticks.size(); i += 2) {
    if (ticks[i] == 0 || ticks[i + 1] < ticks[i] || ticks[i + 1] == UINT64_MAX) return false;
  }
  return true;
}

}  // namespace

Timer::Timer(CheckedDevice& device, bool has_timestamps) : device_(device) {
  if (!has_timestamps) return;
  const WGPUQuerySetDescriptor descriptor{nullptr, convert_string_view("timer"),
                                          WGPUQueryType_Timestamp, max_queries};
  queries_.reset(wgpuDeviceCreateQuerySet(device.get_handle(), &descriptor));
  resolve_buffer_ = device.create_buffer(WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc,
                                         max_queries * sizeof(std::uint64_t));
}

void Timer::launch(Stream& stream, const Dispatch& dispatch, std::span<const uint32_t> parameters) {
  if (queries_) {
    if (query_count_ == 0) first_query_host_seconds_ = get_host_seconds();
    const WGPUPassTimestampWrites writes{nullptr, queries_.get(), query_count_, query_count_ + 1};
    encode_dispatch(stream, dispatch, parameters, &writes);
    query_count_ += 2;
    // The first launch is read at once, to validate timestamps before others depend on them.
    if (query_count_ == max_queries || first_tick_ == 0) read_timestamps(stream);
  } else {
    const double start = get_host_seconds();
    encode_dispatch(stream, dispatch, parameters);
    stream.synchronize();
    intervals_.push_back({start, get_host_seconds()});
  }
}

void Timer::read_timestamps(Stream& stream) {
  std::vector<std::uint64_t> ticks(std::exchange(query_count_, 0));
  if (ticks.empty()) return;
  // On some drivers, resolving a query set does not wait for the queries.
  stream.synchronize();
  const double host_seconds = get_host_seconds() - first_query_host_seconds_;
  wgpuCommandEncoderResolveQuerySet(stream.get_encoder(), queries_.get(), 0,
                                    static_cast<uint32_t>(ticks.size()), resolve_buffer_.get(), 0);
  stream.download(resolve_buffer_.get(), 0, std::as_writable_bytes(std::span(ticks)));
  if (!are_valid_timestamps(ticks)) {
    // These launches share the host's time equally, and later ones use the host clock.
    queries_.reset();
    const double seconds_per_launch = 2 * host_seconds / static_cast<double>(ticks.size());
    double start = first_query_host_seconds_;
    for (size_t i = 0; i < ticks.size(); i += 2, start += seconds_per_launch)
      intervals_.push_back({start, start + seconds_per_launch});
    return;
  }
  if (first_tick_ == 0) first_tick_ = ticks.front();
  const double period = native::get_seconds_per_tick(device_.get_queue());
  const auto get_seconds = [&](size_t i) {
    return period * static_cast<double>(static_cast<int64_t>(ticks[i] - first_tick_));
  };
  for (size_t i = 0; i < ticks.size(); i += 2)
    intervals_.push_back({get_seconds(i), get_seconds(i + 1)});
}

std::vector<TimeInterval> Timer::collect_intervals(Stream& stream) {
  read_timestamps(stream);
  return std::exchange(intervals_, {});
}

}  // namespace treadle::runtime::webgpu
