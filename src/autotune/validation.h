// The test inputs and the error bounds with which an autotuning candidate is checked against the
// default configuration.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "kernels/core/fused_op.h"

namespace treadle::autotune {

// Floats are 1/4, 1/2, 3/4 or 1 times `scale`. Their products sum exactly in float32, in any order
// and rounding mode, so correct matmuls and sums rarely differ at all. Integers are 0 to 3.
struct Distribution {
  bool is_signed;
  float scale;
};

// In order of preference. Signed inputs keep a sum of K terms near sqrt(K), so that one missing
// term stands out. The others are for ops that these make mostly non-finite, by a fused `sqrt` or
// `log`, or by a sum of squares that overflows float16.
inline constexpr std::array<Distribution, 3> input_distributions{
    {{true, 1}, {false, 1}, {false, 0x1p-8F}}};
// Far from any typical result, which exposes an element that a candidate does not write.
inline constexpr Distribution initial_output_distribution{true, 0x1p12F};
// The value of every float scalar argument. As attention's scale, it keeps the exponentials of the
// backward pass, whose row statistics are random here, within the range of float16.
inline constexpr float test_scalar = 0.125F;

// Kernel body: fills vector `vector_index` of buffer 0.
void emit_random_fill(lang::U32 vector_index, DType dtype, Distribution distribution, int64_t seed);

// The relative error of one result of `op`: the unit roundoff of its least precise dtype, plus the
// error of accumulating in float32.
float get_unit_error(const kernels::FusedOp& op);

// The differences between the `expected` and `actual` contents of an output buffer, in the layout
// that `emit_error_statistics` stores. The first five cover elements that are finite in both.
struct ErrorStatistics {
  float finite_count = 0;
  float max_magnitude = 0;   // of |expected|
  float magnitude_sum = 0;   // of |expected|
  float max_excess = 0;      // of |actual - expected| - 2 * unit_error * |expected|
  float error_sum = 0;       // of |actual - expected|
  float mismatch_count = 0;  // unequal integers, infinities and NaNs; NaN equals NaN

  void merge(const ErrorStatistics& other);
  // Why the buffers differ by more than rounding explains, or nullopt if they do not.
  std::optional<std::string> find_violation(float unit_error) const;
};

// Kernel body: compares the elements `thread`, `thread + thread_count`, ... of buffers 0 (expected)
// and 1 (actual), and stores their ErrorStatistics at index `thread` of buffer 2.
void emit_error_statistics(lang::U32 thread, int64_t thread_count, DType dtype,
                           int64_t element_count, float unit_error);

}  // namespace treadle::autotune
