#include "treadle/lang/builder.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <memory>
#include <utility>

#include "base/check.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "ir/lower_64_bit.h"

namespace treadle::lang {
namespace {

thread_local Builder* current_builder = nullptr;

// Rewrites `instruction` so that it is defined in every target language, with WGSL's result.
void remove_undefined_behavior(Builder& builder, Instruction& instruction) {
  const Op op = instruction.op;
  const Type type = instruction.type;
  auto& [a, b, c, d] = instruction.operand_ids;
  const auto emit_equals = [&](Id id, uint32_t bits) {
    return builder.emit(Op::Equal, Type::Bool, {id, builder.emit_constant(type, bits)});
  };
  if (op == Op::ShiftLeft || op == Op::ShiftRight) {
    b = builder.emit(Op::And, Type::U32, {b, builder.emit_constant(Type::U32, 31)});
  } else if (op == Op::Negate && type == Type::I32) {
    instruction = {Op::Subtract, type, 1, 2, 0, {builder.emit_constant(type, 0), a}};
  } else if ((op == Op::Divide || op == Op::Remainder) && !is_float(type)) {
    Id is_undefined = emit_equals(b, 0);
    if (type == Type::I32) {
      const Id overflows =
          builder.emit(Op::And, Type::Bool, {emit_equals(a, 0x80000000), emit_equals(b, ~0U)});
      is_undefined = builder.emit(Op::Or, Type::Bool, {is_undefined, overflows});
    }
    b = builder.emit(Op::Select, type, {is_undefined, builder.emit_constant(type, 1), b});
  }
}

// Prefixes a hash of the code, so the name collides with no keyword, built-in or other function.
std::string make_unique_name(const Function& function, const std::vector<Function>& callees) {
  Hasher hasher;
  for (const Type type : function.argument_types) hasher.add(type);
  for (const Instruction& instruction : function.code) {
    hasher.add(instruction.op, instruction.type, instruction.width, instruction.operand_ids[0],
               instruction.operand_ids[1], instruction.operand_ids[2], instruction.operand_ids[3]);
    if (instruction.op == Op::Call) {
      hasher.add(std::string_view(callees[instruction.immediate].name));
    } else {
      hasher.add(instruction.immediate);
    }
  }
  return fmt::format("f{:08x}_{}", static_cast<uint32_t>(Digest::Hash()(hasher.finish())),
                     function.name);
}

}  // namespace

Kernel Builder::build_kernel(std::string name, int workgroup_size, const Target& target,
                             const std::function<void()>& body) {
  Builder builder;
  builder.kernel_ = {std::move(name), workgroup_size};
  builder.target_ = target;
  const auto restore = [previous_builder = current_builder](Builder*) {
    current_builder = previous_builder;
  };
  const std::unique_ptr<Builder, decltype(restore)> current_builder_scope(
      current_builder = &builder, restore);

  body();
  if (builder.frames_.front().scope_stack.size() > 1)
    throw_error("kernel {}: break and return are not allowed in a loop over `range`",
                builder.kernel_.name);
  builder.kernel_.code = std::move(builder.frames_.front().code);
  eliminate_dead_code(builder.kernel_);
  return std::move(builder.kernel_);
}

Builder& Builder::get_current() {
  if (current_builder == nullptr) throw_error("kernel: a value was used outside any kernel");
  return *current_builder;
}

Builder::Frame::Frame() {
  static std::atomic<uint32_t> frame_count = 0;
  id = ++frame_count;
}

Id Builder::check_frame(Id id, uint32_t frame_id) const {
  if (frame_id != get_frame_id())
    throw_error("kernel {}: a value is used outside the scope that defined it", kernel_.name);
  return id;
}

size_t Builder::InstructionHash::operator()(const Instruction& instruction) const {
  const std::string_view bytes(reinterpret_cast<const char*>(&instruction), sizeof(instruction));
  return std::hash<std::string_view>{}(bytes);
}

std::optional<uint32_t> Builder::get_constant_bits(Id id) const {
  const Instruction& instruction = (*this)[id];
  return instruction.op == Op::Constant ? std::optional(instruction.immediate) : std::nullopt;
}

Id Builder::emit(Op op, Type type, std::span<const Id> operands, uint32_t immediate, int width) {
  Instruction instruction{op, type, static_cast<std::uint8_t>(width),
                          static_cast<std::uint8_t>(operands.size()), immediate};
  if (operands.size() > instruction.operand_ids.size()) {
    throw_error("kernel {}: operand count ({}) exceeds the maximum ({})", kernel_.name,
                operands.size(), instruction.operand_ids.size());
  }
  std::ranges::copy(operands, instruction.operand_ids.begin());

  Frame& frame = frames_.back();
  const auto is_visible = [&](Id id) {
    return id < frame.code.size() && frame.is_scope_open[frame.instruction_scopes[id]];
  };
  if (!std::ranges::all_of(operands, is_visible)) {
    throw_error("kernel {}: a value is used outside the scope that defined it", kernel_.name);
  }
  if (frames_.size() > 1 && (accesses_buffer(op) || op == Op::Barrier || op == Op::ShuffleXor ||
                             op == Op::ThreadIndex || op == Op::WorkgroupIndex)) {
    throw_error("kernel {}: a function cannot use buffers, barriers, shuffles or thread indices",
                kernel_.name);
  }
  if (type == Type::F64 && !target_.supports_f64) throw_float64_error("kernel " + kernel_.name);
  if (is_64_bit(type) ||
      std::ranges::any_of(operands, [&](Id id) { return is_64_bit(frame.code[id].type); })) {
    if (const std::optional<Id> lowered = lower_64_bit(instruction)) return *lowered;
  }
  if (!is_pure(op)) return append_instruction(instruction);
  if (has_safety_checks_) remove_undefined_behavior(*this, instruction);
  if (const std::optional<Id> simplified = simplify(instruction)) return *simplified;

  const auto [entry, is_new] = frame.value_numbering.try_emplace(instruction);
  if (is_new || !is_visible(entry->second)) entry->second = append_instruction(instruction);
  return entry->second;
}

Id Builder::emit_constant(Type type, uint64_t bits) {
  if (!is_64_bit(type)) return emit(Op::Constant, type, {}, static_cast<uint32_t>(bits));
  return emit(Op::Join, type,
              {emit_constant(Type::U32, bits), emit_constant(Type::U32, bits >> 32U)});
}

Id Builder::append_instruction(const Instruction& instruction) {
  Frame& frame = frames_.back();
  const Op op = instruction.op;
  if (op == Op::Else || op == Op::End) {
    frame.is_scope_open[frame.scope_stack.back()] = false;
    frame.scope_stack.pop_back();
  }
  if (op == Op::If || op == Op::Else || op == Op::For || op == Op::Loop) {
    frame.scope_stack.push_back(static_cast<int>(frame.is_scope_open.size()));
    frame.is_scope_open.push_back(true);
  }
  frame.instruction_scopes.push_back(is_scopeless(op) ? 0 : frame.scope_stack.back());
  frame.constant_values.push_back(evaluate_constant(instruction));
  frame.code.push_back(instruction);
  return static_cast<Id>(frame.code.size() - 1);
}

Id Builder::add_parameter(const Parameter& parameter) {
  if (frames_.size() > 1)
    throw_error("kernel {}: a function cannot read launch parameters", kernel_.name);
  std::vector<Parameter>& parameters = kernel_.parameters;
  const auto is_same = [&](const Parameter& other) {
    return other.slot == parameter.slot && other.word == parameter.word;
  };
  const auto found =
      parameter.slot < 0 ? parameters.end() : std::ranges::find_if(parameters, is_same);
  const auto index = static_cast<uint32_t>(found - parameters.begin());
  if (found == parameters.end()) parameters.push_back(parameter);
  return emit(Op::Parameter, parameter.type, {}, index);
}

uint32_t Builder::add_buffer(const BufferDecl& buffer) {
  std::vector<BufferDecl>& buffers = kernel_.buffers;
  const auto is_same = [&](BufferDecl other) {
    other.length = buffer.length;
    return other == buffer && buffer.slot != -1;
  };
  const auto index = static_cast<size_t>(std::ranges::find_if(buffers, is_same) - buffers.begin());
  if (index == buffers.size()) buffers.push_back(buffer);
  buffers[index].length = std::max(buffers[index].length, buffer.length);
  return static_cast<uint32_t>(index);
}

Id Builder::emit_call(std::string_view name, std::span<const Id> arguments,
                      const FunctionBody& body) {
  const auto is_identifier_character = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_');
  };
  if (name.empty() || !std::ranges::all_of(name, is_identifier_character))
    throw_error("kernel {}: function name '{}' must consist of ASCII letters, digits and '_'",
                kernel_.name, name);
  if (std::ranges::any_of(arguments, [&](Id id) { return is_64_bit_integer((*this)[id].type); }))
    return body(arguments);
  std::vector<Function>& functions = kernel_.functions;
  const auto find_function = [&](std::string_view function_name) {
    return static_cast<size_t>(std::ranges::find(functions, function_name, &Function::name) -
                               functions.begin());
  };
  size_t index = find_function(name);
  if (index == functions.size()) {
    std::vector<Type> types;
    for (const Id argument : arguments) types.push_back((*this)[argument].type);
    frames_.emplace_back();
    std::vector<Id> argument_ids;
    for (const Type type : types)
      argument_ids.push_back(
          emit(Op::Argument, type, {}, static_cast<uint32_t>(argument_ids.size())));
    const Id result = body(argument_ids);
    const Type result_type = (*this)[result].type;
    if (is_64_bit_integer(result_type))
      throw_error("kernel {}: function '{}' must declare its result as I64 or U64, not Value",
                  kernel_.name, name);
    emit(Op::Return, result_type, {result});

    Function function{std::string(name), types, result_type, std::move(frames_.back().code)};
    frames_.pop_back();
    if (has_safety_checks_) function.name = make_unique_name(function, functions);
    index = find_function(function.name);  // `body` may have added other functions
    if (index == functions.size()) functions.push_back(std::move(function));
  }
  return emit(Op::Call, functions[index].result_type, arguments, static_cast<uint32_t>(index));
}

}  // namespace treadle::lang
