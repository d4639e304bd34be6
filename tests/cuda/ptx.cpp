#include "ptx.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <sstream>

namespace emulator {
namespace {

float flush_subnormal(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
}

unsigned to_f16(float x) {
  if (std::isnan(x)) return 0x7fff;
  const unsigned sign = std::signbit(x) ? 0x8000 : 0;
  if (std::abs(x) >= 65520) return sign + 0x7c00;
  const int exponent = std::max(std::ilogb(x), -14);
  return sign + (exponent + 14) * 1024 + std::lrint(std::ldexp(std::abs(x), 10 - exponent));
}

unsigned to_bf16(float x) {
  const auto bits = std::bit_cast<unsigned>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <auto function>
void apply_ftz(Thread& t) {
  *get_output<float>(t, 0) =
      flush_subnormal(static_cast<float>(function(flush_subnormal(read_input<float>(t, 1)))));
}

// The first source goes to the upper half.
template <auto convert>
void convert_and_pack(Thread& t) {
  *get_output(t, 0) = convert(read_input<float>(t, 1)) << 16 | convert(read_input<float>(t, 2));
}

void copy_async(Thread& t) {
  const Word target = read_address(t, 0);
  const Word source = read_address<Word>(t, 1);
  const unsigned bytes = read_input(t, 2);
  const unsigned source_bytes = t.instruction->arguments.size() > 3 ? read_input(t, 3) : bytes;
  expect(source_bytes <= bytes && (bytes == 16 || t.instruction->has_qualifier(".ca.")),
         "cp.async: src-size must be <= cp-size, and .cg requires cp-size 16");
  expect(source % bytes == 0, "cp.async: source address is misaligned");
  expect(source_bytes == 0 || is_allocated(source, source_bytes),
         "cp.async: source is out of bounds");
  std::memset(write_shared(target, bytes), 0xff, bytes);
  t.copy_groups.add([=] {
    std::copy_n(to_pointer(source), source_bytes,
                static_cast<char*>(std::memset(write_shared(target, bytes), 0, bytes)));
  });
}

const std::map<std::string, void (*)(Thread&)> scalar_handlers{
    {"ex2.approx.ftz.f32", apply_ftz<[](double x) { return std::exp2(x); }>},
    {"lg2.approx.ftz.f32", apply_ftz<[](double x) { return std::log2(x); }>},
    {"rsqrt.approx.ftz.f32", apply_ftz<[](double x) { return 1 / std::sqrt(x); }>},
    {"rcp.approx.ftz.f32", apply_ftz<[](double x) { return 1 / x; }>},
    {"sqrt.approx.f32",
     [](Thread& t) { *get_output<float>(t, 0) = std::sqrt(read_input<float>(t, 1)); }},
    {"div.full.f32",
     [](Thread& t) {
       *get_output<float>(t, 0) = read_input<float>(t, 1) / read_input<float>(t, 2);
     }},
    {"cvt.rn.f16.f32",
     [](Thread& t) { *get_output<unsigned short>(t, 0) = to_f16(read_input<float>(t, 1)); }},
    {"cvt.f32.f16",
     [](Thread& t) { *get_output<float>(t, 0) = from_f16(read_input<unsigned short>(t, 1)); }},
    {"cvt.rn.f16x2.f32", convert_and_pack<to_f16>},
    {"cvt.rn.bf16x2.f32", convert_and_pack<to_bf16>},
    {"griddepcontrol.wait", [](Thread&) {}},
    {"cp.async.cg.shared.global", copy_async},
    {"cp.async.ca.shared.global", copy_async},
    {"cp.async.commit_group", [](Thread& t) { t.copy_groups.commit(); }},
    {"cp.async.wait_group", [](Thread& t) { t.copy_groups.wait(read_input(t, 0)); }},
    {"fence.proxy.async.shared::cta", [](Thread&) { fence_async_proxy(); }},
};

// Keyed by instruction name prefix. Lane 0 stores the warp's wgmma groups.
const std::map<std::string, Collective> collective_handlers{
    {"ldmatrix.sync.aligned.m8n8.", ldmatrix},
    {"mma.sync.aligned.m16n8k16.row.col.f32.", mma},
    {"wgmma.mma_async.sync.aligned.m64n", wgmma},
    {"wgmma.fence.sync.aligned", [](Warp w) { w[0].has_wgmma_fence = true; }},
    {"wgmma.commit_group.sync.aligned", [](Warp w) { w[0].wgmma_groups.commit(); }},
    {"wgmma.wait_group.sync.aligned", [](Warp w) { w[0].wgmma_groups.wait(read_input(w[0], 0)); }},
};

// Maps a predicate register to the value that setp compared with zero.
using Predicates = std::map<std::string, Instruction::Value>;

Instruction parse_instruction(const std::string& statement, Predicates& predicates) {
  Instruction instruction;
  std::istringstream text(
      statement.substr(std::min(statement.find_first_not_of("{} \t\n"), statement.size())));
  text >> instruction.name;
  if (instruction.name == ".reg") return {};
  std::string token, predicate;
  bool is_nested = false;
  const auto end_token = [&] {
    if (token.empty()) return;
    if (token[0] == '%' || token[0] == '-' || std::isdigit(token[0]) != 0) {
      const bool is_operand = token[0] == '%';
      instruction.arguments.back().push_back(
          {is_operand, std::stoull(token.substr(is_operand), nullptr, 0)});
    } else if (instruction.name == "setp.ne.b32") {
      predicate = token;
    } else {
      instruction.arguments.back().push_back(predicates.at(token));
    }
    token.clear();
  };
  instruction.arguments.emplace_back();
  for (char character = 0; text >> character;) {
    if (std::strchr(",+[]{}", character) == nullptr) {
      token += character;
      continue;
    }
    end_token();
    if (character == '{' || character == '}') is_nested = character == '{';
    if (character == ',' && !is_nested) instruction.arguments.emplace_back();
  }
  end_token();
  if (predicate.empty()) return instruction;
  const auto [is_operand, number] = instruction.arguments.at(2).at(0);
  expect(!is_operand && number == 0, "setp: only comparison with 0 is supported");
  predicates[predicate] = instruction.arguments[1].at(0);
  return {};
}

}  // namespace

float from_f16(unsigned short bits) {
  const unsigned magnitude = bits & 0x7fff;
  const float x = magnitude >= 0x7c00 ? std::bit_cast<float>(magnitude << 13 | 0x7f800000)
                                      : std::bit_cast<float>(magnitude << 13) * 0x1p112F;
  return bits == magnitude ? x : -x;
}

const Instruction* decode_instruction(const char* text, int output_count) {
  static std::map<std::pair<std::string, int>, Instruction> cache;
  Instruction& instruction = cache[{text, output_count}];
  if (instruction.scalar_handler != nullptr || instruction.collective != nullptr)
    return &instruction;
  instruction = {};
  Predicates predicates;
  std::istringstream statements(text);
  for (std::string statement; std::getline(statements, statement, ';');) {
    Instruction parsed = parse_instruction(statement, predicates);
    if (parsed.name.empty()) continue;
    expect(instruction.name.empty(), "asm statements with multiple instructions are unsupported");
    instruction = std::move(parsed);
  }
  instruction.output_count = output_count;
  if (scalar_handlers.contains(instruction.name))
    instruction.scalar_handler = scalar_handlers.at(instruction.name);
  for (const auto& [prefix, collective] : collective_handlers)
    if (instruction.name.starts_with(prefix)) instruction.collective = collective;
  if (instruction.scalar_handler == nullptr && instruction.collective == nullptr)
    throw std::runtime_error(std::string("unsupported PTX instruction: ") + text);
  return &instruction;
}

void execute_instruction(int line, const Instruction* instruction, const Word* operands) {
  current_thread->instruction = instruction;
  current_thread->operands = operands;
  instruction->scalar_handler != nullptr ? instruction->scalar_handler(*current_thread)
                                         : suspend_thread(line, instruction->collective);
}

}  // namespace emulator
