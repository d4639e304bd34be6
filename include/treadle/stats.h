// Runtime counters, the memory limit and cache control.
#pragma once

#include <cstdint>
#include <optional>

#include "treadle/device.h"

namespace treadle {

// Totals over all devices since process start.
struct Stats {
  std::int64_t launches = 0;
  std::int64_t compilations = 0;
  double compile_seconds = 0;
  std::int64_t cache_hits = 0;  // launches of a pipeline that had been launched before
  double cache_hit_ratio = 0;   // as a fraction of all launches
  std::int64_t tunings = 0;     // kernels whose configurations were timed
  std::int64_t bytes_in_use = 0;
  std::int64_t bytes_cached = 0;
  std::int64_t peak_bytes = 0;  // the maximum of `bytes_in_use`
};
Stats stats();

// Resets `peak_bytes` to `bytes_in_use`.
void reset_peak_bytes();

// Limits `bytes_in_use + bytes_cached` on `device` to `bytes`, and returns the previous limit. An
// allocation that would exceed the limit throws MemoryError. The default, nullopt, is no limit.
std::optional<std::int64_t> set_memory_limit(std::optional<std::int64_t> bytes,
                                             Device device = default_device());

// Releases cached pipelines, plans and buffers. Arrays and compiled functions remain valid.
void clear_caches();

}  // namespace treadle
