// The base class of the MSL and CUDA printers, for the C++ syntax that they share.
#pragma once

#include "codegen/printer.h"

namespace treadle::codegen {

// The name of the kernel function.
std::string get_entry_point_name(const lang::Kernel& kernel);

class CppPrinter : public Printer {
 public:
  using Printer::Printer;

 protected:
  virtual std::string print_bitcast(lang::Type type, const std::string& value) const = 0;

  std::string print_literal(lang::Type type, uint32_t bits) const override;
  std::string print_typed_name(std::string_view name, lang::Type type) const override;
  std::string print_declaration(std::string_view name, const lang::Instruction& value,
                                bool is_mutable) const override;
  std::string_view get_operator_symbol(const lang::Instruction& instruction) const override;
  std::string print_builtin(const lang::Instruction& instruction, Operands operands) const override;
};

}  // namespace treadle::codegen
