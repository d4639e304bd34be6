#include "codegen/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/check.h"

namespace treadle::codegen {

using lang::Code;
using lang::Id;
using lang::Instruction;
using lang::Op;

namespace {

constexpr size_t max_inlined_length = 64;

// Operator precedence differs between the languages, so only these levels are relied on.
enum class Precedence : std::uint8_t { Other, Additive, Multiplicative, Primary };

Precedence get_precedence(const Instruction& instruction, std::string_view symbol) {
  if (symbol.empty()) return Precedence::Primary;
  if (instruction.op == Op::Add || instruction.op == Op::Subtract) return Precedence::Additive;
  if (instruction.op >= Op::Multiply && instruction.op <= Op::Remainder)
    return Precedence::Multiplicative;
  return Precedence::Other;
}

}  // namespace

// Prints the body of a kernel or function. A value with one use, and no statement between its
// definition and that use, is inlined; other values are assigned to variables.
class Printer::BlockPrinter {
 public:
  BlockPrinter(const Printer& printer, const Code& code)
      : printer_(printer), code_(code), expressions_(code.size()), use_counts_(code.size()) {
    std::vector<int> statements_before;
    int statement_count = 0;
    for (const Instruction& instruction : code) {
      // A loop's bounds are evaluated on every iteration, so they count as multiple uses.
      for (const Id operand : instruction.get_operands()) {
        use_counts_[operand] +=
            statements_before[operand] == statement_count && instruction.op != Op::For ? 1 : 2;
      }
      statements_before.push_back(statement_count);
      if (is_statement(instruction.op)) ++statement_count;
    }
  }

  std::string print() && {
    for (Id id = 0; id < code_.size(); ++id) {
      if (is_statement(code_[id].op)) {
        print_statement(id);
      } else {
        print_value(id);
      }
    }
    return std::move(text_);
  }

 private:
  struct Expression {
    std::string text;
    Precedence precedence = Precedence::Primary;
  };

  std::string print_operand(Id id, Precedence min_precedence = Precedence::Other) const {
    const Expression& expression = expressions_[id];
    return expression.precedence < min_precedence ? "(" + expression.text + ")" : expression.text;
  }

  std::string print_expression(const Instruction& instruction) const {
    const auto [a, b, c, d] = instruction.operand_ids;
    if (const std::string_view symbol = printer_.get_operator_symbol(instruction);
        !symbol.empty()) {
      if (instruction.arity == 1)
        return fmt::format("{}{}", symbol, print_operand(a, Precedence::Primary));
      const Precedence precedence = get_precedence(instruction, symbol);
      return fmt::format(
          "{} {} {}",
          print_operand(a, precedence == Precedence::Other ? Precedence::Primary : precedence),
          symbol,
          print_operand(b, precedence == Precedence::Additive ? Precedence::Multiplicative
                                                              : Precedence::Primary));
    }
    // WGSL would parse `f(a < b, c >> d)` as a template argument list.
    std::vector<std::string> operands;
    for (const Id id : instruction.get_operands()) {
      operands.push_back(print_operand(id, code_[id].op == Op::Less && instruction.op == Op::Call
                                               ? Precedence::Primary
                                               : Precedence::Other));
    }
    const uint32_t n = instruction.immediate;
    switch (instruction.op) {
      case Op::Constant: return printer_.print_literal(instruction.type, n);
      case Op::Parameter: return fmt::format("launch.p{}", n);
      case Op::Argument: return std::string(1, "abcd"[n]);
      case Op::ThreadIndex: return "thread_index";
      case Op::WorkgroupIndex: return "workgroup_index";
      case Op::Read: return operands[0];
      case Op::Join: return print_call("join_f64", operands);
      case Op::Word: return print_call(n == 0 ? "get_low_word" : "get_high_word", operands);
      case Op::Component:
        return code_[a].op == Op::Declare ? fmt::format("{}[{}]", operands[0], n)
                                          : fmt::format("{}.{}", operands[0], "xyzw"[n]);
      case Op::Call: return print_call(printer_.kernel_.functions[n].name, operands);
      default: return printer_.print_builtin(instruction, operands);
    }
  }

  void print_value(Id id) {
    const Instruction& instruction = code_[id];
    std::string text = print_expression(instruction);
    const bool is_name = is_scopeless(instruction.op) || instruction.op == Op::Component;
    // Loads and shuffles keep their program order, and component access needs a named vector.
    const bool needs_variable =
        accesses_buffer(instruction.op) || instruction.op == Op::ShuffleXor ||
        instruction.op == Op::UnpackHalf2 || instruction.op == Op::LoadMatrix;
    if (is_name || (use_counts_[id] == 1 && !needs_variable && text.size() <= max_inlined_length)) {
      const Precedence precedence =
          text.starts_with('-')
              ? Precedence::Other
              : get_precedence(instruction, printer_.get_operator_symbol(instruction));
      expressions_[id] = {std::move(text), precedence};
    } else {
      append_line("{} = {};", printer_.print_declaration(assign_name(id, 'v'), instruction, false),
                  text);
    }
  }

  void print_statement(Id id) {
    const Instruction& instruction = code_[id];
    const auto [a, b, c, d] = instruction.operand_ids;
    switch (instruction.op) {
      case Op::Declare:
        return append_line("{} = {};",
                           printer_.print_declaration(assign_name(id, 'r'), instruction, true),
                           instruction.arity == 0 ? "{}" : print_operand(a));
      case Op::AtomicExchange: return print_value(id);
      case Op::Assign: return append_line("{} = {};", print_operand(a), print_operand(b));
      case Op::Return: return append_line("return {};", print_operand(a));
      case Op::Break: return append_line("break;");
      case Op::If: return open_block("if ({}) {{", print_operand(a));
      case Op::Loop: return open_block("while (true) {{");
      case Op::For: {
        const std::string i = assign_name(id, 'k');  // not 'i', as i32 is a type
        return open_block("for ({} = {}; {} < {}; {} += {}) {{",
                          printer_.print_declaration(i, instruction, true), print_operand(a), i,
                          print_operand(b), i, print_operand(c));
      }
      case Op::Else: --indent_level_; return open_block("}} else {{");
      case Op::End: --indent_level_; return append_line("}}");
      default: return append_line("{};", print_expression(instruction));
    }
  }

