#include "ops/core/array_capture.h"

#include <utility>

#include "ops/core/array_state.h"

namespace treadle::ops {

bool CapturedArray::is_current() const {
  const std::shared_ptr<const Array::State> locked = state.lock();
  return locked && locked->capture_record.release_count == release_count;
}

ArrayCapture::ArrayCapture() : outer_(std::exchange(graph::get_trace_state().array_capture, this)) {
  static std::atomic<std::uint64_t> capture_count = 0;
  id_ = ++capture_count;
}

ArrayCapture::~ArrayCapture() { graph::get_trace_state().array_capture = outer_; }

void ArrayCapture::record_creation(const std::shared_ptr<const Array::State>& state) {
  state->capture_record.creator_id = id_;
  if (!state->operand.node->is_from_trace) return;
  if (created_.size() >= next_pruned_size_) {
    std::erase_if(created_, [](const auto& weak) { return weak.expired(); });
    next_pruned_size_ = 2 * created_.size() + 64;
  }
  created_.push_back(state);
}

void ArrayCapture::record_read(const Array& x) {
  if (x.state().capture_record.creator_id != id_) read_.try_emplace(&x.state(), x.get_weak_state());
}

bool ArrayCapture::has_escaped_array(std::span<const Array* const> known_references) const {
  std::unordered_map<const Array::State*, long> known_counts;
  for (const Array* x : known_references) ++known_counts[&x->state()];
  return std::ranges::any_of(created_, [&](const std::weak_ptr<const Array::State>& weak) {
    const long use_count = weak.use_count();
    return use_count > 0 && use_count > known_counts[weak.lock().get()];
  });
}

std::vector<CapturedArray> ArrayCapture::capture_arrays(const Arrays& arguments) const {
  std::vector<CapturedArray> captured;
  for (const auto& [address, weak] : read_) {
    const std::shared_ptr<const Array::State> state = weak.lock();
    if (!state) continue;
    CaptureRecord& record = state->capture_record;
    // The call's own copy of an argument is destroyed after it, which must not invalidate every
    // trace.
    const bool is_argument =
        std::ranges::any_of(arguments, [&](const Array& x) { return &x.state() == state.get(); });
    if (!is_argument || record.capture_count == 0) ++record.capture_count;
    captured.push_back({weak, record.release_count});
  }
  return captured;
}

}  // namespace treadle::ops
