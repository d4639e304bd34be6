#include "codegen/cuda.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "codegen/cpp.h"
#include "codegen/ptx.h"

namespace treadle::codegen {
namespace {

using lang::AddressSpace;
using lang::Instruction;
using lang::Op;
using lang::Type;

// Contraction is disabled: kernels call `fma` explicitly.
constexpr std::string_view preamble = R"(// Compile with --fmad=false.
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned char uchar;

template <class To, class From>
static __device__ __forceinline__ To bit_cast(From x) {
  union { From from; To to; } bits{x};
  return bits.to;
}
)";

constexpr std::string_view f64_functions = R"(
static __device__ __forceinline__ double join_f64(uint low, uint high) {
  return __hiloint2double(int(high), int(low));
}
static __device__ __forceinline__ uint get_low_word(double x) { return uint(__double2loint(x)); }
static __device__ __forceinline__ uint get_high_word(double x) { return uint(__double2hiint(x)); }
)";

// Programmatic dependent launch: a kernel's setup overlaps the end of the previous kernel, which
// shortens the gap between them. An earlier trigger is slower, because it concentrates the
// workgroups on the multiprocessors that are idle at that moment.
constexpr std::string_view grid_dependency_wait = R"(#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
)";

class CudaPrinter final : CppPrinter {
 public:
  using CppPrinter::CppPrinter;

