#include "codegen/msl.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/check.h"
#include "codegen/cpp.h"

namespace treadle::codegen {
namespace {

using lang::AddressSpace;
using lang::Instruction;
using lang::Op;
using lang::Type;

// By default Metal assumes finite values and reassociates arithmetic. With fast math disabled,
// `opaque` can be a no-op. Contraction is disabled too: kernels call `fma` explicitly.
constexpr std::string_view preamble = R"(#include <metal_stdlib>
using namespace metal;

// Before Xcode 16, compile with -fno-fast-math.
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
)";

class MslPrinter final : CppPrinter {
 public:
  using CppPrinter::CppPrinter;

  std::string print() const {
    if (get_kernel().get_binding_count() > max_metal_buffers) {
      throw_error("kernel {}: buffer count ({}) exceeds Metal's maximum ({})", get_kernel().name,
                  get_kernel().get_binding_count(), max_metal_buffers);
    }
    std::vector<std::string> arguments;
    std::string locals;
    for (uint32_t i = 0; i < get_kernel().buffers.size(); ++i) {
      const lang::BufferDecl& buffer = get_kernel().buffers[i];
      const std::string element = fmt::format(
          "{} {}", get_address_space_name(buffer),
          get_usage(i).has_atomics ? "atomic_uint" : get_type_name(buffer.type, buffer.width));
      if (buffer.address_space == AddressSpace::Shared) {
        locals += fmt::format("  {} {}[{}];\n", element, get_buffer_name(i), buffer.length);
      } else {
        arguments.push_back(
            fmt::format("{}* {} [[buffer({})]]", element, get_buffer_name(i), arguments.size()));
      }
    }
    std::string launch_struct;
    if (!get_kernel().parameters.empty()) {
      launch_struct = fmt::format("\nstruct Launch {{\n{}}};\n", print_launch_members(';'));
      arguments.push_back(fmt::format("constant Launch& launch [[buffer({})]]", arguments.size()));
    }
    if (uses_op(Op::ShuffleXor)) {
      // Shuffles need consecutive thread indices in a SIMD-group, which Metal does not guarantee.
      arguments.insert(arguments.end(), {"uint simd_index [[simdgroup_index_in_threadgroup]]",
                                         "uint simd_width [[threads_per_simdgroup]]",
                                         "uint lane [[thread_index_in_simdgroup]]"});
      locals += "  const uint thread_index = simd_index * simd_width + lane;\n";
    } else {
      arguments.emplace_back("uint thread_index [[thread_index_in_threadgroup]]");
    }
    return fmt::format(R"(// {}
{}{}{}
[[max_total_threads_per_threadgroup({})]]
kernel void {}(
    {},
    uint2 grid [[threadgroup_position_in_grid]]) {{
{}  const uint workgroup_index = grid.x + grid.y * {}u;
{}}}
)",
                       make_identifier(get_kernel()), preamble, launch_struct, print_functions(),
                       get_kernel().workgroup_size, get_entry_point_name(get_kernel()),
                       fmt::join(arguments, ",\n    "), locals, lang::grid_width,
                       print_block(get_kernel().code));
  }

 private:
  static std::string_view get_address_space_name(const lang::BufferDecl& buffer) {
    constexpr std::array names{"const device", "device", "threadgroup"};
    return names.at(static_cast<size_t>(buffer.address_space));
  }

  std::string get_type_name(Type type, int width) const override {
    constexpr std::array names{"bool", "int", "uint", "float", "half"};
    const char* scalar = names.at(static_cast<size_t>(type));
    return width == 1 ? scalar : fmt::format("{}{}", scalar, width);
  }

  std::string print_bitcast(Type type, const std::string& value) const override {
    return fmt::format("as_type<{}>({})", get_type_name(type, 1), value);
  }

  // Static, so that the files of many kernels link into one library.
  std::string print_signature(const lang::Function& function, Operands arguments) const override {
    return "static " + print_typed_name(print_call(function.name, arguments), function.result_type);
  }

  std::string print_buffer_access(const Instruction& instruction, Operands operands) const {
    const uint32_t n = instruction.immediate;
    const lang::BufferDecl& buffer = get_kernel().buffers[n];
    const std::string element = fmt::format("{}[{}]", get_buffer_name(n), operands[0]);
    const auto print_atomic = [&](std::string_view operation) {
      return fmt::format("atomic_{}_explicit(&{}, {}memory_order_relaxed)", operation, element,
                         operands.size() > 1 ? operands[1] + ", " : "");
    };
    switch (instruction.op) {
      case Op::AtomicAnd: return print_atomic("fetch_and");
      case Op::AtomicOr: return print_atomic("fetch_or");
      case Op::AtomicMax: return print_atomic("fetch_max");
      case Op::AtomicAdd: return print_atomic("fetch_add");
      case Op::AtomicExchange: return print_atomic("exchange");
      case Op::Store:
        if (get_usage(n).has_atomics) return print_atomic("store");
        if (operands.size() == 2) return fmt::format("{} = {}", element, operands[1]);
        // Assigning to a component may rewrite the whole vector, and race with its other writers.
        return fmt::format("reinterpret_cast<{} {}*>(&{})[{}] = {}", get_address_space_name(buffer),
                           get_type_name(buffer.type, 1), element, operands[2], operands[1]);
      default: return get_usage(n).has_atomics ? print_atomic("load") : element;
    }
  }

  std::string print_builtin(const Instruction& instruction, Operands operands) const override {
    if (accesses_buffer(instruction.op)) return print_buffer_access(instruction, operands);
    switch (instruction.op) {
      case Op::Round: return print_call("rint", operands);  // `round` rounds ties away from zero
      case Op::Rsqrt: return print_call("rsqrt", operands);
      case Op::LeadingZeros: return print_call("clz", operands);
      case Op::Barrier: return "threadgroup_barrier(mem_flags::mem_threadgroup)";
      case Op::UnpackHalf2:
        return fmt::format("float2({})", print_call("as_type<half2>", operands));
      case Op::PackHalf2:
        return fmt::format("as_type<uint>(half2({}))", print_call("float2", operands));
      case Op::ShuffleXor:
        return fmt::format("simd_shuffle_xor({}, {})", operands[0], instruction.immediate);
      default: return CppPrinter::print_builtin(instruction, operands);
    }
  }
};

}  // namespace

std::string generate_msl(const lang::Kernel& kernel) { return MslPrinter(kernel).print(); }

}  // namespace treadle::codegen
