// Elementwise functions, as the Python array API standard defines them. Arguments broadcast and
// are promoted to a common dtype; any argument may be a scalar.
#pragma once

#include "treadle/array.h"

namespace treadle {

// Arithmetic. Integers wrap, and dividing them by zero gives 0; `divide` gives floats.
Array add(const Array& x1, const Array& x2);
Array subtract(const Array& x1, const Array& x2);
Array multiply(const Array& x1, const Array& x2);
Array divide(const Array& x1, const Array& x2);
Array floor_divide(const Array& x1, const Array& x2);
Array remainder(const Array& x1, const Array& x2);
Array pow(const Array& x1, const Array& x2);
Array maximum(const Array& x1, const Array& x2);
Array minimum(const Array& x1, const Array& x2);
Array copysign(const Array& x1, const Array& x2);
Array nextafter(const Array& x1, const Array& x2);
Array hypot(const Array& x1, const Array& x2);
Array logaddexp(const Array& x1, const Array& x2);
Array positive(const Array& x);
Array negative(const Array& x);
Array abs(const Array& x);
Array sign(const Array& x);
Array square(const Array& x);
Array reciprocal(const Array& x);
Array sqrt(const Array& x);
Array rsqrt(const Array& x);
// x1 * x2 + x3, rounded once.
Array fma(const Array& x1, const Array& x2, const Array& x3);
Array clip(const Array& x, const std::optional<Array>& min = {},
           const std::optional<Array>& max = {});

// Rounding. `round` rounds ties to even.
Array ceil(const Array& x);
Array floor(const Array& x);
Array round(const Array& x);
Array trunc(const Array& x);

// Transcendental functions. Integers give float32.
Array exp(const Array& x);
Array expm1(const Array& x);
Array log(const Array& x);
Array log1p(const Array& x);
Array log2(const Array& x);
Array log10(const Array& x);
Array sin(const Array& x);
Array cos(const Array& x);
Array tan(const Array& x);
Array asin(const Array& x);
Array acos(const Array& x);
Array atan(const Array& x);
Array sinh(const Array& x);
Array cosh(const Array& x);
Array tanh(const Array& x);
Array asinh(const Array& x);
Array acosh(const Array& x);
Array atanh(const Array& x);
Array erf(const Array& x);
Array atan2(const Array& x1, const Array& x2);

// Comparisons and predicates.
Array equal(const Array& x1, const Array& x2);
Array not_equal(const Array& x1, const Array& x2);
Array less(const Array& x1, const Array& x2);
Array less_equal(const Array& x1, const Array& x2);
Array greater(const Array& x1, const Array& x2);
Array greater_equal(const Array& x1, const Array& x2);
Array isfinite(const Array& x);
Array isinf(const Array& x);
Array isnan(const Array& x);
Array signbit(const Array& x);
Array where(const Array& condition, const Array& x1, const Array& x2);

// Logical and bitwise operations.
Array logical_and(const Array& x1, const Array& x2);
Array logical_or(const Array& x1, const Array& x2);
Array logical_xor(const Array& x1, const Array& x2);
Array logical_not(const Array& x);
Array bitwise_and(const Array& x1, const Array& x2);
Array bitwise_or(const Array& x1, const Array& x2);
Array bitwise_xor(const Array& x1, const Array& x2);
Array bitwise_left_shift(const Array& x1, const Array& x2);
Array bitwise_right_shift(const Array& x1, const Array& x2);
Array bitwise_invert(const Array& x);

inline Array operator-(const Array& x) { return negative(x); }
inline Array operator~(const Array& x) { return bitwise_invert(x); }
inline Array operator+(const Array& a, const Array& b) { return add(a, b); }
inline Array operator-(const Array& a, const Array& b) { return subtract(a, b); }
inline Array operator*(const Array& a, const Array& b) { return multiply(a, b); }
inline Array operator/(const Array& a, const Array& b) { return divide(a, b); }
inline Array operator%(const Array& a, const Array& b) { return remainder(a, b); }
inline Array operator&(const Array& a, const Array& b) { return bitwise_and(a, b); }
inline Array operator|(const Array& a, const Array& b) { return bitwise_or(a, b); }
inline Array operator^(const Array& a, const Array& b) { return bitwise_xor(a, b); }
inline Array operator<<(const Array& a, const Array& b) { return bitwise_left_shift(a, b); }
inline Array operator>>(const Array& a, const Array& b) { return bitwise_right_shift(a, b); }
inline Array operator==(const Array& a, const Array& b) { return equal(a, b); }
inline Array operator!=(const Array& a, const Array& b) { return not_equal(a, b); }
inline Array operator<(const Array& a, const Array& b) { return less(a, b); }
inline Array operator<=(const Array& a, const Array& b) { return less_equal(a, b); }
inline Array operator>(const Array& a, const Array& b) { return greater(a, b); }
inline Array operator>=(const Array& a, const Array& b) { return greater_equal(a, b); }
inline Array& operator+=(Array& a, const Array& b) { return a = a + b; }
inline Array& operator-=(Array& a, const Array& b) { return a = a - b; }
inline Array& operator*=(Array& a, const Array& b) { return a = a * b; }
inline Array& operator/=(Array& a, const Array& b) { return a = a / b; }

}  // namespace treadle
