// A C++ function can capture an `Array` by reference. Unlike a `Variable`, it is a plain value, so
// `compile` infers reads and writes of it from the lifetime of its state.
#pragma once

#include <atomic>
#include <unordered_map>

#include "treadle/array.h"

namespace treadle::ops {

// The part of an array's state that `compile` uses. A copy of the state starts anew.
struct CaptureRecord {
  CaptureRecord() = default;
  CaptureRecord(const CaptureRecord& /*other*/) noexcept {}
  CaptureRecord& operator=(const CaptureRecord&) = delete;
  ~CaptureRecord() = default;

  std::atomic<std::uint32_t> capture_count = 0;
  // Incremented when an `Array` that held the state at a capture is assigned, moved or destroyed.
  std::atomic<std::uint32_t> release_count = 0;
  std::uint64_t creator_id = 0;  // of the ArrayCapture under which it was created, if any
};

// An array that existed before a trace, and that the trace holds as a constant.
struct CapturedArray {
  std::weak_ptr<const Array::State> state;
  std::uint32_t release_count;

  bool is_current() const;
};

// For its lifetime, records the arrays that the current thread creates and reads.
class ArrayCapture {
 public:
  ArrayCapture();
  ArrayCapture(const ArrayCapture&) = delete;
  ArrayCapture& operator=(const ArrayCapture&) = delete;
  ~ArrayCapture();

  void record_creation(const std::shared_ptr<const Array::State>& state);
  void record_read(const Array& x);

  // Whether a traced array is referenced by anything but `known_references`.
  bool has_escaped_array(std::span<const Array* const> known_references) const;
  // Returns guards for the arrays that were read. Call it once, after the function has returned.
  std::vector<CapturedArray> capture_arrays(const Arrays& arguments) const;

 private:
  ArrayCapture* outer_;
  std::uint64_t id_;
  std::vector<std::weak_ptr<const Array::State>> created_;
  size_t next_pruned_size_ = 0;
  std::unordered_map<const Array::State*, std::weak_ptr<const Array::State>> read_;
};

}  // namespace treadle::ops
