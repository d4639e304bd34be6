#include "codegen/cpp.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

namespace treadle::codegen {

using lang::Instruction;
using lang::Op;
using lang::Type;

namespace {

// Signed overflow is undefined.
bool needs_unsigned_arithmetic(const Instruction& instruction) {
  const Op op = instruction.op;
  return instruction.type == Type::I32 &&
         (op == Op::Add || op == Op::Subtract || op == Op::Multiply);
}

}  // namespace

// The prefix avoids collisions with keywords, `main` and library functions such as `max`.
std::string get_entry_point_name(const lang::Kernel& kernel) {
  return "treadle_" + make_identifier(kernel);
}

std::string CppPrinter::print_literal(Type type, uint32_t bits) const {
  if (type == Type::Bool) return bits != 0 ? "true" : "false";
  if (type == Type::U32) return print_unsigned_literal(bits);
  if (type == Type::I32)  // 2147483648 would be a long
    return bits == 0x80000000 ? "(-2147483647 - 1)" : fmt::to_string(static_cast<int32_t>(bits));
  const auto value = std::bit_cast<float>(bits);
  if (!std::isfinite(value)) return print_bitcast(Type::F32, print_unsigned_literal(bits));
  const std::string digits = fmt::to_string(value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::string CppPrinter::print_typed_name(std::string_view name, Type type) const {
  return fmt::format("{} {}", get_type_name(type, 1), name);
}

std::string CppPrinter::print_declaration(std::string_view name, const Instruction& value,
                                          bool is_mutable) const {
  if (value.op == Op::Declare && value.arity == 0)
    return fmt::format("{}[{}]", print_typed_name(name, value.type), value.width);
  return fmt::format("{}{} {}", is_mutable ? "" : "const ", get_type_name(value.type, value.width),
                     name);
}

std::string_view CppPrinter::get_operator_symbol(const Instruction& instruction) const {
  // On two bools, & and | would give an int.
  if (instruction.type == Type::Bool && instruction.op == Op::And) return "&&";
  if (instruction.type == Type::Bool && instruction.op == Op::Or) return "||";
  return needs_unsigned_arithmetic(instruction) ? "" : Printer::get_operator_symbol(instruction);
}

std::string CppPrinter::print_builtin(const Instruction& instruction, Operands operands) const {
  switch (instruction.op) {
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
      return fmt::format("int(uint({}) {} uint({}))", operands[0],
                         Printer::get_operator_symbol(instruction), operands[1]);
    case Op::Opaque:
      return print_call(get_type_name(instruction.type, 1),
                        operands);  // a no-op: fast math is disabled
    case Op::Bitcast: return print_bitcast(instruction.type, operands[0]);
    case Op::Select: return fmt::format("({} ? {} : {})", operands[0], operands[1], operands[2]);
    default: return Printer::print_builtin(instruction, operands);
  }
}

}  // namespace treadle::codegen
