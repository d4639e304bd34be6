// Kernel timing with a CUDA event before and after each launch.
#pragma once

#include "backends/cuda/launch_batch.h"

namespace treadle::runtime::cuda {

class Timer {
 public:
  void launch(LaunchBatch& batch, RawStream stream);
  // Waits for the launches since the previous call, and returns their intervals.
  std::vector<TimeInterval> collect_intervals();

 private:
  void record_event(RawStream stream);
  void read_events();

  Event last_read_event_;
  double last_read_seconds_ = 0;  // the time of `last_read_event_`, relative to the first event
  std::vector<Event> events_;
  size_t recorded_count_ = 0;
  std::vector<TimeInterval> intervals_;
};

}  // namespace treadle::runtime::cuda
