// Kernel timing with timestamp queries. If the device has none, or returns invalid ones as macOS
// may, it uses the host clock and a synchronization after each launch.
#pragma once

#include "backends/webgpu/submit_queue.h"
#include "runtime/backend.h"

namespace treadle::runtime::webgpu {

class Timer {
 public:
  Timer(CheckedDevice& device, bool has_timestamps);

  void launch(Stream& stream, const Dispatch& dispatch, std::span<const uint32_t> parameters);
  std::vector<TimeInterval> collect_intervals(Stream& stream);

 private:
  void read_timestamps(Stream& stream);

  CheckedDevice& device_;
  Handle<WGPUQuerySet> queries_;
  Handle<WGPUBuffer> resolve_buffer_;
  uint32_t query_count_ = 0;
  double first_query_host_seconds_ = 0;
  std::vector<TimeInterval> intervals_;
  std::uint64_t first_tick_ = 0;  // subtracted, since absolute ticks exceed a double's precision
};

}  // namespace treadle::runtime::webgpu
