// Values of the kernel language: immutable handles whose operators record instructions.
// Float operators are the device's native ones, which need not follow IEEE. math.h has IEEE forms.
#pragma once

#include <bit>
#include <concepts>
#include <type_traits>
#include <vector>

#include "treadle/lang/builder.h"

namespace treadle::lang {

// A dynamically typed value: its type is checked when the kernel is generated.
class Value {
 public:
  explicit Value(Id id) : id_(id), frame_id_(Builder::get_current().get_frame_id()) {}

  Id get_id() const { return Builder::get_current().check_frame(id_, frame_id_); }
  Type get_type() const { return Builder::get_current()[get_id()].type; }

 private:
  Id id_;
  uint32_t frame_id_;
};

using Values = std::vector<Value>;

template <class... Operands>
Value emit(Op op, Type type, const Operands&... operands) {
  return Value(Builder::get_current().emit(op, type, {operands.get_id()...}));
}

inline Value make_constant(Type type, uint64_t bits) {
  return Value(Builder::get_current().emit_constant(type, bits));
}

// Throws TypeError unless `value` has the type `type`.
void check_type(Value value, Type type);
// Returns `value`, which must have the type `type`. In a custom kernel it may also be the other of
// I32 and I64, U32 and U64, or F32 and F64, and is then converted like a C++ cast.
Value coerce_to_type(Value value, Type type);

template <class Host, Type Kind>
class Typed : public Value {
  using Bool = Typed<bool, Type::Bool>;
  using ShiftCount = Typed<uint32_t, Type::U32>;
  static constexpr bool is_bool = Kind == Type::Bool;
  static constexpr bool is_float = lang::is_float(Kind);

 public:
  using HostType = Host;
  static constexpr Type kind = Kind;

  explicit Typed(Value value) : Value(coerce_to_type(value, Kind)) {}

  template <class Literal>
    requires(std::is_arithmetic_v<Literal> && is_bool == std::same_as<Literal, bool> &&
             (is_float || std::integral<Literal>))
  Typed(Literal literal) : Value(make_constant(Kind, to_bits(static_cast<Host>(literal)))) {}

  friend Typed operator+(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_op(Op::Add, a, b);
  }
  friend Typed operator-(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_op(Op::Subtract, a, b);
  }
  friend Typed operator*(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_op(Op::Multiply, a, b);
  }
  friend Typed operator/(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_op(Op::Divide, a, b);
  }
  friend Typed operator-(Typed a)
    requires(!is_bool)
  {
    return is_float ? emit_op(Op::Negate, a) : 0 - a;
  }

  // Division truncates, as in C. A shift count must be below the bit width.
  friend Typed operator%(Typed a, Typed b)
    requires(!is_bool && !is_float)
  {
    return emit_op(Op::Remainder, a, b);
  }
  friend Typed operator<<(Typed a, const ShiftCount& b)
    requires(!is_bool && !is_float)
  {
    return emit_op(Op::ShiftLeft, a, b);
  }
  friend Typed operator>>(Typed a, const ShiftCount& b)
    requires(!is_bool && !is_float)
  {
    return emit_op(Op::ShiftRight, a, b);
  }
  friend Typed operator&(Typed a, Typed b)
    requires(!is_float)
  {
    return emit_op(Op::And, a, b);
  }
  friend Typed operator|(Typed a, Typed b)
    requires(!is_float)
  {
    return emit_op(Op::Or, a, b);
  }
  friend Typed operator^(Typed a, Typed b)
    requires(!is_float)
  {
    return emit_op(is_bool ? Op::NotEqual : Op::Xor, a, b);
  }
  friend Typed operator~(Typed a)
    requires(!is_float)
  {
    return emit_op(Op::Not, a);
  }

  // No short-circuit evaluation: both operands are always evaluated.
  friend Typed operator&&(Typed a, Typed b)
    requires is_bool
  {
    return a & b;
  }
  friend Typed operator||(Typed a, Typed b)
    requires is_bool
  {
    return a | b;
  }
  friend Typed operator!(Typed a)
    requires is_bool
  {
    return ~a;
  }

