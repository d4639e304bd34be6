// TREADLE_LIMITS, which lowers the limits that a device reports.
#pragma once

#include <cstdint>

#include "platform/environment.h"

namespace treadle::runtime {

inline std::string_view get_limits_mode() {
  return get_env_choice("TREADLE_LIMITS", {"full", "minimal", "split"});
}

// `max_binding_bytes` under TREADLE_LIMITS=split, so that tests can partition small arrays.
inline constexpr std::int64_t split_binding_bytes = 16 << 10;

}  // namespace treadle::runtime
