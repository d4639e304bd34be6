#include "codegen/wgsl.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/printer.h"

namespace treadle::codegen {
namespace {

using lang::AddressSpace;
using lang::Instruction;
using lang::Op;
using lang::Type;

// The grid's z extent is always 1, so `grid.z` is a zero that the compiler cannot constant-fold.
constexpr std::string_view opaque_function = R"(
var<private> unknown_zero: u32;

fn opaque(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ unknown_zero);
}
)";

// f64 and u64 are extensions of naga. As a function, `join_f64` also hides infinities and NaNs from
// WGSL's constant evaluation, which rejects them.
constexpr std::string_view f64_functions = R"(
fn join_f64(low: u32, high: u32) -> f64 {
  return bitcast<f64>(u64(low) | (u64(high) << 32u));
}

fn get_low_word(x: f64) -> u32 {
  return u32(bitcast<u64>(x));
}

fn get_high_word(x: f64) -> u32 {
  return u32(bitcast<u64>(x) >> 32u);
}

fn opaque_f64(x: f64) -> f64 {
  return bitcast<f64>(bitcast<u64>(x) ^ u64(unknown_zero));
}
)";

constexpr std::string_view half_bits_function = R"(
fn half_bits(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  let special = ((bits >> 16u) & 0x8000u) | ((bits >> 13u) & 0x7fffu);
  return select(pack2x16float(vec2(x, 0f)), special, (bits & 0x7f800000u) == 0x7f800000u);
}
)";

class WgslPrinter final : Printer {
 public:
  WgslPrinter(const lang::Kernel& kernel, const WgslOptions& options)
      : Printer(kernel), options_(options) {}

