#include "runtime/arithmetic_probe.h"

#include <array>
#include <bit>

#include "ir/math/helpers.h"
#include "treadle/lang/memory.h"

namespace treadle::runtime {
namespace {

using namespace lang;

// The square of `factor` is `rounded_square + rounding_error`, and rounds to `rounded_square`.
constexpr float factor = 1 + 0x1p-12F, rounded_square = 1 + 0x1p-11F, rounding_error = 0x1p-24F;
// Launch parameters, so that the compiler can neither fold them nor see which are equal.
constexpr std::array inputs{factor, factor, factor, rounded_square, rounding_error, 0x1p127F};

struct ProbeOutput {
  float shared_product_error, single_product_error, sum_error, detects_special_values;
};

Kernel build_probe_kernel() {
  return Builder::build_kernel("probe_arithmetic", 1, {}, [] {
    std::vector<F32> values;
    for (int slot = 0; slot < std::ssize(inputs); ++slot)
      values.emplace_back(add_scalar_argument(Type::F32, slot));
    const F32 a = values[0], b = values[1], c = values[2];
    const F32 square = values[3], tiny = values[4], huge = values[5];
    const F32 product = opaque(a * b);
    const F32 overflowed = huge * huge;
    const Bool detects_special_values = isinf(overflowed) && isnan(opaque(overflowed) - overflowed);
    Pointer::make_output(0, Type::F32, 4)
        .store(0, {native::fma(a, b, -product), native::fma(a, c, -square),
                   fast_two_sum(square, tiny).low, select(detects_special_values, F32(1), F32(0))});
  });
}

}  // namespace

ArithmeticProperties probe_arithmetic(Backend& backend) {
  const Kernel kernel = build_probe_kernel();
  std::vector<uint32_t> parameters;
  for (const Parameter& parameter : kernel.parameters)
    parameters.push_back(std::bit_cast<uint32_t>(inputs.at(parameter.slot)));
  const std::unique_ptr<Program> program = backend.compile(kernel, backend.generate_source(kernel));
  const std::unique_ptr<Memory> memory = backend.allocate(BufferRange::alignment);
  const std::array bindings{Binding{memory.get(), {}}};
  backend.launch(std::array{Command{program.get(), bindings, parameters, 1, {}}});

  ProbeOutput output{};
  backend.download(*memory, 0, std::as_writable_bytes(std::span(&output, 1)));
  return {.has_fused_multiply_add = output.shared_product_error == rounding_error &&
                                    output.single_product_error == rounding_error,
          .respects_optimization_barriers =
              output.sum_error == rounding_error && output.detects_special_values == 1};
}

}  // namespace treadle::runtime
