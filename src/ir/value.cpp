#include "treadle/lang/value.h"

#include "base/check.h"

namespace treadle::lang {
namespace {

Value add_scalar_word(Type type, int slot, int word) {
  const Value value(Builder::get_current().add_parameter({type, 0, slot, word}));
  if (!Builder::get_current().get_target().is_software) return value;
  // If a branch condition depends only on uniforms, lavapipe traverses every path from it to those
  // uniforms, which takes exponential time. The optimization barrier prevents that.
  const Value opaque_value = emit(Op::Opaque, Type::F32, bitcast<F32>(value));
  return type == Type::F32 ? opaque_value : emit(Op::Bitcast, type, opaque_value);
}

}  // namespace

void check_type(Value value, Type type) {
  constexpr std::array names{"Bool", "I32", "U32", "F32", "F16", "U16", "U8", "I64", "U64", "F64"};
  if (value.get_type() != type) {
    throw_error<TypeError>("kernel: a value of type {} is used as {}",
                           names.at(static_cast<size_t>(value.get_type())),
                           names.at(static_cast<size_t>(type)));
  }
}

Value coerce_to_type(Value value, Type type) {
  const Type source_type = value.get_type();
  if (source_type == type) return value;
  const auto widen = [](Type narrow) {
    if (narrow == Type::I32) return Type::I64;
    if (narrow == Type::U32) return Type::U64;
    return narrow == Type::F32 ? Type::F64 : narrow;
  };
  if (!Builder::get_current().has_safety_checks() || widen(source_type) != widen(type))
    check_type(value, type);
  return emit(Op::Convert, type, value);
}

U32 get_low_word(Value value) { return U32(emit(Op::Word, Type::U32, value)); }

U32 get_high_word(Value value) {
  return U32(Value(Builder::get_current().emit(Op::Word, Type::U32, {value.get_id()}, 1)));
}

Value multiply_add(Value a, Value b, Value c) {
  const Type type = c.get_type();
  if (is_float(type)) return emit(Op::Fma, type, a, b, c);
  return emit(Op::Add, type, emit(Op::Multiply, type, a, b), c);
}

U32 pack_f16x2(F32 low, F32 high) { return U32(emit(Op::PackHalf2, Type::U32, low, high)); }

U32 pack_bf16x2(F32 low, F32 high) {
  return U32(Value(
      Builder::get_current().emit(Op::PackHalf2, Type::U32, {low.get_id(), high.get_id()}, 1)));
}

std::array<F32, 2> unpack_f16x2(U32 word) {
  Builder& builder = Builder::get_current();
  const Id pair = builder.emit(Op::UnpackHalf2, Type::F32, {word.get_id()}, 0, 2);
  const auto get_component = [&](uint32_t i) {
    return F32(Value(builder.emit(Op::Component, Type::F32, {pair}, i)));
  };
  return {get_component(0), get_component(1)};
}

U32 add_size_argument(int64_t value) {
  Builder& builder = Builder::get_current();
  // A negative stride wraps modulo 2^32, as does the index sum that it is added to.
  const auto bits = static_cast<uint32_t>(value);
  if (builder.get_target().static_shapes) return bits;
  return U32(Value(builder.add_parameter({Type::U32, bits})));
}

Value add_scalar_argument(Type type, int slot) {
  if (type == Type::Bool) return U32(add_scalar_word(Type::U32, slot, 0)) != 0;
  if (!is_64_bit(type)) return add_scalar_word(type, slot, 0);
  const Value low = add_scalar_word(Type::U32, slot, 0);
  return emit(Op::Join, type, low, add_scalar_word(Type::U32, slot, 1));
}

}  // namespace treadle::lang
