// The kernel IR: a flat list of instructions in single-assignment form, with structured control
// flow marked by If, For, Loop and End. Arithmetic is scalar; vectors are for loads and stores.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace treadle::lang {

using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;

// Buffers, constants and launch parameters are 32-bit: a 64-bit value is a Join of two words. The
// builder lowers I64 and U64 arithmetic to U32, so only F64 reaches a code generator.
enum class Type : std::uint8_t { Bool, I32, U32, F32, F16, U16, U8, I64, U64, F64 };

constexpr bool is_float(Type type) { return type == Type::F32 || type == Type::F64; }
constexpr bool is_64_bit_integer(Type type) { return type == Type::I64 || type == Type::U64; }
constexpr bool is_64_bit(Type type) { return is_64_bit_integer(type) || type == Type::F64; }
// These are types of output buffers only: stores convert values to them.
constexpr bool is_storage_only(Type type) {
  return type == Type::F16 || type == Type::U16 || type == Type::U8;
}

// `n` is the instruction's immediate; a, b, c and d are its operands.
enum class Op : std::uint8_t {
  // Printed inline at each use, so they belong to no scope.
  Constant,        // the bit pattern n
  Parameter,       // launch parameter n
  Argument,        // argument n of a function
  ThreadIndex,     // within the workgroup
  WorkgroupIndex,  // within the launch

  // Pure: equal instructions give equal values.
  Add,
  Subtract,
  Multiply,
  Divide,
  Remainder,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Less,
  LessEqual,
  Equal,
  NotEqual,
  Negate,
  Not,
  Min,
  Max,
  Abs,
  Floor,
  Ceil,
  Trunc,
  Round,
  Sqrt,
  Rsqrt,
  Exp2,
  Log2,
  Fma,
  LeadingZeros,
  Select,       // a ? b : c
  Convert,      // to the instruction's type, by value
  Bitcast,      // to the instruction's type, keeping the bit pattern
  PackHalf2,    // a and b as the low and high 16 bits of a word: float16, or bfloat16 if n is 1
  UnpackHalf2,  // the two float16 values in the word a, as a vector of F32
  TruncateToBf16x2,  // cvt.rz.bf16x2; see ir/mma.h
  Join,              // the 64-bit value with the low word a and the high word b
  Word,              // the low (n = 0) or high (n = 1) word of the 64-bit value a
  Opaque,            // a, behind an optimization barrier
  Vector,            // of the operands
  Component,         // component n of the vector or array a
  Call,              // of function n
  SharedAddress,     // the byte address of shared buffer n
  LoadInput,         // element a of the read-only buffer n

  // Impure values, which depend on mutable state or on other threads.
  Load,        // element a of buffer n
  Read,        // the variable a
  ShuffleXor,  // the value of a in thread (thread index ^ n)
  LoadMatrix,  // ldmatrix; see ir/mma.h, also for the statements from CopyAsync to WaitWgmma

  // Statements.
  Declare,         // a variable initialized to a; without an operand, a zero-initialized array
  Assign,          // b to the variable a
  Store,           // b to element a of buffer n; with c, to component c of that element
  AtomicAnd,       // b into word a of buffer n
  AtomicOr,        // operands as for AtomicAnd
  AtomicMax,       // operands as for AtomicAnd
  AtomicAdd,       // operands as for AtomicAnd; adds in the type of b
  AtomicExchange,  // operands as for AtomicAnd; its value is the previous word
  CopyAsync,
  CommitCopies,
  WaitCopies,
  Mma,
  FenceWgmma,
  Wgmma,
  CommitWgmma,
  WaitWgmma,
  Barrier,
  If,  // a
  Else,
  For,  // its value is the induction variable: from a, while below b, in increments of c
  Loop,
  Break,
  End,
  Return,  // a
};

constexpr bool is_scopeless(Op op) { return op <= Op::WorkgroupIndex; }
constexpr bool is_pure(Op op) { return op <= Op::LoadInput; }
constexpr bool is_statement(Op op) { return op >= Op::Declare; }
constexpr bool is_atomic(Op op) { return op >= Op::AtomicAnd && op <= Op::AtomicExchange; }
constexpr bool accesses_buffer(Op op) {
  return op == Op::LoadInput || op == Op::Load || op == Op::Store || is_atomic(op) ||
         op == Op::SharedAddress || op == Op::CopyAsync;
}

// The index of an instruction in its Code, which also identifies its result.
using Id = uint32_t;

struct Instruction {
  Op op;
  Type type = Type::U32;
  std::uint8_t width = 1;  // of the value: 1, 2 or 4, or an array's length
  std::uint8_t arity = 0;
  uint32_t immediate = 0;
  std::array<Id, 4> operand_ids{};

  std::span<Id> get_operands() { return {operand_ids.data(), arity}; }
  std::span<const Id> get_operands() const { return {operand_ids.data(), arity}; }
  friend bool operator==(const Instruction&, const Instruction&) = default;
};

using Code = std::vector<Instruction>;

struct Function {
  std::string name;
  std::vector<Type> argument_types;
  Type result_type;
  Code code;
};

enum class AddressSpace : std::uint8_t { Input, Output, Shared };

struct BufferDecl {
  AddressSpace address_space;
  Type type;
  int width = 1;   // components in one element
  int length = 0;  // elements of a shared array
  int slot = -1;   // the caller's identifier for this buffer, or -1; not in the generated code

  // WebGPU counts each shared array rounded up to 16 bytes.
  int get_shared_bytes() const { return (width * length + 3) / 4 * 16; }
  friend bool operator==(const BufferDecl&, const BufferDecl&) = default;
};

// A scalar kernel argument. Generated code depends only on `type`, so values share a pipeline.
struct Parameter {
  Type type;
  uint32_t bits = 0;  // the value, if `slot` is -1
  int slot = -1;      // otherwise, the identifier under which the caller supplies the value
  int word = 0;       // of the supplied value: 0 for the low 32 bits, 1 for the high

  uint32_t extract_word(uint64_t scalar) const {
    return static_cast<uint32_t>(scalar >> 32 * word);
  }
};

// WebGPU allows 65,535 workgroups per dimension, so a launch is a 2D grid of this width. A launch
// of more than `grid_width` workgroups is rounded up to a multiple of it.
inline constexpr int64_t grid_width = 32768;
inline constexpr int64_t max_workgroups = grid_width * 65535;

struct Kernel {
  std::string name;
  int workgroup_size = 0;
  std::vector<BufferDecl> buffers{};
  std::vector<Parameter> parameters{};
  std::vector<Function> functions{};  // each before its callers
  Code code{};
  // The second argument of __launch_bounds__, which limits register use.
  int min_workgroups_per_multiprocessor = 1;

  int get_binding_count() const;  // input and output buffers, excluding shared arrays
  int get_shared_bytes() const;
};

// Removes the instructions, buffers, parameters and functions that no statement depends on.
void eliminate_dead_code(Kernel& kernel);

}  // namespace treadle::lang
