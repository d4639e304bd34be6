// Constant folding of float expressions. WGSL rejects a constant expression that evaluates to an
// infinity or NaN, so the builder evaluates it first and substitutes the non-finite constant.
#include <bit>
#include <cmath>

#include "treadle/lang/builder.h"

namespace treadle::lang {
namespace {

// Infinities and NaNs are printed as run-time expressions, so they do not count as constants.
std::optional<float> decode_constant(Type type, uint32_t bits) {
  if (type == Type::I32) return static_cast<float>(static_cast<std::int32_t>(bits));
  if (type != Type::F32) return static_cast<float>(bits);
  const auto value = std::bit_cast<float>(bits);
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::optional<float> evaluate_op(Op op, float a, float b, float c) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::Divide: return a / b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Negate: return -a;
    case Op::Min: return std::fmin(a, b);
    case Op::Max: return std::fmax(a, b);
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::rint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Exp2: return std::exp2(a);
    case Op::Log2: return std::log2(a);
    case Op::Fma: return std::fma(a, b, c);
    case Op::Select: return a != 0 ? b : c;
    case Op::Convert: return a;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<float> Builder::evaluate_constant(const Instruction& instruction) const {
  if (instruction.op == Op::Constant)
    return decode_constant(instruction.type, instruction.immediate);
  const bool is_comparison = instruction.op >= Op::Less && instruction.op <= Op::NotEqual;
  if (instruction.type != Type::F32 && !is_comparison) return std::nullopt;
  std::array<float, 4> values{};
  for (size_t i = 0; i < instruction.arity; ++i) {
    const std::optional<float>& operand_value =
        frames_.back().constant_values[instruction.operand_ids.at(i)];
    if (!operand_value) return std::nullopt;
    values.at(i) = *operand_value;
  }
  return evaluate_op(instruction.op, values[0], values[1], values[2]);
}

}  // namespace treadle::lang
