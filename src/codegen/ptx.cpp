#include "codegen/ptx.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "ir/mma.h"

namespace treadle::codegen {
namespace {

using lang::Instruction;
using lang::MmaConfig;
using lang::Op;

Intrinsic define_intrinsic(std::string_view result, const std::string& name,
                           std::string_view arguments, std::string_view body) {
  return {name, fmt::format("\nstatic __device__ __forceinline__ {} {}({}) {{\n  {}\n}}\n", result,
                            name, arguments, body)};
}

// Formats `pattern` with each integer in [`first`, `first + count`), and joins with commas.
std::string format_sequence(std::string_view pattern, int count, int first = 0) {
  std::vector<std::string> items;
  for (int i = first; i < first + count; ++i)
    items.push_back(fmt::format(fmt::runtime(pattern), i));
  return fmt::to_string(fmt::join(items, ", "));
}

std::string format_accumulator_parameter(int register_count) {
  return fmt::format("float (&d)[{}]", register_count);
}
std::string format_accumulator_operands(int register_count, int first = 0) {
  return format_sequence(R"("+f"(d[{}]))", register_count, first);
}
constexpr std::string_view fragment_operands = R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))";

Intrinsic define_approximation(const std::string& name) {
  return define_intrinsic("float", name + "_approx", "float x",
                          fmt::format(R"(asm("{}.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;)",
                                      name));
}

Intrinsic define_pack_half2(std::string_view type) {
  // sm_75 converts one float at a time.
  return define_intrinsic("uint", fmt::format("pack_{}", type), "float low, float high",
                          fmt::format(R"(#if __CUDA_ARCH__ >= 800
  uint word;
  asm("cvt.rn.{0}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
  #else
  ushort front, back;
  asm("cvt.rn.{0}.f32 %0, %1;" : "=h"(front) : "f"(low));
  asm("cvt.rn.{0}.f32 %0, %1;" : "=h"(back) : "f"(high));
  return front | uint(back) << 16;
  #endif)",
                                      type));
}

Intrinsic define_truncate_to_bf16x2() {
  // CUDA 12.0 cannot saturate.
  return define_intrinsic("uint", "cut_bf16", "float low, float high",
                          R"(#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  uint word;
  asm("cvt.rz.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
  #else
  low = fminf(fmaxf(low, -3.4e38f), 3.4e38f);
  high = fminf(fmaxf(high, -3.4e38f), 3.4e38f);
  return bit_cast<uint>(low) >> 16 | (bit_cast<uint>(high) & 0xffff0000u);
  #endif)");
}

Intrinsic define_mma(MmaConfig config, int register_count) {
  const char* type = config.is_bfloat16 ? "bf16" : "f16";
  return define_intrinsic(
      "void", fmt::format("mma_{}_{}_of_{}", type, config.column_tile_index, register_count / 4),
      format_accumulator_parameter(register_count) + ", uint4 a, uint b0, uint b1",
      fmt::format(
          R"(asm("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : {1} : {2}, "r"(b0), "r"(b1));)",
          type, format_accumulator_operands(4, 4 * config.column_tile_index), fragment_operands));
}

Intrinsic define_wgmma(MmaConfig config, int register_count, bool has_fragment) {
  const char* type = config.is_bfloat16 ? "bf16" : "f16";
  const int transpose_a = config.a_is_mn_major ? 1 : 0;
  const int transpose_b = config.b_is_mn_major ? 1 : 0;
  const int b_operand_index =
      register_count + (has_fragment ? 4 : 1);  // among the asm statement's operands
  return define_intrinsic(
      "void",
      fmt::format("wgmma_{}_n{}_{}{}", type, 2 * register_count,
                  has_fragment ? 'r' : "kt"[transpose_a], "kt"[transpose_b]),
      fmt::format("{}, {} a, uint b, bool adds", format_accumulator_parameter(register_count),
                  has_fragment ? "uint4" : "uint"),
      fmt::format(
          R"(const unsigned long long layout = 1ull << 62 | 64ull << 32;  // 128-byte swizzle; 8 lines are 1024 bytes
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{0}, 0; wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, {4}, %{5}, p, 1, 1, {6}; }}"
      : {7}
      : {8}, "l"(layout | b), "r"(int(adds)));)",
          b_operand_index + 1, 2 * register_count, type, format_sequence("%{}", register_count),
          has_fragment ? "{" + format_sequence("%{}", 4, register_count) + "}"
                       : fmt::format("%{}", register_count),
          b_operand_index,
          has_fragment ? fmt::to_string(transpose_b)
                       : fmt::format("{}, {}", transpose_a, transpose_b),
          format_accumulator_operands(register_count),
          has_fragment ? fragment_operands : R"("l"(layout | a))"));
}

