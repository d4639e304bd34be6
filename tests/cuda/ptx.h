// PTX instruction emulation, following NVIDIA's "Parallel Thread Execution ISA".
#pragma once

#include <cstring>
#include <string>

#include "block.h"
#include "memory.h"

namespace emulator {

struct Instruction {
  // The index of an asm operand if `is_operand`, otherwise an immediate.
  struct Value {
    bool is_operand;
    Word number;
  };

  std::string name;
  std::vector<std::vector<Value>> arguments;  // several values for a vector or an address
  Word output_count = 0;
  void (*scalar_handler)(Thread&) = nullptr;
  Collective collective = nullptr;

  bool has_qualifier(const char* qualifier) const {
    return name.find(qualifier) != std::string::npos;
  }
};

template <class T = unsigned>
T* get_output(const Thread& thread, size_t argument, size_t i = 0) {
  const auto [is_operand, number] = thread.instruction->arguments.at(argument).at(i);
  expect(is_operand && number < thread.instruction->output_count,
         "PTX destination is not an output operand");
  return to_pointer<T>(thread.operands[number]);
}

template <class T = unsigned>
T read_input(const Thread& thread, size_t argument, size_t i = 0) {
  const auto [is_operand, number] = thread.instruction->arguments.at(argument).at(i);
  if (is_operand && number < thread.instruction->output_count)
    return *get_output<T>(thread, argument, i);
  T value;
  std::memcpy(&value, is_operand ? &thread.operands[number] : &number, sizeof(T));
  return value;
}

template <class T = unsigned>
T read_address(const Thread& thread, size_t argument) {
  T sum = 0;
  for (size_t i = 0; i < thread.instruction->arguments.at(argument).size(); ++i)
    sum += read_input<T>(thread, argument, i);
  return sum;
}

float from_f16(unsigned short bits);

void ldmatrix(Warp warp);
void mma(Warp warp);
void wgmma(Warp warp);

}  // namespace emulator
