// The base class of the source code generators. It prints the expressions, statements and blocks
// of C-like languages. A subclass supplies types, built-ins, declarations and the entry point.
#pragma once

#include <string>
#include <string_view>

#include "treadle/lang/ir.h"

namespace treadle::codegen {

// How a kernel accesses one of its buffers.
struct BufferUsage {
  bool has_atomics = false;
  bool stores_components = false;
  bool is_address_taken = false;  // for tensor core instructions, which require alignment
};

// The kernel's name, with every character that is not an ASCII letter or digit replaced by '_'.
std::string make_identifier(const lang::Kernel& kernel);

class Printer {
 public:
  explicit Printer(const lang::Kernel& kernel);
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

 protected:
  using Operands = std::span<const std::string>;

  // One statement per line, indented by one level.
  std::string print_block(const lang::Code& code) const;
  // The definitions of the kernel's functions, each after an empty line.
  std::string print_functions() const;
  // The members of the struct `Launch`, one per line.
  std::string print_launch_members(char separator) const;

  const lang::Kernel& get_kernel() const { return kernel_; }
  bool uses_op(lang::Op op) const;
  // If so, the subclass must define `join_f64`, `get_low_word` and `get_high_word`.
  bool uses_f64() const;
  const BufferUsage& get_usage(uint32_t buffer_index) const { return usage_[buffer_index]; }
  std::string get_buffer_name(uint32_t buffer_index) const;

  static std::string print_call(std::string_view name, Operands operands);
  static std::string print_unsigned_literal(uint32_t bits);

  virtual std::string get_type_name(lang::Type type, int width) const = 0;
  virtual std::string print_literal(lang::Type type, uint32_t bits) const = 0;
  // The declaration of a function parameter or struct member.
  virtual std::string print_typed_name(std::string_view name, lang::Type type) const = 0;
  virtual std::string print_signature(const lang::Function& function, Operands arguments) const = 0;
  // A variable's declaration, up to its "=".
  virtual std::string print_declaration(std::string_view name, const lang::Instruction& value,
                                        bool is_mutable) const = 0;
  // Empty if `instruction` is not printed as an operator.
  virtual std::string_view get_operator_symbol(const lang::Instruction& instruction) const;
  // Prints an instruction that is neither an operator nor control flow. The base implementation
  // handles the built-ins whose names are the same in every language.
  virtual std::string print_builtin(const lang::Instruction& instruction, Operands operands) const;

 private:
  class BlockPrinter;

  const lang::Kernel& kernel_;
  std::vector<BufferUsage> usage_;
};

}  // namespace treadle::codegen
