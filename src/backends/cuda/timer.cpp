#include "backends/cuda/timer.h"

#include <utility>

namespace treadle::runtime::cuda {
namespace {

constexpr size_t max_event_count = 4096;
constexpr std::string_view operation_name = "timing kernels";

}  // namespace

void Timer::launch(LaunchBatch& batch, RawStream stream) {
  for (size_t i = 0; i < batch.size(); ++i) {
    record_event(stream);
    batch.launch(i, stream);
    record_event(stream);
    if (recorded_count_ >= max_event_count) read_events();
  }
}

void Timer::record_event(RawStream stream) {
  if (recorded_count_ == events_.size()) events_.push_back(make_event(true));
  check_result(get_driver().record_event(events_[recorded_count_++].get(), stream), operation_name);
}

// `cuEventElapsedTime` returns a float, which is precise only for short intervals, so this sums the
// intervals between consecutive events.
void Timer::read_events() {
  const size_t event_count = std::exchange(recorded_count_, 0) / 2 * 2;
  if (event_count == 0) return;
  check_result(get_driver().synchronize_event(events_[event_count - 1].get()), "running kernels");
  RawEvent previous = last_read_event_ ? last_read_event_.get() : events_[0].get();
  const auto get_event_seconds = [&](const Event& event) {
    float milliseconds = 0;
    check_result(get_driver().get_elapsed_time(&milliseconds, std::exchange(previous, event.get()),
                                               event.get()),
                 operation_name);
    return last_read_seconds_ += 1e-3 * milliseconds;
  };
  for (size_t i = 0; i < event_count; i += 2)
    intervals_.push_back({get_event_seconds(events_[i]), get_event_seconds(events_[i + 1])});
  last_read_event_ = std::exchange(events_[event_count - 1], make_event(true));
}

std::vector<TimeInterval> Timer::collect_intervals() {
  read_events();
  return std::exchange(intervals_, {});
}

}  // namespace treadle::runtime::cuda
