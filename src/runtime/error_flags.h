// Deferred bounds checking of user-supplied indices. Only a kernel can detect an out-of-range
// index, and the host learns of it asynchronously. Each check gets a 32-bit error flag in device
// memory. Every buffer that depends on a check carries a BoundsCheckStatus, which is resolved
// before the buffer is read.
#pragma once

#include <atomic>

#include "runtime/backend.h"

namespace treadle::runtime {

// The number of flags that the rollback kernel tests.
inline constexpr size_t max_rollback_flag_count = 32;

// Shared by the checks of one operation in one run, such as its forward and backward passes.
struct FailedCheck {
  std::string_view op_name;
  bool is_reported = false;
};

struct BoundsCheckStatus {
  // Whether the contents are, or may turn out to be, computed from an out-of-range index. This is
  // the only member that may be used without the context's lock.
  bool may_be_invalid() const {
    return std::atomic_ref(is_unchecked).load(std::memory_order_relaxed);
  }
  void update_is_unchecked() {
    std::atomic_ref(is_unchecked)
        .store(failure || !flags.empty() || has_too_many_flags, std::memory_order_relaxed);
  }
  // Whether a buffer that is computed from this one must inherit the status.
  bool must_propagate() const { return is_pending || failure || has_unreported_skip(); }
  bool has_unreported_skip() const { return skipped_update && !skipped_update->is_reported; }

  mutable bool is_unchecked = false;

  // While the status is pending:
  bool is_pending = true;
  std::vector<uint32_t> own_flags{};  // of the checks in the run that wrote the buffer
  std::vector<std::shared_ptr<const BoundsCheckStatus>> dependencies{};  // of that run's inputs
  // Every flag that would invalidate the contents, unless they exceed `max_rollback_flag_count`.
  std::vector<uint32_t> flags{};
  bool has_too_many_flags = false;
  // The buffer is state, which the device restores to its previous contents if a check fails.
  bool has_rollback = false;

  // Once it is resolved:
  std::shared_ptr<FailedCheck> failure{};         // the contents are invalid
  std::shared_ptr<FailedCheck> skipped_update{};  // they are valid, but lack a state update
};

using BoundsCheckStatusPtr = std::shared_ptr<const BoundsCheckStatus>;

// The caller serializes all calls.
class DeviceErrorFlags {
 public:
  // Reserves one flag for each of `op_names`, which have static lifetime, and returns the index of
  // the first. Blocks on the device only if 16,384 flags have been used since the last read.
  uint32_t acquire_flags(Backend& backend, std::span<const std::string_view> op_names);
  Memory& get_memory() const { return *flag_memory_; }

  // Takes a status with its `own_flags` and `dependencies`, and returns it with `flags` set.
  std::shared_ptr<BoundsCheckStatus> add_status(BoundsCheckStatus status);

  // Reads the flags back, and resolves all pending statuses.
  void resolve_statuses(Backend& backend);
  // Throws IndexError if the contents are invalid, or if they lack an update whose failure has not
  // been reported yet. Blocks on the device if `status` is pending.
  void check_status(Backend& backend, const BoundsCheckStatus& status);

 private:
  std::unique_ptr<Memory> flag_memory_;
  // For each flag in use: its operation, and the first flag of its run.
  std::vector<std::pair<std::string_view, uint32_t>> checks_;
  std::vector<std::shared_ptr<BoundsCheckStatus>> pending_statuses_;  // each after its dependencies
};

}  // namespace treadle::runtime