std::string format_volatile_asm(std::string_view instruction) {
  return fmt::format(R"(asm volatile("{};" ::: "memory");)", instruction);
}

// Prevents the compiler from moving accesses to the accumulator registers across this point.
std::string format_accumulator_fence(int register_count) {
  return fmt::format(R"(asm volatile("" : {});)", format_accumulator_operands(register_count));
}

}  // namespace

std::optional<Intrinsic> find_intrinsic(const Instruction& instruction, const lang::Code& code) {
  const uint32_t n = instruction.immediate;
  const int register_count = instruction.op >= Op::Mma ? code[instruction.operand_ids[0]].width : 0;
  switch (instruction.op) {
    case Op::Exp2: return define_approximation("ex2");
    case Op::Log2: return define_approximation("lg2");
    case Op::Rsqrt: return define_approximation("rsqrt");
    case Op::PackHalf2: return define_pack_half2(n == 0 ? "f16" : "bf16");
    case Op::TruncateToBf16x2: return define_truncate_to_bf16x2();
    case Op::UnpackHalf2:
      return define_intrinsic("float2", "unpack_f16", "uint word", R"(float2 pair;
  asm("cvt.f32.f16 %0, %1;" : "=f"(pair.x) : "h"(ushort(word)));
  asm("cvt.f32.f16 %0, %1;" : "=f"(pair.y) : "h"(ushort(word >> 16)));
  return pair;)");
    case Op::Convert:
      if (instruction.type != lang::Type::F16) return std::nullopt;
      return define_intrinsic("ushort", "to_f16", "float x", R"(ushort half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;)");
    case Op::CopyAsync:
      return define_intrinsic(
          "void", "copy_async", "uint to, const uint4* from, uint bytes",
          R"(asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes) : "memory");)");
    case Op::CommitCopies:
      return define_intrinsic("void", "commit_copies", "",
                              format_volatile_asm("cp.async.commit_group"));
    case Op::WaitCopies:
      return define_intrinsic(
          "void", fmt::format("await_copies_but_{}", n), "",
          fmt::format("{}\n  #if __CUDA_ARCH__ == 900\n  {}\n  #endif",
                      format_volatile_asm(fmt::format("cp.async.wait_group {}", n)),
                      format_volatile_asm("fence.proxy.async.shared::cta")));
    case Op::LoadMatrix:
      return define_intrinsic("uint4", n == 0 ? "load_tiles" : "load_transposed_tiles", "uint row",
                              fmt::format(R"(uint4 a;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
      : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "r"(row) : "memory");
  return a;)",
                                          n == 0 ? "" : ".trans"));
    case Op::Mma: return define_mma(std::bit_cast<MmaConfig>(n), register_count);
    case Op::FenceWgmma:
      return define_intrinsic("void", fmt::format("begin_n{}", 2 * register_count),
                              format_accumulator_parameter(register_count),
                              format_accumulator_fence(register_count) + "\n  " +
                                  format_volatile_asm("wgmma.fence.sync.aligned"));
    case Op::Wgmma:
      return define_wgmma(std::bit_cast<MmaConfig>(n), register_count,
                          code[instruction.operand_ids[1]].width == 4);
    case Op::CommitWgmma:
      return define_intrinsic("void", "commit_products", "",
                              format_volatile_asm("wgmma.commit_group.sync.aligned"));
    case Op::WaitWgmma:
      return define_intrinsic(
          "void", fmt::format("await_n{}_but_{}", 2 * register_count, n),
          format_accumulator_parameter(register_count),
          format_volatile_asm(fmt::format("wgmma.wait_group.sync.aligned {}", n)) + "\n  " +
              format_accumulator_fence(register_count));
    default: return std::nullopt;
  }
}

}  // namespace treadle::codegen
