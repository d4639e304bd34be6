// Algebraic simplification. It skips float arithmetic, where few identities hold for NaN and -0.
#include <algorithm>
#include <bit>
#include <cmath>

#include "treadle/lang/builder.h"

namespace treadle::lang {
namespace {

std::optional<uint32_t> fold_integer_op(Op op, Type type, uint32_t a, uint32_t b) {
  const bool is_signed = type == Type::I32;
  const auto less = [&](uint32_t x, uint32_t y) {
    return is_signed ? static_cast<int32_t>(x) < static_cast<int32_t>(y) : x < y;
  };
  switch (op) {
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return a << (b % 32);
    case Op::Less: return less(a, b);
    case Op::LessEqual: return !less(b, a);
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Min: return std::min(a, b, less);
    case Op::Max: return std::max(a, b, less);
    default: break;
  }
  if (op == Op::ShiftRight)
    return is_signed ? static_cast<uint32_t>(static_cast<int32_t>(a) >> (b % 32)) : a >> (b % 32);
  if (is_signed) return std::nullopt;
  if (op == Op::Divide) return b == 0 ? a : a / b;  // as WGSL defines it
  if (op == Op::Remainder) return b == 0 ? 0 : a % b;
  return std::nullopt;
}

bool is_binary(Op op) {
  return (op >= Op::Add && op <= Op::NotEqual) || op == Op::Min || op == Op::Max;
}

bool is_commutative(Op op) {
  return op == Op::Add || op == Op::Multiply || op == Op::And || op == Op::Or || op == Op::Xor;
}

}  // namespace

std::optional<Id> Builder::simplify(const Instruction& instruction) {
  if (instruction.arity == 0) return std::nullopt;
  const auto [a, b, c, d] = instruction.operand_ids;
  const Instruction definition = (*this)[a];
  const std::optional<uint32_t> left = get_constant_bits(a);
  const Op op = instruction.op;
  const Type type = instruction.type;

  if (op == Op::Select && (left || b == c)) return left == 0U ? c : b;
  if (op == Op::Component && definition.op == Op::Vector)
    return definition.operand_ids.at(instruction.immediate);
  if ((op == Op::Convert || op == Op::Bitcast) && definition.type == type) return a;
  if (op == Op::Bitcast && definition.op == Op::Bitcast)
    return emit(op, type, {definition.operand_ids[0]});
  if (op == Op::Bitcast && left) return emit_constant(type, *left);
  if (op == Op::Opaque && definition.op == Op::Opaque) return a;
  if (op == Op::LeadingZeros && left) return emit_constant(type, std::countl_zero(*left));
  if (op == Op::Not && left) return emit_constant(type, type == Type::Bool ? *left ^ 1U : ~*left);
  if (const std::optional<float> value = evaluate_constant(instruction);
      value && !std::isfinite(*value))
    return emit_constant(type, std::isnan(*value) ? 0x7fc00000 : std::bit_cast<uint32_t>(*value));
  if (!is_binary(op) || is_float(definition.type)) return std::nullopt;

  const std::optional<uint32_t> right = get_constant_bits(b);
  if (left && right) {
    if (const auto bits = fold_integer_op(op, definition.type, *left, *right))
      return emit_constant(type, *bits);
  } else if (left && is_commutative(op)) {
    return emit(op, type, {b, a});
  } else if (right) {
    return simplify_integer(instruction, *right);
  }
  return std::nullopt;
}

std::optional<Id> Builder::simplify_integer(const Instruction& instruction, uint32_t right) {
  const auto [a, b, c, d] = instruction.operand_ids;
  const Instruction definition = (*this)[a];
  const Type type = instruction.type;
  const bool is_power_of_two = type == Type::U32 && std::has_single_bit(right);
  // WGSL defines these cases at run time, but rejects them when the right operand is a constant.
  if ((instruction.op == Op::ShiftLeft || instruction.op == Op::ShiftRight) && right >= 32)
    return emit(instruction.op, type, {a, emit_constant(Type::U32, right % 32)});
  if (instruction.op == Op::Divide && right == 0) return a;
  if (instruction.op == Op::Remainder && right == 0) return b;
  switch (instruction.op) {
    case Op::Add:
      if (right == 0) return a;
      // Reassociates constants to the end of a sum, where they become an immediate address offset.
      if (const auto inner_constant = definition.op == Op::Add
                                          ? get_constant_bits(definition.operand_ids[1])
                                          : std::nullopt) {
        return emit(Op::Add, type,
                    {definition.operand_ids[0], emit_constant(type, *inner_constant + right)});
      }
      break;
    case Op::Or:
      if (type == Type::Bool && right == 1) return b;
      [[fallthrough]];
    case Op::Subtract:
    case Op::Xor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
      if (right == 0) return a;
      break;
    case Op::And:
      if (type == Type::Bool && right == 1) return a;
      if (right == 0) return b;
      break;
    case Op::Multiply:
      if (right <= 1) return right == 0 ? b : a;
      break;
    case Op::Min:
      if (type == Type::U32 && right == 0) return b;
      break;
    case Op::Divide:
      if (is_power_of_two)
        return emit(Op::ShiftRight, type, {a, emit_constant(type, std::countr_zero(right))});
      break;
    case Op::Remainder:
      if (is_power_of_two) return emit(Op::And, type, {a, emit_constant(type, right - 1)});
      break;
    default: break;
  }
  return std::nullopt;
}

}  // namespace treadle::lang