  const std::string& assign_name(Id id, char prefix) {
    return expressions_[id].text = fmt::format("{}{}", prefix, name_count_++);
  }

  template <class... Arguments>
  void append_line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * indent_level_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...);
    text_ += '\n';
  }

  template <class... Arguments>
  void open_block(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    append_line(format, std::forward<Arguments>(arguments)...);
    ++indent_level_;
  }

  const Printer& printer_;
  const Code& code_;
  std::vector<Expression> expressions_;
  std::vector<int> use_counts_;
  std::string text_;
  size_t indent_level_ = 1;
  int name_count_ = 0;
};

Printer::Printer(const lang::Kernel& kernel) : kernel_(kernel), usage_(kernel.buffers.size()) {
  for (const Instruction& instruction : kernel.code) {
    if (is_atomic(instruction.op)) usage_[instruction.immediate].has_atomics = true;
    if (instruction.op == Op::SharedAddress) usage_[instruction.immediate].is_address_taken = true;
    if (instruction.op == Op::Store && instruction.arity == 3)
      usage_[instruction.immediate].stores_components = true;
  }
}

std::string Printer::print_block(const Code& code) const {
  return BlockPrinter(*this, code).print();
}

std::string Printer::print_functions() const {
  std::string text;
  for (const lang::Function& function : kernel_.functions) {
    std::vector<std::string> arguments;
    for (const lang::Type type : function.argument_types)
      arguments.push_back(print_typed_name(std::string(1, "abcd"[arguments.size()]), type));
    text += fmt::format("\n{} {{\n{}}}\n", print_signature(function, arguments),
                        print_block(function.code));
  }
  return text;
}

std::string Printer::print_launch_members(char separator) const {
  std::string text;
  for (size_t i = 0; i < kernel_.parameters.size(); ++i)
    text += fmt::format(
        "  {}{}\n", print_typed_name(fmt::format("p{}", i), kernel_.parameters[i].type), separator);
  return text;
}

bool Printer::uses_op(Op op) const {
  const auto contains_op = [&](const Code& code) {
    return std::ranges::find(code, op, &Instruction::op) != code.end();
  };
  return contains_op(kernel_.code) ||
         std::ranges::any_of(kernel_.functions, contains_op, &lang::Function::code);
}

bool Printer::uses_f64() const {
  const auto contains_f64 = [](const Code& code) {
    return std::ranges::contains(code, lang::Type::F64, &Instruction::type);
  };
  return contains_f64(kernel_.code) ||
         std::ranges::any_of(kernel_.functions, contains_f64, &lang::Function::code);
}

std::string Printer::get_buffer_name(uint32_t buffer_index) const {
  constexpr std::array prefixes{"input", "output", "tile"};
  return fmt::format("{}{}",
                     prefixes.at(static_cast<size_t>(kernel_.buffers[buffer_index].address_space)),
                     buffer_index);
}

std::string Printer::print_call(std::string_view name, Operands operands) {
  return fmt::format("{}({})", name, fmt::join(operands, ", "));
}

std::string Printer::print_unsigned_literal(uint32_t bits) {
  return bits < 0x100000 ? fmt::format("{}u", bits) : fmt::format("{:#x}u", bits);
}

std::string_view Printer::get_operator_symbol(const Instruction& instruction) const {
  switch (instruction.op) {
    case Op::Add: return "+";
    case Op::Subtract:
    case Op::Negate: return "-";
    case Op::Multiply: return "*";
    case Op::Divide: return "/";
    // Metal and Vulkan leave % undefined for negative operands, although WGSL defines it.
    case Op::Remainder: return instruction.type == lang::Type::I32 ? "" : "%";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Xor: return "^";
    case Op::ShiftLeft: return "<<";
    case Op::ShiftRight: return ">>";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    case Op::Equal: return "==";
    case Op::NotEqual: return "!=";
    case Op::Not: return instruction.type == lang::Type::Bool ? "!" : "~";
    default: return {};
  }
}

std::string Printer::print_builtin(const Instruction& instruction, Operands operands) const {
  switch (instruction.op) {
    case Op::Remainder:
      return fmt::format("(({0}) - ({0}) / ({1}) * ({1}))", operands[0], operands[1]);
    case Op::Min: return print_call("min", operands);
    case Op::Max: return print_call("max", operands);
    case Op::Abs: return print_call("abs", operands);
    case Op::Floor: return print_call("floor", operands);
    case Op::Ceil: return print_call("ceil", operands);
    case Op::Trunc: return print_call("trunc", operands);
    case Op::Sqrt: return print_call("sqrt", operands);
    case Op::Exp2: return print_call("exp2", operands);
    case Op::Log2: return print_call("log2", operands);
    case Op::Fma: return print_call("fma", operands);
    case Op::Convert:
    case Op::Vector:
      return print_call(get_type_name(instruction.type, instruction.width), operands);
    default:
      throw_error<Error>("kernel {}: opcode {} is not supported by the target language",
                         kernel_.name, static_cast<int>(instruction.op));
  }
}

std::string make_identifier(const lang::Kernel& kernel) {
  std::string name = kernel.name;
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return name;
}

}  // namespace treadle::codegen