  std::string print() const {
    std::vector<std::string> arguments;
    std::vector<uint32_t> shared_indices;
    for (uint32_t i = 0; i < get_kernel().buffers.size(); ++i) {
      const lang::BufferDecl& buffer = get_kernel().buffers[i];
      if (buffer.address_space == AddressSpace::Shared) {
        shared_indices.push_back(i);
      } else {
        arguments.push_back(
            fmt::format("{}{}* {}", buffer.address_space == AddressSpace::Input ? "const " : "",
                        get_type_name(buffer.type, buffer.width), get_buffer_name(i)));
      }
    }
    std::string launch_struct;
    if (!get_kernel().parameters.empty()) {
      launch_struct = fmt::format("\nstruct Launch {{\n{}}};\n", print_launch_members(';'));
      arguments.emplace_back("const Launch launch");
    }
    return fmt::format(
        R"(// {}
{}{}{}{}
extern "C" __global__ void __launch_bounds__({}{}) {}(
    {}) {{
{}{}  const uint thread_index = threadIdx.x, workgroup_index = blockIdx.x;
{}}}
)",
        make_identifier(get_kernel()), preamble, launch_struct, print_intrinsics(),
        print_functions(), get_kernel().workgroup_size,
        get_kernel().min_workgroups_per_multiprocessor > 1
            ? fmt::format(", {}", get_kernel().min_workgroups_per_multiprocessor)
            : "",
        get_entry_point_name(get_kernel()), fmt::join(arguments, ",\n    "), grid_dependency_wait,
        print_shared_arrays(shared_indices), print_block(get_kernel().code));
  }

 private:
  std::string print_shared_arrays(std::vector<uint32_t> buffer_indices) const {
    if (buffer_indices.empty()) return "";
    std::ranges::stable_partition(buffer_indices,
                                  [&](uint32_t i) { return get_usage(i).is_address_taken; });
    std::string text = "  extern __shared__ __align__(1024) char shared[];\n";
    int offset = 0;
    for (const uint32_t i : buffer_indices) {
      const lang::BufferDecl& buffer = get_kernel().buffers[i];
      text += fmt::format("  {0}* const {1} = reinterpret_cast<{0}*>(shared + {2});\n",
                          get_type_name(buffer.type, buffer.width), get_buffer_name(i), offset);
      offset += buffer.get_shared_bytes();
    }
    return text;
  }

  std::string print_intrinsics() const {
    std::map<std::string, std::string> definitions;
    const auto collect_intrinsics = [&](const lang::Code& code) {
      for (const Instruction& instruction : code) {
        if (const auto found = find_intrinsic(instruction, code))
          definitions.emplace(found->name, found->definition);
      }
    };
    collect_intrinsics(get_kernel().code);
    for (const lang::Function& function : get_kernel().functions) collect_intrinsics(function.code);
    std::string text(uses_f64() ? f64_functions : "");
    for (const auto& [name, definition] : definitions) text += definition;
    return text;
  }

  std::string get_type_name(Type type, int width) const override {
    if (type == Type::F64) return "double";
    constexpr std::array names{"bool", "int", "uint", "float", "ushort", "ushort", "uchar"};
    const char* scalar = names.at(static_cast<size_t>(type));
    return width == 1 ? scalar : fmt::format("{}{}", scalar, width);
  }

  std::string print_signature(const lang::Function& function, Operands arguments) const override {
    return "static __device__ __forceinline__ " +
           print_typed_name(print_call(function.name, arguments), function.result_type);
  }

  std::string print_bitcast(Type type, const std::string& value) const override {
    return fmt::format("bit_cast<{}>({})", get_type_name(type, 1), value);
  }

  std::string print_buffer_access(const Instruction& instruction, Operands operands) const {
    const uint32_t n = instruction.immediate;
    const std::string name = get_buffer_name(n);
    if (instruction.op == Op::SharedAddress)
      return fmt::format("uint(__cvta_generic_to_shared({}))", name);
    if (instruction.op == Op::CopyAsync)
      return fmt::format("copy_async({}, &{}[{}], {})", operands[0], name, operands[1],
                         operands[2]);
    std::string element = fmt::format("{}[{}]", name, operands[0]);
    const auto print_atomic = [&](std::string_view operation) {
      return fmt::format("atomic{}(&{}, {})", operation, element, operands[1]);
    };
    switch (instruction.op) {
      case Op::AtomicAnd: return print_atomic("And");
      case Op::AtomicOr: return print_atomic("Or");
      case Op::AtomicMax: return print_atomic("Max");
      case Op::AtomicExchange: return print_atomic("Exch");
      case Op::AtomicAdd:
        if (get_kernel().code[instruction.operand_ids[1]].type == Type::U32)
          return print_atomic("Add");
        return fmt::format("atomicAdd(reinterpret_cast<float*>(&{}), {})", element, operands[1]);
      case Op::Store:
        if (operands.size() == 2) return fmt::format("{} = {}", element, operands[1]);
        return fmt::format("reinterpret_cast<{}*>(&{})[{}] = {}",
                           get_type_name(instruction.type, instruction.width), element, operands[2],
                           operands[1]);
      default: return element;
    }
  }

  std::string print_builtin(const Instruction& instruction, Operands operands) const override {
    if (accesses_buffer(instruction.op)) return print_buffer_access(instruction, operands);
    // Only MMA instructions need their operands' definitions, and they never occur in functions.
    if (const auto found = find_intrinsic(instruction, get_kernel().code))
      return print_call(found->name, operands);
    const auto print_math_call = [&](const std::string& name) {
      return print_call(instruction.type == Type::F32 ? name + "f" : name, operands);
    };
    switch (instruction.op) {
      case Op::Min: return print_math_call(is_float(instruction.type) ? "fmin" : "min");
      case Op::Max: return print_math_call(is_float(instruction.type) ? "fmax" : "max");
      case Op::Abs: return print_math_call("fabs");
      case Op::Floor: return print_math_call("floor");
      case Op::Ceil: return print_math_call("ceil");
      case Op::Trunc: return print_math_call("trunc");
      case Op::Round: return print_math_call("rint");
      case Op::Sqrt: return print_math_call("sqrt");
      case Op::Fma: return print_math_call("fma");
      case Op::LeadingZeros: return fmt::format("uint({})", print_call("__clz", operands));
      case Op::Vector:
        return print_call("make_" + get_type_name(instruction.type, instruction.width), operands);
      case Op::Barrier: return "__syncthreads()";
      case Op::ShuffleXor:
        return fmt::format("__shfl_xor_sync(0xffffffff, {}, {})", operands[0],
                           instruction.immediate);
      default: return CppPrinter::print_builtin(instruction, operands);
    }
  }
};

}  // namespace

std::string generate_cuda(const lang::Kernel& kernel) { return CudaPrinter(kernel).print(); }

// wgmma requires the "a" suffix (sm_90a). lang/math.h refines the approximate division and sqrt.
std::vector<std::string> get_cuda_options(int architecture) {
  return {fmt::format("-arch=sm_{}{}", architecture, architecture == 90 ? "a" : ""), "--fmad=false",
          "--prec-div=false", "--prec-sqrt=false"};
}

}  // namespace treadle::codegen
