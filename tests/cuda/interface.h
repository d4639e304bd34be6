// ABI between compiled kernels and the emulated driver. It has no includes, for compile speed.
#pragma once

namespace emulator {

using Word = unsigned long long;

struct Entry {
  void (*call)(void* const* arguments);
  const unsigned* argument_bytes;  // zero-terminated
  unsigned max_thread_count;
  const char *module_start, *module_end;
};

struct Dim3 {
  unsigned x, y, z;
};

struct Instruction;

[[gnu::const]] Dim3 get_thread_index();
[[gnu::const]] Dim3 get_block_index();
[[gnu::const]] Dim3 get_block_dim();
[[gnu::const]] Dim3 get_grid_dim();
[[gnu::const]] char* get_shared_memory();

void sync_threads(int line);
unsigned shuffle_xor(int line, unsigned member_mask, unsigned word, unsigned mask);

const Instruction* decode_instruction(const char* text, int output_count);
// `operands` holds the address of each output, followed by the bits of each input.
void execute_instruction(int line, const Instruction* instruction, const Word* operands);

}  // namespace emulator
