// Spin-then-block waiting. Blocking adds tens of microseconds of wake-up latency, so short waits
// spin.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace treadle::runtime {

// Returns when `is_done()`. After `spin_duration`, calls `block()` before each further check.
void spin_then_block(const auto& is_done, std::chrono::microseconds spin_duration,
                     const auto& block) {
  if (is_done()) return;
  const auto spin_deadline = std::chrono::steady_clock::now() + spin_duration;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > spin_deadline) block();
  }
}

// For a condition with no blocking call. Each sleep is about 1/64 of the time waited so far, which
// bounds both the added latency and the CPU time.
void spin_then_sleep(const auto& is_done, std::chrono::microseconds spin_duration) {
  using namespace std::chrono_literals;
  std::chrono::microseconds waited = spin_duration;
  spin_then_block(is_done, spin_duration, [&] {
    const auto poll_interval = std::clamp(waited / 64, 50us, 1000us);
    std::this_thread::sleep_for(poll_interval);
    waited += poll_interval;
  });
}

}  // namespace treadle::runtime
