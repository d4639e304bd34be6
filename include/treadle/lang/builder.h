// The IR builder records a kernel's instructions while its C++ generator runs. It does constant
// folding and common subexpression elimination, so generators need not optimize index arithmetic.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <unordered_map>

#include "treadle/lang/ir.h"

namespace treadle::lang {

// The matrix multiply-accumulate instructions of a target, for 16-bit inputs.
enum class MatrixInstructions : std::uint8_t {
  None,
  Mma,    // m16n8k16 per subgroup, with `cp.async` and `ldmatrix`
  Wgmma,  // also m64nNk16 per warpgroup, with operands in shared memory
};

// The instructions and options that a generator may depend on.
struct Target {
  int subgroup_size = 1;             // the number of consecutive threads that a shuffle can address
  bool is_software = false;          // a CPU, on which division and sqrt round correctly
  bool supports_f16_stores = false;  // an output buffer may have the type F16
  bool static_shapes = false;        // `add_size_argument` returns constants, not launch parameters
  bool has_fused_multiply_add = true;  // `fma` rounds once
  bool supports_byte_stores = false;   // an output buffer may have the type U8 or U16
  bool supports_f64 = false;           // values may have the type F64
  bool has_float_atomics = false;
  // Conversion from float32 is one instruction that rounds to nearest even.
  bool has_f16_conversion = false, has_bf16_conversion = false;
  MatrixInstructions matrix_instructions = MatrixInstructions::None;
};

class Builder {
 public:
  // Runs `body` with a new builder as the thread's current builder, and returns the kernel.
  static Kernel build_kernel(std::string name, int workgroup_size, const Target& target,
                             const std::function<void()>& body);
  static Builder& get_current();

  const Target& get_target() const { return target_; }
  int get_workgroup_size() const { return kernel_.workgroup_size; }
  const Instruction& operator[](Id id) const { return frames_.back().code[id]; }
  const BufferDecl& get_buffer(uint32_t index) const { return kernel_.buffers[index]; }

  // Identifies the kernel or function being recorded. An Id is valid only in its own frame.
  uint32_t get_frame_id() const { return frames_.back().id; }
  // Returns `id`. Throws unless `frame_id` is the current frame's.
  Id check_frame(Id id, uint32_t frame_id) const;

  void set_min_workgroups_per_multiprocessor(int workgroup_count) {
    kernel_.min_workgroups_per_multiprocessor = workgroup_count;
  }

  // For custom kernels: clamps shared memory indices, gives WGSL's results for integer arithmetic
  // that C++ leaves undefined, and mangles function names to avoid collisions.
  void enable_safety_checks() { has_safety_checks_ = true; }
  bool has_safety_checks() const { return has_safety_checks_; }

  Id emit(Op op, Type type, std::span<const Id> operands, uint32_t immediate = 0, int width = 1);
  Id emit(Op op, Type type, std::initializer_list<Id> operands = {}, uint32_t immediate = 0,
          int width = 1) {
    return emit(op, type, std::span(operands), immediate, width);
  }
  Id emit_constant(Type type, uint64_t bits);
  std::optional<uint32_t> get_constant_bits(Id id) const;

  Id add_parameter(const Parameter& parameter);
  // Returns the buffer's index. Declarations with the same slot and element type share one buffer.
  uint32_t add_buffer(const BufferDecl& buffer);

  // Emits a call of the function `name`. Records the function from `body` on the first call with
  // that name, or on every call if safety checks are enabled.
  using FunctionBody = std::function<Id(std::span<const Id> arguments)>;
  Id emit_call(std::string_view name, std::span<const Id> arguments, const FunctionBody& body);

 private:
  struct InstructionHash {
    size_t operator()(const Instruction& instruction) const;
  };

  // The recording state of the kernel's body or of one function.
  struct Frame {
    Frame();

    uint32_t id;
    Code code;
    std::vector<int> instruction_scopes;    // indexed by instruction
    std::vector<int> scope_stack{0};        // the open scopes, innermost last
    std::vector<bool> is_scope_open{true};  // indexed by scope
    std::unordered_map<Instruction, Id, InstructionHash> value_numbering;
    std::vector<std::optional<float>> constant_values;  // indexed by instruction
  };

  std::optional<Id> simplify(const Instruction& instruction);
  std::optional<Id> simplify_integer(const Instruction& instruction, uint32_t right);
  // The value of `instruction`, if a shader compiler would treat it as a constant expression.
  std::optional<float> evaluate_constant(const Instruction& instruction) const;
  Id append_instruction(const Instruction& instruction);

  Kernel kernel_;
  Target target_;
  bool has_safety_checks_ = false;
  std::vector<Frame> frames_{1};
};

}  // namespace treadle::lang
