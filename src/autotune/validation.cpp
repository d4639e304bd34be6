// Error bounds. Let e be `get_unit_error(op)`. Two correct configurations are each within e of the
// exact result, so within 2e of each other, relative to the magnitude of the terms that were
// rounded: the result itself, attention's probabilities, the partial sums of a split-K, or an
// intermediate value of the epilogue. A result that cancels is smaller than those terms, and the
// buffer's other elements estimate their magnitude. A candidate must therefore satisfy both of
//
//   |actual - expected|       <=  2e * (|expected| + max |expected|) + absolute_tolerance
//   mean |actual - expected|  <=  2e * mean |expected| + absolute_tolerance
//
// The first finds a fault in a few elements. The second is about ten times tighter, and finds a
// small fault in all of them, such as a missing bias after a sum of thousands of bfloat16 products.
#include "autotune/validation.h"

#include <fmt/format.h>

#include <algorithm>

#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle::autotune {
namespace {

using namespace kernels;
using namespace lang;

// The worst case n * 2^-24 of n = 4096 sequential float32 additions. It also covers tensor cores,
// which truncate once per 16 products, up to K = 32768, and any practical K if rounding errors are
// independent and so grow as sqrt(n).
constexpr float accumulation_error = 0x1p-12F;
// 16 float32 roundings of inputs of magnitude 1, for an output whose elements all cancel, such as
// the mean of a whole array.
constexpr float absolute_tolerance = 0x1p-20F;

}  // namespace

void emit_random_fill(U32 vector_index, DType dtype, Distribution distribution, int64_t seed) {
  U32 hash = vector_index * 0x9e3779b1U;
  hash = ((hash ^ hash >> 15) + add_size_argument(seed * 7919)) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  Values values;
  for (int component = 0; component < vector_width; ++component) {
    const U32 bits = hash >> (20 + 3 * component);
    const F32 magnitude = convert<F32>((bits & 3) + 1) * (distribution.scale / 4);
    const Bool is_negative = distribution.is_signed ? (bits & 4) != 0 : false;
    values.push_back(is_floating(dtype)
                         ? cast_to_dtype(select(is_negative, -magnitude, magnitude), dtype)
                         : cast_to_dtype(bits & 3, dtype));
  }
  store_elements(0, dtype, vector_index, values);
}

float get_unit_error(const FusedOp& op) {
  double max_epsilon = 0;
  const auto add_dtype = [&](DType dtype) {
    if (is_floating(dtype)) max_epsilon = std::max(max_epsilon, finfo(dtype).eps);
  };
  // A prologue's roundings are the same in every configuration, but a kernel may round
  // intermediate values to the dtype in which it receives its inputs.
  for (const InputExpr& input : op.inputs) add_dtype(input.get_dtype());
  for (const OutputExpr& output : op.outputs) {
    for (const ExprNode& node : output.nodes) add_dtype(node.dtype);
  }
  return static_cast<float>(max_epsilon / 2) + accumulation_error;
}

void ErrorStatistics::merge(const ErrorStatistics& other) {
  finite_count += other.finite_count;
  max_magnitude = std::max(max_magnitude, other.max_magnitude);
  magnitude_sum += other.magnitude_sum;
  max_excess = std::max(max_excess, other.max_excess);
  error_sum += other.error_sum;
  mismatch_count += other.mismatch_count;
}

std::optional<std::string> ErrorStatistics::find_violation(float unit_error) const {
  if (mismatch_count > 0)
    return fmt::format("{} integer or non-finite elements differ", mismatch_count);
  if (const float bound = 2 * unit_error * max_magnitude + absolute_tolerance; max_excess > bound)
    return fmt::format("max error {:.3g} exceeds {:.3g}", max_excess, bound);
  if (const float bound = 2 * unit_error * magnitude_sum + absolute_tolerance * finite_count;
      error_sum > bound) {
    return fmt::format("mean error {:.3g} exceeds {:.3g}", error_sum / finite_count,
                       bound / finite_count);
  }
  return std::nullopt;
}

void emit_error_statistics(U32 thread, int64_t thread_count, DType dtype, int64_t element_count,
                           float unit_error) {
  Var<F32> finite_count(0), max_magnitude(0), magnitude_sum(0), max_excess(0), error_sum(0),
      mismatch_count(0);
  for (const U32 i :
       range(thread, add_size_argument(element_count), add_size_argument(thread_count))) {
    const Value expected = load_elements(0, dtype, i, 1)[0];
    const Value actual = load_elements(1, dtype, i, 1)[0];
    if (!is_floating(dtype)) {
      const Bool differs(emit(Op::NotEqual, Type::Bool, expected, actual));
      mismatch_count = *mismatch_count + select(differs, F32(1), 0);
      continue;
    }
    const F32 a(cast_to_dtype(expected, float32));
    const F32 b(cast_to_dtype(actual, float32));
    when(
        isfinite(a) && isfinite(b),
        [&] {
          finite_count = *finite_count + 1;
          max_magnitude = max(*max_magnitude, abs(a));
          magnitude_sum = *magnitude_sum + abs(a);
          max_excess = max(*max_excess, abs(a - b) - abs(a) * (2 * unit_error));
          error_sum = *error_sum + abs(a - b);
        },
        [&] {
          mismatch_count = *mismatch_count + select(order_key(a) != order_key(b), F32(1), 0);
        });
  }
  const std::array fields{*finite_count, *max_magnitude, *magnitude_sum,
                          *max_excess,   *error_sum,     *mismatch_count};
  static_assert(sizeof(ErrorStatistics) == fields.size() * sizeof(float));
  for (size_t field = 0; field < fields.size(); ++field)
    store_elements(2, float32, thread * fields.size() + field, {fields[field]});
}

}  // namespace treadle::autotune
