// Floor division and its remainder.
#include "ir/math/helpers.h"

namespace treadle::lang {
namespace {

// Signed division differs between drivers, so it is computed on unsigned magnitudes.
U32 abs_unsigned(I32 x) { return bitcast<U32>(select(x < 0, -x, x)); }

// Whether truncating division of `a` by `b` rounded up: it is inexact and the signs differ.
Bool needs_floor_correction(const Bool& has_remainder, Value a, Value b) {
  const auto get_sign_word = [](Value x) {
    return is_64_bit(x.get_type()) ? bitcast<I32>(get_high_word(x)) : bitcast<I32>(x);
  };
  return has_remainder && (get_sign_word(a) ^ get_sign_word(b)) < 0;
}

template <Float T>
Bool has_smaller_magnitude(T a, T b) {
  return magnitude_bits(a) < magnitude_bits(b);
}

template <Float T>
Bool is_remainder_undefined(T a, T b) {
  return !isfinite(a) || isnan(b) || is_zero(b);
}

// The exact remainder of truncating division, for |a| >= |b|, in units of 2^get_exponent(b) so that
// it is never subnormal. Computed by long division of the significands, eight bits per iteration.
F32 compute_scaled_remainder(F32 a, F32 b) {
  const auto body = [](F32 x, F32 y) {
    Var<U32> residual(get_significand(x));
    Var<U32> remaining_bits(bitcast<U32>(max(get_exponent(x) - get_exponent(y), 0)));
    repeat_until([&] {
      const U32 step = min(*remaining_bits, 8);
      residual = (*residual << step) % get_significand(y);
      remaining_bits = *remaining_bits - step;
      return *remaining_bits == 0;
    });
    return copysign(convert<F32>(*residual) * 0x1p-23F, x);
  };
  return call_function("scaled_remainder", body, a, b);
}

// 30 bits per iteration. Each quotient digit is estimated in floating point, and is off by at
// most 1.
F64 compute_scaled_remainder(F64 a, F64 b) {
  const auto body = [](F64 x, F64 y) {
    const I64 divisor = bitcast<I64>(get_significand(y));
    const F64 reciprocal = divide(1, convert<F64>(divisor));
    Var<I64> residual(bitcast<I64>(get_significand(x)));
    Var<U32> remaining_bits(bitcast<U32>(max(get_exponent(x) - get_exponent(y), 0)));
    repeat_until([&] {
      const U32 step = min(*remaining_bits, 30);
      const U32 digit =
          convert<U32>(convert<F64>(*residual) * reciprocal * convert<F64>(U32(1) << step));
      const I64 difference = (*residual << step) - convert<I64>(digit) * divisor;
      residual =
          difference + select(difference < 0, divisor, select(difference >= divisor, -divisor, 0));
      remaining_bits = *remaining_bits - step;
      return *remaining_bits == 0;
    });
    return copysign(convert<F64>(*residual) * 0x1p-52, x);
  };
  return call_function("scaled_remainder", body, a, b);
}

// x * 2^n, where n is derived from one exponent. For F64, x may be subnormal.
F32 scale_operand(F32 x, I32 n) { return scale_by_power_of_two(x, n); }
F64 scale_operand(F64 x, I32 n) {
  return scale_by_power_of_two(get_mantissa(x), get_exponent(x) + n);
}

// x * 2^get_exponent(y).
F32 scale_by_exponent_of(F32 x, F32 y) { return x * make_power_of_two<F32>(get_exponent(y)); }
F64 scale_by_exponent_of(F64 x, F64 y) { return scale_by_power_of_two(x, get_exponent(y)); }

template <Float T>
T emit_floor_divide(T a, T b) {
  const auto body = [](T x, T y) {
    // NumPy's algorithm, on operands scaled so that the divisor's magnitude is in [1/2, 1).
    const T residual = compute_scaled_remainder(x, y);
    const T multiple = opaque(scale_operand(x, -1 - get_exponent(y))) - 0.5F * residual;
    const T correction = convert<T>(needs_floor_correction(!is_zero(residual), x, y));
    const T estimate = opaque(opaque(divide(multiple, 0.5F * get_mantissa(y))) - correction);
    const T quotient =
        floor(estimate) + convert<T>(isfinite(estimate) && estimate - floor(estimate) > 0.5F);
    const T small_result =
        multiply_by_sign(copysign(convert<T>(needs_floor_correction(!is_zero(x), x, y)), x), y);
    const T undefined = select_bits(is_zero(y) && !is_zero(x) && !isnan(x),
                                    multiply_by_sign(copysign(infinity, x), y), not_a_number);
    return select_bits(is_remainder_undefined(x, y), undefined,
                       select_bits(has_smaller_magnitude(x, y), small_result, quotient));
  };
  return call_function("floor_divide", body, a, b);
}

template <Float T>
T emit_remainder(T a, T b) {
  const auto body = [](T x, T y) {
    const auto correct_sign = [](T residual, T divisor) {
      return select_bits(needs_floor_correction(!is_zero(residual), residual, divisor),
                         residual + divisor, select_bits(is_zero(residual), 0, residual));
    };
    const T large_result =
        scale_by_exponent_of(correct_sign(compute_scaled_remainder(x, y), get_mantissa(y)), y);
    const T residual =
        select_bits(has_smaller_magnitude(x, y), correct_sign(opaque(x), y), large_result);
    return select_bits(is_remainder_undefined(x, y), not_a_number, copysign(residual, y));
  };
  return call_function("remainder", body, a, b);
}

}  // namespace

F32 floor_divide(F32 a, F32 b) { return emit_floor_divide(a, b); }
F64 floor_divide(F64 a, F64 b) { return emit_floor_divide(a, b); }

F32 remainder(F32 a, F32 b) { return emit_remainder(a, b); }
F64 remainder(F64 a, F64 b) { return emit_remainder(a, b); }

I32 floor_divide(I32 a, I32 b) {
  const auto body = [](I32 x, I32 y) {
    const I32 quotient = bitcast<I32>(floor_divide(abs_unsigned(x), abs_unsigned(y)));
    const Bool has_remainder = remainder(abs_unsigned(x), abs_unsigned(y)) != 0;
    return select((x ^ y) < 0, -quotient - convert<I32>(has_remainder), quotient);
  };
  return function("floor_divide_i32", body, a, b);
}

I32 remainder(I32 a, I32 b) {
  const auto body = [](I32 x, I32 y) {
    const I32 magnitude = bitcast<I32>(remainder(abs_unsigned(x), abs_unsigned(y)));
    return select(x < 0, -magnitude, magnitude) +
           select(needs_floor_correction(magnitude != 0, x, y), y, 0);
  };
  return function("remainder_i32", body, a, b);
}

U32 floor_divide(U32 a, U32 b) { return select(b == 0, 0, a / max(b, 1)); }
U32 remainder(U32 a, U32 b) { return a % max(b, 1); }

// The 64-bit operators are emulated, so they are defined for all operands on every device.
I64 floor_divide(I64 a, I64 b) {
  return select(b == 0, 0, a / b - convert<I64>(a % b != 0 && (a ^ b) < 0));
}
I64 remainder(I64 a, I64 b) { return a % b + select(a % b != 0 && (a ^ b) < 0, b, 0); }
U64 floor_divide(U64 a, U64 b) { return select(b == 0, 0, a / b); }
U64 remainder(U64 a, U64 b) { return a % b; }

}  // namespace treadle::lang
