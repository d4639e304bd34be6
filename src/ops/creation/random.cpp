// Counter-based random number generation by Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and
// Shaw, 2011). Element i of draw n depends only on i, n and the seed, so a random array is an
// elementwise operation and can be fused.
#include "treadle/random.h"

#include <cmath>
#include <numbers>
#include <random>

#include "base/half.h"
#include "graph/graph.h"
#include "ops/core/variable.h"
#include "ops/elementwise/elementwise.h"
#include "treadle/manipulation.h"
#include "treadle/nn/functional.h"
#include "treadle/reduction.h"

namespace treadle {

using namespace ops;

namespace {

constexpr int64_t max_draw_elements = int64_t{1} << 32;  // the 32-bit counter wraps beyond this

using Words = std::span<const lang::Value>;

// The arguments are the two words of the counter, then those of the key.
std::array<U32, 2> threefry(Words arguments) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array keys{U32(arguments[2]), U32(arguments[3]),
                        U32(arguments[2]) ^ U32(arguments[3]) ^ 0x1bd11bdaU};
  U32 a = U32(arguments[0]) + keys[0];
  U32 b = U32(arguments[1]) + keys[1];
  for (size_t round = 0; round < 20; ++round) {
    const int rotation = rotations.at(round % rotations.size());
    a = a + b;
    b = (b << rotation | b >> (32 - rotation)) ^ a;
    if (round % 4 != 3) continue;
    const size_t injection = round / 4 + 1;
    a = a + keys.at(injection % 3);
    b = b + keys.at((injection + 1) % 3) + injection;
  }
  return {a, b};
}

template <size_t word>
lang::Value emit_random_word(Words arguments, DType /*result*/) {
  return threefry(arguments)[word];
}

// Returns a multiple of 2^-24 in [0, 1).
F32 to_unit_interval(U32 word) { return lang::convert<F32>(word >> 8) * 0x1p-24F; }

// The Box-Muller transform. Using all 32 bits for the radius reaches 6.7 standard deviations.
F32 box_muller(U32 a, U32 b) {
  const F32 positive_uniform = min((lang::convert<F32>(a) + 0.5F) * 0x1p-32F, 1);
  return sqrt(log(positive_uniform) * -2) *
         cos((to_unit_interval(b) - 0.5F) * (2 * std::numbers::pi));
}

// Maps two random words to [0, width) as the top word of their product with `width`. A `width` of 0
// means every value of a word. The relative bias is below 2^-32.
template <class Word>
Word scale_to_range(Word high_word, Word low_word, Word width) {
  const Word middle = high_word * width;
  return select(width == 0, high_word,
                multiply_high(high_word, width) +
                    lang::convert<Word>(middle + multiply_high(low_word, width) < middle));
}

Array make_system_seed_word() { return make_constant(std::random_device()(), uint32); }

struct GeneratorState {
  Variable draw_count{make_constant(0, uint32)}, seed_low{make_system_seed_word()},
      seed_high{make_system_seed_word()};
};

// Initialized on first use, with tracing paused.
const GeneratorState& get_generator_state() {
  static const GeneratorState* const instance = [] {
    const graph::TracingScope::Pause pause;
    return new GeneratorState;  // outlives every array
  }();
  return *instance;
}

// Returns the previous count. A compare-and-swap loop, so that two threads never get the same one.
Array increment_draw_count() {
  const Variable& variable = get_generator_state().draw_count;
  while (true) {
    const Array count = variable;
    // While the count is a host constant, incrementing it launches no kernel.
    const graph::Node& node = *get_operand(count).node;
    const Array next = node.kind == graph::Node::Kind::Constant
                           ? make_constant((node.bits + 1) & UINT32_MAX, uint32)
                           : count + 1;
    if (compare_and_set(variable, count, next)) return count;
  }
}

// Increments the draw count, and returns the arguments of `threefry` for this draw.
std::array<Array, 4> advance_generator(std::string_view op, const Shape& shape,
                                       std::optional<Device> device) {
  check_shape(op, shape);
  if (shape.product() > max_draw_elements)
    throw_error<MemoryError>("{}: shape must have at most {} elements, got {}", op,
                             max_draw_elements, shape);
  const Device target_device(resolve_context(device));
  const Array draw_count = increment_draw_count();
  if (graph::TracingScope::is_active() && get_context(draw_count) != nullptr &&
      draw_count.device() != target_device) {
    throw_error(
        "{}: a compiled function draws on {}, but the random state is on {}: move it first, with "
        "random.set_state(random.get_state().to_device(device))",
        op, target_device.id(), draw_count.device().id());
  }
  const auto to_target_device = [&](const Array& x) {
    return get_context(x) == nullptr ? x : x.to_device(target_device);
  };
  return {reshape(wrap_operand(graph::make_iota(uint32, shape.product(), &target_device.context())),
                  shape),
          to_target_device(draw_count), to_target_device(get_generator_state().seed_low),
          to_target_device(get_generator_state().seed_high)};
}

template <kernels::ElementwiseOp::EmitFunction emit, DType dtype>
Array draw_elementwise(const std::array<Array, 4>& arguments) {
  static const kernels::ElementwiseOp elementwise_op(
      "random", emit, std::array{uint32, uint32, uint32, uint32}, dtype);
  return map_elementwise(elementwise_op, dtype, arguments);
}

lang::Value emit_uniform(Words arguments, DType /*result*/) {
  return to_unit_interval(threefry(arguments)[0]);
}

lang::Value emit_random_uint64(Words arguments, DType /*result*/) {
  const auto [high, low] = threefry(arguments);
  return lang::join_words<U64>(low, high);
}

Array draw_uint64(std::string_view op, const Shape& shape, std::optional<Device> device) {
  return draw_elementwise<emit_random_uint64, uint64>(advance_generator(op, shape, device));
}

// Returns multiples of 2^-53 in [0, 1).
Array draw_unit_float64(std::string_view op, const Shape& shape, std::optional<Device> device) {
  return astype(draw_uint64(op, shape, device) >> 11, float64) * 0x1p-53;
}

lang::Value emit_normal(Words arguments, DType /*result*/) {
  const auto [a, b] = threefry(arguments);
  return box_muller(a, b);
}

void require_floating_dtype(std::string_view op, DType dtype) {
  if (!is_floating(dtype))
    throw_error<TypeError>("{}: dtype must be floating-point, got {}", op, dtype);
}

}  // namespace

