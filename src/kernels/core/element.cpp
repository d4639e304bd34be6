#include "kernels/core/element.h"

#include <cmath>

#include "base/dtype.h"
#include "treadle/lang/control.h"
#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {

using namespace lang;

namespace {

// Rounds to nearest, ties to even, and clears the lowest `dropped_bit_count` bits.
U32 round_bits(U32 bits, int dropped_bit_count) {
  const uint32_t low_mask = (1U << dropped_bit_count) - 1;
  return (bits + low_mask / 2 + (bits >> dropped_bit_count & 1)) & ~low_mask;
}

F32 round_to_bfloat16(F32 x) {
  return bitcast<F32>(select(isnan(x), 0x7fc00000U, round_bits(bitcast<U32>(x), 16)));
}

F32 round_to_float16(F32 x) {
  constexpr uint32_t min_normal_bits = 0x38800000;  // 2^-14
  constexpr uint32_t overflow_bits = 0x477ff000;    // 65520
  const U32 bits = magnitude_bits(x);
  const U32 subnormal = bitcast<U32>(round(abs(x) * 0x1p24F) * 0x1p-24F);
  const U32 finite = select(bits < min_normal_bits, subnormal, round_bits(bits, 13));
  const U32 special = select(isnan(x), 0x7fc00000U, U32(0x7f800000U));
  return copysign(bitcast<F32>(select(bits < overflow_bits, finite, special)), x);
}

template <class Integer, class Float>
Integer convert_saturating(Float x, DType dtype) {
  using HostFloat = Float::HostType;
  const IntegerInfo range = iinfo(dtype);
  // `range.max` may not be representable as a float, so clamp to the largest float below `limit`.
  const uint64_t half_limit = range.max / 2 + 1;
  const HostFloat limit = 2 * static_cast<HostFloat>(half_limit);
  const Float clamped =
      min(max(x, static_cast<HostFloat>(range.min)), std::nextafter(limit, HostFloat{0}));
  return select(isnan(x), 0, select(x >= limit, range.max, convert<Integer>(clamped)));
}

// Rounds to odd, so that a second rounding to a 16-bit float equals rounding `x` directly.
F32 round_to_odd_float32(F64 x) {
  const F32 nearest = opaque(convert<F32>(x));
  const F64 rounded = convert<F64>(nearest);
  const U32 truncated_bits = bitcast<U32>(nearest) - convert<U32>(abs(rounded) > abs(x));
  return select_bits(isfinite(nearest) && rounded != x, bitcast<F32>(truncated_bits | 1), nearest);
}

// Sign-extends or zero-extends the low bits of `bits`, for an integer `dtype` of 8 or 16 bits.
Value extend_integer(Value bits, DType dtype) {
  if (get_dtype_kind(dtype) == DTypeKind::Unsigned) return U32(bits) & iinfo(dtype).max;
  const int unused_bit_count = 32 - get_bit_width(dtype);
  return bitcast<I32>(bitcast<U32>(bits) << unused_bit_count) >> unused_bit_count;
}

// Unpacks element `element_index` of `word`.
Value extract_element(U32 word, U32 element_index, DType dtype) {
  const U32 bits = word >> (element_index * get_bit_width(dtype));
  if (dtype == float16) return unpack_f16x2(bits)[0];
  if (dtype == bfloat16) return bitcast<F32>(bits << 16);
  return dtype == bool_ ? Value((bits & 0xff) != 0) : extend_integer(bits, dtype);
}

// Packs `values` into one word, the first in the least significant bits.
U32 pack_word(std::span<const Value> values, DType dtype) {
  if (dtype == float16) return pack_f16x2(F32(values[0]), values.size() == 2 ? F32(values[1]) : 0);
  U32 word = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    U32 bits = dtype == bfloat16 ? bitcast<U32>(values[i]) >> 16 : convert<U32>(values[i]);
    if (get_dtype_kind(dtype) == DTypeKind::Signed)
      bits = bits & ((1U << get_bit_width(dtype)) - 1);
    word = word | bits << (i * get_bit_width(dtype));
  }
  return word;
}

template <class Float>
Float compute_next_after(Float x, Float toward, DType dtype) {
  using Bits = BitsOf<Float>;
  const bool is_packed = get_bit_width(dtype) < 32;
  // For a fixed sign, magnitudes are ordered like their bit patterns.
  const Bits bits = bitcast<Bits>(is_packed ? Value(pack_word(Values{x}, dtype)) : x);
  const Bool is_zero = magnitude_bits(x) == 0;
  const Bool is_away_from_zero =
      (Bits(make_order_key(toward)) > Bits(make_order_key(x))) != signbit(x);
  const Bits adjacent_bits = select(is_zero, 1, select(is_away_from_zero, bits + 1, bits - 1));
  const Float adjacent(is_packed ? extract_element(U32(adjacent_bits), 0, dtype)
                                 : bitcast<Float>(adjacent_bits));
  const Float result = select_bits(Bits(make_order_key(x)) == Bits(make_order_key(toward)), toward,
                                   select_bits(is_zero, copysign(adjacent, toward), adjacent));
  return select_bits(isnan(x) || isnan(toward), not_a_number, result);
}

}  // namespace