  friend Bool operator==(Typed a, Typed b) { return emit_comparison(Op::Equal, a, b); }
  friend Bool operator!=(Typed a, Typed b) { return emit_comparison(Op::NotEqual, a, b); }
  friend Bool operator<(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_comparison(Op::Less, a, b);
  }
  friend Bool operator<=(Typed a, Typed b)
    requires(!is_bool)
  {
    return emit_comparison(Op::LessEqual, a, b);
  }
  friend Bool operator>(Typed a, Typed b)
    requires(!is_bool)
  {
    return b < a;
  }
  friend Bool operator>=(Typed a, Typed b)
    requires(!is_bool)
  {
    return b <= a;
  }

  // If an operand is NaN, these may return either operand.
  friend Typed min(Typed a, Typed b) { return emit_op(is_bool ? Op::And : Op::Min, a, b); }
  friend Typed max(Typed a, Typed b) { return emit_op(is_bool ? Op::Or : Op::Max, a, b); }

  // `condition ? a : b`. One of `a` and `b` may be a literal.
  friend Typed select(const Bool& condition, Typed a, Typed b) {
    return emit_op(Op::Select, condition, a, b);
  }

 private:
  static uint64_t to_bits(Host host) {
    if constexpr (is_bool) {
      return host ? 1 : 0;
    } else {
      return std::bit_cast<std::conditional_t<is_64_bit(Kind), uint64_t, uint32_t>>(host);
    }
  }
  template <class... Operands>
  static Typed emit_op(Op op, const Operands&... operands) {
    return Typed(emit(op, Kind, operands...));
  }
  static Bool emit_comparison(Op op, Typed a, Typed b) { return Bool(emit(op, Type::Bool, a, b)); }
};

using Bool = Typed<bool, Type::Bool>;
using I32 = Typed<std::int32_t, Type::I32>;
using U32 = Typed<uint32_t, Type::U32>;
using F32 = Typed<float, Type::F32>;
using I64 = Typed<int64_t, Type::I64>;
using U64 = Typed<uint64_t, Type::U64>;
using F64 = Typed<double, Type::F64>;  // requires `Target::supports_f64`

template <class T>
inline constexpr bool is_float_value = std::same_as<T, F32> || std::same_as<T, F64>;
// The unsigned integer type with the size of `T`.
template <class T>
using BitsOf = std::conditional_t<is_64_bit(T::kind), U64, U32>;

// Calls `f` with the value as its static type, and returns its result untyped.
template <class F>
Value visit(Value value, const F& f) {
  switch (value.get_type()) {
    case Type::Bool: return f(Bool(value));
    case Type::I32: return f(I32(value));
    case Type::U32: return f(U32(value));
    case Type::I64: return f(I64(value));
    case Type::U64: return f(U64(value));
    case Type::F64: return f(F64(value));
    default: return f(F32(value));  // throws for any other type
  }
}

template <std::same_as<Value> Untyped>
Value select(const Bool& condition, Untyped a, Untyped b) {
  return emit(Op::Select, a.get_type(), condition, a, b);
}

// Numeric conversion. When converting a float to an integer, `value` must be in the range of `To`.
template <class To>
To convert(Value value) {
  return To(emit(Op::Convert, To::kind, value));
}

// `To` must have the size of `value`.
template <class To>
To bitcast(Value value) {
  return To(emit(Op::Bitcast, To::kind, value));
}

// The two 32-bit words of a 64-bit value.
U32 get_low_word(Value value);
U32 get_high_word(Value value);
template <class To>
To join_words(U32 low, U32 high) {
  return To(emit(Op::Join, To::kind, low, high));
}

// An optimization barrier that returns `x`. Shader compilers rewrite float arithmetic as if it were
// exact and finite ((a + b) - b to a, x - x to 0), but cannot rewrite across this.
inline F32 opaque(F32 x) { return F32(emit(Op::Opaque, Type::F32, x)); }

inline F32 abs(F32 x) { return F32(emit(Op::Abs, Type::F32, x)); }
inline F32 floor(F32 x) { return F32(emit(Op::Floor, Type::F32, x)); }
inline F32 ceil(F32 x) { return F32(emit(Op::Ceil, Type::F32, x)); }
inline F32 trunc(F32 x) { return F32(emit(Op::Trunc, Type::F32, x)); }
inline F32 round(F32 x) { return F32(emit(Op::Round, Type::F32, x)); }  // ties to even
inline U32 count_leading_zeros(U32 x) { return U32(emit(Op::LeadingZeros, Type::U32, x)); }

// The 64-bit overloads are templates, so that a call with only literals is 32-bit, not ambiguous.
template <class T>
concept Float64 = std::same_as<T, F64>;
F64 opaque(Float64 auto x) { return F64(emit(Op::Opaque, Type::F64, x)); }
F64 abs(Float64 auto x) { return F64(emit(Op::Abs, Type::F64, x)); }
F64 floor(Float64 auto x) { return F64(emit(Op::Floor, Type::F64, x)); }
F64 ceil(Float64 auto x) { return F64(emit(Op::Ceil, Type::F64, x)); }
F64 trunc(Float64 auto x) { return F64(emit(Op::Trunc, Type::F64, x)); }
F64 round(Float64 auto x) { return F64(emit(Op::Round, Type::F64, x)); }
U32 count_leading_zeros(std::same_as<U64> auto x) {
  return U32(emit(Op::LeadingZeros, Type::U32, x));
}

// a * b + c, in one instruction where the device has it.
Value multiply_add(Value a, Value b, Value c);

// The device's fast approximations. Results are unspecified for special or out-of-range arguments.
namespace native {
inline F32 fma(F32 a, F32 b, F32 c) { return F32(multiply_add(a, b, c)); }
inline F32 sqrt(F32 x) { return F32(emit(Op::Sqrt, Type::F32, x)); }
inline F32 rsqrt(F32 x) { return F32(emit(Op::Rsqrt, Type::F32, x)); }
inline F32 exp2(F32 x) { return F32(emit(Op::Exp2, Type::F32, x)); }
inline F32 log2(F32 x) { return F32(emit(Op::Log2, Type::F32, x)); }
// `fma` may round twice if `Target::is_software`.
inline F64 fma(F64 a, F64 b, F64 c) { return F64(multiply_add(a, b, c)); }
F64 sqrt(Float64 auto x) { return F64(emit(Op::Sqrt, Type::F64, x)); }
}  // namespace native

// Convert between two floats and a word of two float16 values, with `low` in the low 16 bits. Both
// must be exactly representable in float16, except on CUDA, which rounds to nearest.
U32 pack_f16x2(F32 low, F32 high);
std::array<F32, 2> unpack_f16x2(U32 word);
// Like `pack_f16x2`, for bfloat16. Requires sm_80 or later.
U32 pack_bf16x2(F32 low, F32 high);

// Passes a size, stride or offset as a launch parameter, so that a new shape needs no compilation.
U32 add_size_argument(int64_t value);
// Adds a launch parameter whose value the caller supplies in `slot`.
Value add_scalar_argument(Type type, int slot);

// Records `body` once, as a device function of up to four arguments, and emits a call, so repeated
// use does not grow the generated code. `body` may use no kernel value except its arguments.
// With an I64 or U64 argument or result, `body` is inlined.
template <class Body, class... Arguments>
auto function(std::string_view name, const Body& body, const Arguments&... arguments) {
  using Result = std::invoke_result_t<Body, Arguments...>;
  if constexpr (std::same_as<Result, I64> || std::same_as<Result, U64>) return body(arguments...);
  const auto record_body = [&](std::span<const Id> ids) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return body(Arguments(Value(ids[I]))...).get_id();
    }(std::index_sequence_for<Arguments...>{});
  };
  return Result(Value(
      Builder::get_current().emit_call(name, std::array{arguments.get_id()...}, record_body)));
}

}  // namespace treadle::lang