void random::seed(std::uint64_t seed) {
  get_generator_state().draw_count.set(make_constant(0, uint32));
  get_generator_state().seed_low.set(make_constant(seed & UINT32_MAX, uint32));
  get_generator_state().seed_high.set(make_constant(seed >> 32U, uint32));
}

Array random::get_state() {
  return stack({get_generator_state().draw_count, get_generator_state().seed_low,
                get_generator_state().seed_high});
}

void random::set_state(const Array& words) {
  if (words.dtype() != uint32 || words.shape() != Shape{3})
    throw_error("set_state: state must be uint32 of shape (3,), got {} of shape {}", words.dtype(),
                words.shape());
  get_generator_state().draw_count.set(words[0]);
  get_generator_state().seed_low.set(words[1]);
  get_generator_state().seed_high.set(words[2]);
}

Array random::uniform(const Shape& shape, const UniformOptions& options) {
  require_floating_dtype("uniform", options.dtype);
  const DType dtype = options.dtype;
  const double rounded_low = round_scalar_to_dtype(options.low, dtype);
  const double rounded_high = round_scalar_to_dtype(options.high, dtype);
  if (!(options.low <= options.high) || !std::isfinite(rounded_low) ||
      !std::isfinite(rounded_high)) {
    throw_error("uniform: low ({}) and high ({}) must be finite in {}, with low <= high",
                options.low, options.high, dtype);
  }
  Array unit_samples = dtype == float64 ? draw_unit_float64("uniform", shape, options.device)
                                        : draw_elementwise<emit_uniform, float32>(
                                              advance_generator("uniform", shape, options.device));
  if (options.low == 0 && options.high == 1 && dtype == unit_samples.dtype()) return unit_samples;

  // Rounding to nearest gives `low` half of its probability and the last value 1.5 times. If the
  // interval has few enough values for that to matter, round down instead.
  const double max_spacing = finfo(dtype).eps * std::max(-rounded_low, rounded_high);
  const bool rounds_down = max_spacing > (rounded_high - rounded_low) * 0x1p-20;
  // Halving the bounds keeps their difference finite.
  const double half_low = (rounds_down ? rounded_low : options.low) / 2;
  const double half_high = (rounds_down ? rounded_high : options.high) / 2;
  const Array half_offsets = unit_samples * (half_high - half_low);
  const Array low = make_constant(rounded_low, dtype);
  Array samples = astype((half_offsets + half_low) * 2, dtype);
  if (rounds_down) {
    const Array is_rounded_up =
        astype(samples, unit_samples.dtype()) * 0.5 - half_low > half_offsets;
    samples = where(is_rounded_up, nextafter(samples, low), samples);
  }
  return minimum(samples, nextafter(make_constant(rounded_high, dtype), low));
}

