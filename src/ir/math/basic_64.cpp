// Sort keys, minimum and maximum, multiplication, division and square roots, in 64 bits.
#include "treadle/lang/control.h"
#include "treadle/lang/math.h"

namespace treadle::lang {

U64 order_key_64(Value x) {
  constexpr uint64_t sign_bit = uint64_t{1} << 63U;
  if (x.get_type() == Type::I64) return bitcast<U64>(x) ^ sign_bit;
  if (x.get_type() != Type::F64) return U64(x);
  const U64 magnitude = magnitude_bits(F64(x));
  return select(isnan(F64(x)), UINT64_MAX,
                select(signbit(F64(x)), sign_bit - magnitude, sign_bit + magnitude));
}

F64 maximum(F64 a, F64 b) { return select_bits(isnan(a) || isnan(b), not_a_number, max(a, b)); }
F64 minimum(F64 a, F64 b) { return select_bits(isnan(a) || isnan(b), not_a_number, min(a, b)); }

U64 multiply_high(U64 a, U64 b) {
  const U64 middle_sum = (a >> 32) * (b & UINT32_MAX) + ((a & UINT32_MAX) * (b & UINT32_MAX) >> 32);
  const U64 carry_sum = (a & UINT32_MAX) * (b >> 32) + (middle_sum & UINT32_MAX);
  return (a >> 32) * (b >> 32) + (middle_sum >> 32) + (carry_sum >> 32);
}

// The barriers prevent a rewrite to a multiplication by the reciprocal.
F64 divide(F64 a, F64 b) { return opaque(a) / opaque(b); }
F64 sqrt(F64 x) { return opaque(native::sqrt(opaque(x))); }
F64 rsqrt(F64 x) { return divide(1, sqrt(x)); }

}  // namespace treadle::lang