  std::string print() const {
    std::string code = print_functions();
    if (options_.needs_f16_pack_workaround && uses_op(Op::PackHalf2))
      code.insert(0, half_bits_function);
    const bool has_f64 = uses_f64();
    if (has_f64) code.insert(0, f64_functions);
    const std::string body = print_block(get_kernel().code);
    const bool has_opaque = has_f64 || needs_opaque_ || uses_op(Op::Opaque);
    return fmt::format(R"(// {}
{}{}{}
@compute @workgroup_size({})
fn main(@builtin(local_invocation_index) thread_index: u32, @builtin(workgroup_id) grid: vec3<u32>) {{
  let workgroup_index = grid.x + grid.y * {}u;
{}{}}}
)",
                       make_identifier(get_kernel()), print_declarations(),
                       has_opaque ? opaque_function : "", code, get_kernel().workgroup_size,
                       lang::grid_width, has_opaque ? "  unknown_zero = grid.z;\n" : "", body);
  }

 private:
  std::string print_declarations() const {
    const bool has_f16 =
        std::ranges::count(get_kernel().buffers, Type::F16, &lang::BufferDecl::type) > 0;
    std::string text = has_f16 ? "enable f16;\n" : "";
    if (options_.needs_subgroups_directive && uses_op(Op::ShuffleXor))
      text += "enable subgroups;\n";
    int binding = 0;
    for (uint32_t i = 0; i < get_kernel().buffers.size(); ++i) {
      const lang::BufferDecl& buffer = get_kernel().buffers[i];
      const int width = is_scalarized(i) ? 1 : buffer.width;
      const std::string element =
          get_usage(i).has_atomics ? "atomic<u32>" : get_type_name(buffer.type, width);
      if (buffer.address_space == AddressSpace::Shared) {
        text += fmt::format("var<workgroup> {}: array<{}, {}>;\n", get_buffer_name(i), element,
                            buffer.length * buffer.width / width);
      } else {
        text += fmt::format("@group(0) @binding({}) var<storage, {}> {}: array<{}>;\n", binding++,
                            buffer.address_space == AddressSpace::Input ? "read" : "read_write",
                            get_buffer_name(i), element);
      }
    }
    if (get_kernel().parameters.empty()) return text;
    const std::string variable = options_.uses_immediates(get_kernel())
                                     ? "var<immediate>"
                                     : fmt::format("@group(0) @binding({}) var<uniform>", binding);
    return text + fmt::format("\nstruct Launch {{\n{}}}\n{} launch: Launch;\n",
                              print_launch_members(','), variable);
  }

  // Whether an array of vectors is declared as an array of scalars.
  bool is_scalarized(uint32_t buffer_index) const {
    return get_usage(buffer_index).stores_components && !options_.supports_component_stores;
  }

  std::string get_type_name(Type type, int width) const override {
    if (type == Type::F64) return "f64";
    constexpr std::array names{"bool", "i32", "u32", "f32", "f16"};
    const char* scalar = names.at(static_cast<size_t>(type));
    return width == 1 ? scalar : fmt::format("vec{}<{}>", width, scalar);
  }

  std::string print_literal(Type type, uint32_t bits) const override {
    if (type == Type::Bool) return bits != 0 ? "true" : "false";
    if (type == Type::U32) return print_unsigned_literal(bits);
    if (type == Type::I32)
      return bits == 0x80000000 ? "i32(-2147483648)"
                                : fmt::format("{}i", static_cast<int32_t>(bits));
    const auto value = std::bit_cast<float>(bits);
    if (std::isfinite(value))
      return fmt::format("{}f", std::abs(value) < 1e38F ? fmt::format("{}", value)
                                                        : fmt::format("{}", double{value}));
    // WGSL has no infinite or NaN constants, and shader compilers would optimize them away.
    needs_opaque_ = true;
    return fmt::format("bitcast<f32>({:#x}u | unknown_zero)", bits);
  }

  std::string print_typed_name(std::string_view name, Type type) const override {
    return fmt::format("{}: {}", name, get_type_name(type, 1));
  }

  std::string print_signature(const lang::Function& function, Operands arguments) const override {
    return fmt::format("fn {} -> {}", print_call(function.name, arguments),
                       get_type_name(function.result_type, 1));
  }

  std::string print_declaration(std::string_view name, const Instruction& /*value*/,
                                bool is_mutable) const override {
    return fmt::format("{} {}", is_mutable ? "var" : "let", name);
  }

  std::string print_buffer_access(const Instruction& instruction, Operands operands) const {
    const uint32_t n = instruction.immediate;
    const lang::BufferDecl& buffer = get_kernel().buffers[n];
    const std::string name = get_buffer_name(n);
    const std::string element = fmt::format("{}[{}]", name, operands[0]);
    const auto print_component = [&](const auto& c) {
      return is_scalarized(n)
                 ? fmt::format("{}[({}) * {}u + ({})]", name, operands[0], buffer.width, c)
                 : fmt::format("{}[{}]", element, c);
    };
    std::vector<std::string> parts;
    switch (instruction.op) {
      case Op::AtomicAnd: return fmt::format("atomicAnd(&{}, {})", element, operands[1]);
      case Op::AtomicOr: return fmt::format("atomicOr(&{}, {})", element, operands[1]);
      case Op::AtomicMax: return fmt::format("atomicMax(&{}, {})", element, operands[1]);
      case Op::AtomicAdd: return fmt::format("atomicAdd(&{}, {})", element, operands[1]);
      case Op::AtomicExchange: return fmt::format("atomicExchange(&{}, {})", element, operands[1]);
      case Op::Store:
        if (get_usage(n).has_atomics)
          return fmt::format("atomicStore(&{}, {})", element, operands[1]);
        if (operands.size() == 3)
          return fmt::format("{} = {}", print_component(operands[2]), operands[1]);
        if (!is_scalarized(n)) return fmt::format("{} = {}", element, operands[1]);
        for (int c = 0; c < buffer.width; ++c)
          parts.push_back(fmt::format("{} = {}[{}]", print_component(c), operands[1], c));
        return fmt::format("{}", fmt::join(parts, "; "));
      default:
        if (!is_scalarized(n))
          return get_usage(n).has_atomics ? fmt::format("atomicLoad(&{})", element) : element;
        for (int c = 0; c < buffer.width; ++c) parts.push_back(print_component(c));
        return fmt::format("{}({})", get_type_name(buffer.type, buffer.width),
                           fmt::join(parts, ", "));
    }
  }

  std::string print_bitcast(Type type, Operands operands) const {
    const std::string type_name = get_type_name(type, 1);
    std::string text = print_call(fmt::format("bitcast<{}>", type_name), operands);
    if (!options_.needs_fast_math_workaround || (type != Type::U32 && type != Type::I32))
      return text;
    needs_opaque_ = true;
    // The zero comes first. With it last, lavapipe 22 does not finish compiling a kernel that
    // hashes only launch parameters, such as a rank-0 `random.normal`.
    return fmt::format("({}(unknown_zero) ^ {})", type_name, text);
  }

  std::string print_builtin(const Instruction& instruction, Operands operands) const override {
    if (accesses_buffer(instruction.op)) return print_buffer_access(instruction, operands);
    switch (instruction.op) {
      case Op::Round: return print_call("round", operands);
      case Op::Rsqrt: return print_call("inverseSqrt", operands);
      case Op::LeadingZeros: return print_call("countLeadingZeros", operands);
      case Op::Opaque:
        return print_call(instruction.type == Type::F64 ? "opaque_f64" : "opaque", operands);
      case Op::Barrier: return print_call("workgroupBarrier", operands);
      case Op::UnpackHalf2: return print_call("unpack2x16float", operands);
      case Op::PackHalf2:
        if (options_.needs_f16_pack_workaround)
          return fmt::format("(half_bits({}) | (half_bits({}) << 16u))", operands[0], operands[1]);
        return fmt::format("pack2x16float({})", print_call("vec2<f32>", operands));
      case Op::Bitcast: return print_bitcast(instruction.type, operands);
      case Op::Select:
        return fmt::format("select({}, {}, {})", operands[2], operands[1], operands[0]);
      case Op::ShuffleXor:
        return fmt::format("subgroupShuffleXor({}, {}u)", operands[0], instruction.immediate);
      default: return Printer::print_builtin(instruction, operands);
    }
  }

  WgslOptions options_;
  mutable bool needs_opaque_ = false;
};

}  // namespace

std::string generate_wgsl(const lang::Kernel& kernel, const WgslOptions& options) {
  return WgslPrinter(kernel, options).print();
}

}  // namespace treadle::codegen