Array random::normal(const Shape& shape, const NormalOptions& options) {
  require_floating_dtype("normal", options.dtype);
  if (!(options.scale >= 0)) throw_error("normal: scale must be >= 0, got {}", options.scale);
  if (options.dtype == float64) {  // the Box-Muller transform
    const Array radius = sqrt(-2 * log(1 - draw_unit_float64("normal", shape, options.device)));
    const Array angle = 2 * std::numbers::pi * draw_unit_float64("normal", shape, options.device);
    return radius * cos(angle) * options.scale + options.loc;
  }
  return astype(
      draw_elementwise<emit_normal, float32>(advance_generator("normal", shape, options.device)) *
              options.scale +
          options.loc,
      options.dtype);
}

Array random::randint(Scalar low, Scalar high, const Shape& shape, const CreationOptions& options) {
  const DType dtype = options.dtype.value_or(int64);
  if (!is_integer(dtype))
    throw_error<TypeError>("randint: dtype must be an integer dtype, got {}", dtype);
  if (std::holds_alternative<double>(low.value) || std::holds_alternative<double>(high.value))
    throw_error<TypeError>("randint: low and high must be integers, got {} and {}",
                           format_scalar(low), format_scalar(high));
  const uint64_t width = high.as<uint64_t>() - low.as<uint64_t>();
  if (!is_less(low, high) || !is_in_range(low, dtype) ||
      (high.as<double>() > 0 && high.as<uint64_t>() - 1 > iinfo(dtype).max))
    throw_error("randint: [low, high) must be a non-empty range of {}, got [{}, {})", dtype,
                format_scalar(low), format_scalar(high));

  const auto draw_offsets = [](const Array& high_words, const Array& low_words, Scalar word_width) {
    const auto forward = []<class T>(T high_word, T low_word, T range_width) {
      using Word = lang::BitsOf<T>;
      return scale_to_range(lang::bitcast<Word>(high_word), lang::bitcast<Word>(low_word),
                            lang::bitcast<Word>(range_width));
    };
    return apply_elementwise<DTypeConstraint::Integral>("randint", forward, no_gradient, high_words,
                                                        low_words, word_width);
  };
  if (width == 0 || width > uint64_t{1} << 32U) {
    const Array high_words = draw_uint64("randint", shape, options.device);
    return astype(draw_offsets(high_words, draw_uint64("randint", shape, options.device), width),
                  dtype) +
           low;
  }
  const std::array<Array, 4> arguments = advance_generator("randint", shape, options.device);
  return astype(draw_offsets(draw_elementwise<emit_random_word<0>, uint32>(arguments),
                             draw_elementwise<emit_random_word<1>, uint32>(arguments),
                             static_cast<uint32_t>(width)),
                dtype) +
         low;
}

Array random::permutation(int64_t n, const CreationOptions& options) {
  const DType dtype = options.dtype.value_or(int64);
  make_constant(std::max<int64_t>(n, 1) - 1, dtype);  // throws if it does not fit
  return astype(argsort(draw_elementwise<emit_random_word<0>, uint32>(
                    advance_generator("permutation", {n}, options.device))),
                dtype);
}

Array nn::dropout(const Array& input, double p, bool training) {
  if (!(p >= 0 && p <= 1)) throw_error("dropout: p must be in [0, 1], got {}", p);
  if (!training || p == 0) return input;
  require_floating("dropout", input);
  return where(random::uniform(input.shape(), {.device = input.device()}) >= p,
               input * (p == 1 ? 0 : 1 / (1 - p)), 0);
}

}  // namespace treadle