Type get_compute_type(DType dtype) {
  const bool is_64_bit = get_bit_width(dtype) == 64;
  switch (get_dtype_kind(dtype)) {
    case DTypeKind::Bool: return Type::Bool;
    case DTypeKind::Signed: return is_64_bit ? Type::I64 : Type::I32;
    case DTypeKind::Unsigned: return is_64_bit ? Type::U64 : Type::U32;
    default: return is_64_bit ? Type::F64 : Type::F32;
  }
}

DType get_storage_dtype(Type type) {
  for (const DType dtype : list_dtypes()) {
    if (get_bit_width(dtype) >= 32 && get_compute_type(dtype) == type) return dtype;
  }
  return bool_;
}

Value round_to_dtype(Value value, DType dtype) {
  if (is_integer(dtype) && get_bit_width(dtype) < 32) return extend_integer(value, dtype);
  if (dtype == float16 && target().has_f16_conversion)
    return unpack_f16x2(pack_f16x2(F32(value), 0))[0];
  if (dtype == bfloat16 && target().has_bf16_conversion)
    return bitcast<F32>(pack_bf16x2(0, F32(value)));
  if (dtype == float16) return function("round_to_float16", round_to_float16, F32(value));
  if (dtype == bfloat16) return function("round_to_bfloat16", round_to_bfloat16, F32(value));
  return value;
}

Value cast_to_dtype(Value value, DType dtype) {
  const Type source_type = value.get_type();
  const Type target_type = get_compute_type(dtype);
  if (source_type == target_type) return value;
  if (source_type == Type::F64 && is_floating(dtype) && get_bit_width(dtype) < 32)
    return round_to_odd_float32(F64(value));
  return visit(value, [&]<class T>(T x) -> Value {
    if constexpr (is_float_value<T>) {
      switch (target_type) {
        case Type::Bool: return magnitude_bits(x) != 0;
        case Type::I32: return convert_saturating<I32>(x, dtype);
        case Type::U32: return convert_saturating<U32>(x, dtype);
        case Type::I64: return convert_saturating<I64>(x, dtype);
        case Type::U64: return convert_saturating<U64>(x, dtype);
        default: break;
      }
    }
    if (target_type == Type::Bool) return bitcast<BitsOf<T>>(x) != 0;
    return emit(Op::Convert, target_type, x);
  });
}

Value next_after(Value x, Value toward, DType dtype) {
  if (dtype == float64) return compute_next_after(F64(x), F64(toward), dtype);
  return compute_next_after(F32(x), F32(toward), dtype);
}

Value make_order_key(Value value) {
  return is_64_bit(value.get_type()) ? Value(order_key_64(value)) : order_key(value);
}

Value make_opaque_if_float(Value value) {
  return is_float(value.get_type()) ? emit(Op::Opaque, value.get_type(), value) : value;
}

Value select_exact(const Bool& condition, Value a, Value b) {
  if (a.get_type() == Type::F32) return select_bits(condition, F32(a), F32(b));
  if (a.get_type() == Type::F64) return select_bits(condition, F64(a), F64(b));
  return select(condition, a, b);
}

Values load_elements(int slot, DType dtype, U32 index, int width) {
  const int elements_per_word = std::max(32 / get_bit_width(dtype), 1);
  if (elements_per_word == 1)
    return Pointer::make_input(slot, get_compute_type(dtype), width).load(index);
  if (width == 1) {
    const U32 word(Pointer::make_input(slot, Type::U32).load(index / elements_per_word)[0]);
    return {extract_element(word, index % elements_per_word, dtype)};
  }
  Values values;
  for (const Value word :
       Pointer::make_input(slot, Type::U32, width / elements_per_word).load(index)) {
    for (int i = 0; i < elements_per_word; ++i)
      values.push_back(dtype == float16 ? unpack_f16x2(U32(word)).at(i)
                                        : extract_element(U32(word), i, dtype));
  }
  return values;
}

void store_elements(int slot, DType dtype, U32 index, const Values& values) {
  const int elements_per_word = std::max(32 / get_bit_width(dtype), 1);
  const int width = static_cast<int>(values.size());
  if (elements_per_word == 1)
    return Pointer::make_output(slot, get_compute_type(dtype), width).store(index, values);
  if (width == 1 && dtype == float16 && target().supports_f16_stores)
    return Pointer::make_output(slot, Type::F16).store(index, values);
  if (width == 1 && target().supports_byte_stores)
    return Pointer::make_output(slot, elements_per_word == 2 ? Type::U16 : Type::U8)
        .store(index, {pack_word(values, dtype)});
  if (width == 1) {
    // Other threads write the rest of the word, so update it atomically.
    const Pointer words = Pointer::make_output(slot, Type::U32);
    const U32 shift = index % elements_per_word * get_bit_width(dtype);
    words.atomic_and(index / elements_per_word, ~(U32((1U << get_bit_width(dtype)) - 1) << shift));
    words.atomic_or(index / elements_per_word, pack_word(values, dtype) << shift);
    return;
  }
  Values words;
  for (int i = 0; i < width; i += elements_per_word)
    words.push_back(pack_word(std::span(values).subspan(i, elements_per_word), dtype));
  Pointer::make_output(slot, Type::U32, width / elements_per_word).store(index, words);
}

}  // namespace treadle::kernels
