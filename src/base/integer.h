// Integer arithmetic on sizes.
#pragma once

#include <bit>
#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline int64_t get_byte_count(DType dtype, int64_t count = 1) {
  return count * static_cast<int64_t>(itemsize(dtype));
}

// The smallest power of two that is at least `n`, clamped to [`min_value`, `max_value`].
constexpr int round_up_to_power_of_two(int64_t n, int min_value, int max_value) {
  if (n >= max_value) return max_value;
  return n <= min_value ? min_value : static_cast<int>(std::bit_ceil(static_cast<uint32_t>(n)));
}

}  // namespace treadle
