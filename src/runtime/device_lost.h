// Device-lost state. A device reports errors asynchronously and does not identify the command that
// failed, so after its first error all of its memory is treated as invalid.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "treadle/error.h"

namespace treadle::runtime {

// Thread-safe.
class DeviceLostState {
 public:
  bool is_lost() const { return is_lost_; }

  // Only the first `cause` is stored.
  void mark_lost(std::string_view cause) {
    std::call_once(mark_lost_once_, [&] {
      cause_ = cause;
      is_lost_ = true;
    });
  }

  void throw_if_lost() const {
    if (is_lost_) throw DeviceError("the device was lost and its arrays are invalid: " + cause_);
  }

  // Throws if the device is lost. Otherwise runs `operation`, and marks the device as lost if that
  // throws DeviceError.
  void run_checked(const auto& operation) {
    throw_if_lost();
    try {
      operation();
    } catch (const DeviceError& error) {
      mark_lost(error.what());
      throw;
    }
  }

 private:
  std::once_flag mark_lost_once_;
  std::string cause_;
  std::atomic<bool> is_lost_ = false;
};

}  // namespace treadle::runtime
