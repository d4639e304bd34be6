#include "ir/lower_64_bit.h"

#include "base/check.h"
#include "treadle/lang/control.h"
#include "treadle/lang/math.h"

namespace treadle::lang {
namespace {

struct Words {
  U32 low, high;
};

Words split(Value value) { return {get_low_word(value), get_high_word(value)}; }
Value join(Type type, const Words& words) { return emit(Op::Join, type, words.low, words.high); }

U32 to_bit(const Bool& condition) { return select(condition, U32(1), 0); }
U32 get_sign_extension(U32 word) { return bitcast<U32>(bitcast<I32>(word) >> 31); }

Words add(const Words& a, const Words& b) {
  const U32 low = a.low + b.low;
  return {low, a.high + b.high + to_bit(low < b.low)};
}

Words subtract(const Words& a, const Words& b) {
  return {a.low - b.low, a.high - b.high - to_bit(a.low < b.low)};
}

Words multiply(const Words& a, const Words& b) {
  return {a.low * b.low, multiply_high(a.low, b.low) + a.low * b.high + a.high * b.low};
}

// Shifts take `count` modulo 64. The bits that cross words are shifted in two steps, because a
// shift by 32 is undefined.
Words shift_left(const Words& a, U32 count) {
  const U32 bit_count = count & 31;
  const Bool crosses_word = (count & 32) != 0;
  const U32 low = a.low << bit_count;
  const U32 high = a.high << bit_count | a.low >> 1 >> (31 - bit_count);
  return {select(crosses_word, 0, low), select(crosses_word, low, high)};
}

Words shift_right(const Words& a, U32 count, bool is_signed) {
  const U32 bit_count = count & 31;
  const Bool crosses_word = (count & 32) != 0;
  const U32 low = a.low >> bit_count | a.high << 1 << (31 - bit_count);
  const U32 high =
      is_signed ? bitcast<U32>(bitcast<I32>(a.high) >> bit_count) : a.high >> bit_count;
  return {select(crosses_word, high, low),
          select(crosses_word, is_signed ? get_sign_extension(a.high) : 0, high)};
}

Bool is_equal(const Words& a, const Words& b) { return a.low == b.low && a.high == b.high; }

Bool is_less(const Words& a, const Words& b, bool is_signed) {
  const Bool is_high_less =
      is_signed ? bitcast<I32>(a.high) < bitcast<I32>(b.high) : a.high < b.high;
  return is_high_less || (a.high == b.high && a.low < b.low);
}

// The quotient of (high, low) by `divisor`, which must have its top bit set and exceed `high`.
// This is Knuth's algorithm D with 16-bit digits, in which an estimate is at most 2 too large.
U32 divide_two_words(U32 high, U32 low, U32 divisor) {
  const U32 divisor_high = divisor >> 16;
  U32 remainder = high;
  U32 quotient = 0;
  for (const U32 next_digit : {low >> 16, low & 0xffff}) {
    U32 digit = remainder / divisor_high;
    for (int correction = 0; correction < 2; ++correction) {
      const U32 residual = remainder - digit * divisor_high;
      digit = digit -
              to_bit(residual <= 0xffff && (digit > 0xffff || digit * (divisor & 0xffff) >
                                                                  (residual << 16 | next_digit)));
    }
    remainder = (remainder << 16 | next_digit) - digit * divisor;
    quotient = quotient << 16 | digit;
  }
  return quotient;
}

// Branch-free unsigned division (Warren, Hacker's Delight, section 9-5). `b` must not be zero.
U64 divide_unsigned(U64 a, U64 b) {
  const Bool is_divisor_one_word = get_high_word(b) == 0;
  const U32 shift = count_leading_zeros(b) & 31;
  const U64 normalized = b << shift;
  const U32 low_divisor = max(get_low_word(b), 1);
  const U32 high_quotient = get_high_word(a) / low_divisor;
  const U64 dividend = select(
      is_divisor_one_word,
      join_words<U64>(get_low_word(a), get_high_word(a) - high_quotient * low_divisor) << shift,
      a >> 1);
  const U32 quotient = function(
      "divide_two_words", divide_two_words, get_high_word(dividend), get_low_word(dividend),
      select(is_divisor_one_word, get_low_word(normalized), get_high_word(normalized)));
  // With a two-word divisor, this is the quotient or one less.
  const U64 estimate = convert<U64>(max(quotient >> (31 - shift), 1) - 1);
  return select(is_divisor_one_word, join_words<U64>(quotient, high_quotient),
                estimate + convert<U64>(a - estimate * b >= b));
}

U64 negate_if(const Bool& condition, U64 x) { return select(condition, 0 - x, x); }
Bool is_negative(Value x) { return x.get_type() == Type::I64 ? I64(x) < 0 : false; }
U64 get_magnitude(Value x) { return negate_if(is_negative(x), bitcast<U64>(x)); }

// Truncates. As in WGSL, a divisor of zero acts as one.
Words divide_truncating(Value a, Value b) {
  return split(negate_if(is_negative(a) ^ is_negative(b),
                         divide_unsigned(get_magnitude(a), max(get_magnitude(b), 1))));
}

// Correctly rounded: converts the top 32 bits, with a sticky bit for the discarded ones.
F32 convert_to_f32(Value x) {
  const U64 magnitude = get_magnitude(x);
  const U32 shift = 32 - count_leading_zeros(get_high_word(magnitude));
  const U64 top = magnitude >> shift;
  const F32 scale = bitcast<F32>((shift + 127) << 23 | to_bit(is_negative(x)) << 31);
  return convert<F32>(get_low_word(top) | to_bit((top << shift) != magnitude)) * scale;
}

F64 convert_to_f64(Value x) {
  const U32 high = get_high_word(x);
  return convert<F64>(x.get_type() == Type::I64 ? Value(bitcast<I32>(high)) : Value(high)) *
             0x1p32 +
         convert<F64>(get_low_word(x));
}

// lavapipe's f64 `trunc` and `round` are wrong (trunc(2^31 + 0.5) keeps its fraction, and
// round(1.5) is 1), so both are computed from `floor`.
F64 round_from_floor(F64 x, bool to_nearest_even) {
  const F64 truncated = opaque(floor(abs(x)));
  if (!to_nearest_even) return copysign(truncated, x);
  const F64 fraction = abs(x) - truncated;
  const Bool is_odd = opaque(floor(truncated * 0.5)) * 2 != truncated;
  const Bool rounds_up = isfinite(x) && (fraction > 0.5 || (fraction == 0.5 && is_odd));
  return copysign(select_bits(rounds_up, truncated + 1, truncated), x);
}

// Every step is exact.
template <class Float>
Words convert_from_float(Float x) {
  const Float high = floor(abs(x) * 0x1p-32);
  return split(negate_if(
      x < 0, join_words<U64>(convert<U32>(abs(x) - opaque(high * 0x1p32)), convert<U32>(high))));
}

Value lower_conversion(Value x, Type type) {
  const Type source_type = x.get_type();
  if (source_type == Type::F32) return join(type, convert_from_float(F32(x)));
  if (source_type == Type::F64) return join(type, convert_from_float(F64(x)));
  if (source_type == Type::Bool) return join(type, {to_bit(Bool(x)), 0});
  if (!is_64_bit(source_type)) {
    const U32 low = bitcast<U32>(x);
    return join(type, {low, source_type == Type::I32 ? get_sign_extension(low) : 0});
  }
  if (type == Type::F32) return convert_to_f32(x);
  if (type == Type::F64) return convert_to_f64(x);
  if (type == Type::Bool) return (get_low_word(x) | get_high_word(x)) != 0;
  return is_64_bit(type) ? join(type, split(x)) : emit(Op::Bitcast, type, get_low_word(x));
}

// Applies `instruction` to the low words and to the high words of its 64-bit operands.
Value apply_per_word(const Instruction& instruction) {
  Builder& builder = Builder::get_current();
  const auto emit_word = [&](uint32_t word) {
    Instruction copy = instruction;
    for (Id& operand : copy.get_operands()) {
      if (is_64_bit(builder[operand].type))
        operand = builder.emit(Op::Word, Type::U32, {operand}, word);
    }
    return U32(Value(builder.emit(copy.op, Type::U32, copy.get_operands(), copy.immediate)));
  };
  return join(instruction.type, {emit_word(0), emit_word(1)});
}

Value lower_integer_instruction(const Instruction& instruction) {
  const Type type = instruction.type;
  const Value a(instruction.operand_ids[0]);
  const Value b(instruction.operand_ids[1]);
  const bool is_signed = a.get_type() == Type::I64;
  switch (instruction.op) {
    case Op::Add: return join(type, add(split(a), split(b)));
    case Op::Subtract: return join(type, subtract(split(a), split(b)));
    case Op::Negate: return join(type, subtract({0, 0}, split(a)));
    case Op::Multiply: return join(type, multiply(split(a), split(b)));
    case Op::Divide: return join(type, divide_truncating(a, b));
    case Op::Remainder: {
      const U64 divisor = max(get_magnitude(b), 1);
      const U64 magnitude = get_magnitude(a) - divide_unsigned(get_magnitude(a), divisor) * divisor;
      return join(type, split(negate_if(is_negative(a), magnitude)));
    }
    case Op::ShiftLeft: return join(type, shift_left(split(a), U32(b)));
    case Op::ShiftRight: return join(type, shift_right(split(a), U32(b), is_signed));
    case Op::Less: return is_less(split(a), split(b), is_signed);
    case Op::LessEqual: return !is_less(split(b), split(a), is_signed);
    case Op::Equal: return is_equal(split(a), split(b));
    case Op::NotEqual: return !is_equal(split(a), split(b));
    case Op::Min: return select(is_less(split(b), split(a), is_signed), b, a);
    case Op::Max: return select(is_less(split(a), split(b), is_signed), b, a);
    case Op::LeadingZeros:
      return count_leading_zeros(get_high_word(a)) +
             select(get_high_word(a) == 0, count_leading_zeros(get_low_word(a)), 0);
    case Op::Convert: return lower_conversion(a, type);
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::Not:
    case Op::Select:
    case Op::Declare:  // a variable is a Join of two U32 variables
    case Op::Read:
    case Op::Assign: return apply_per_word(instruction);
    default:
      throw_error<TypeError>("kernel: opcode {} does not support 64-bit integers",
                             static_cast<int>(instruction.op));
  }
}

}  // namespace

std::optional<Id> lower_64_bit(const Instruction& instruction) {
  if (instruction.arity == 0) return std::nullopt;
  Builder& builder = Builder::get_current();
  const Type type = instruction.type;
  const Id a = instruction.operand_ids[0];
  const Instruction definition = builder[a];
  switch (instruction.op) {
    case Op::Word:
      if (definition.op != Op::Join) return std::nullopt;
      return definition.operand_ids.at(instruction.immediate);
    case Op::Join: {
      const Instruction high = builder[instruction.operand_ids[1]];
      const bool rejoins = type == Type::F64 && definition.op == Op::Word && high.op == Op::Word &&
                           definition.immediate == 0 && high.immediate == 1 &&
                           definition.operand_ids[0] == high.operand_ids[0];
      return rejoins ? std::optional(high.operand_ids[0]) : std::nullopt;
    }
    case Op::Bitcast:
      if (is_64_bit(type) != is_64_bit(definition.type))
        throw_error<TypeError>("kernel: bitcast cannot convert between 32-bit and 64-bit types");
      return join(type, split(Value(a))).get_id();
    case Op::Trunc:
    case Op::Round:
      if (type != Type::F64) break;
      return round_from_floor(F64(Value(a)), instruction.op == Op::Round).get_id();
    case Op::ShuffleXor: return apply_per_word(instruction).get_id();
    default: break;
  }
  if (!is_64_bit_integer(type) && !is_64_bit_integer(definition.type)) return std::nullopt;
  return lower_integer_instruction(instruction).get_id();
}

}  // namespace treadle::lang
