// Load, store and conversion of each dtype. Kernels compute in 32 or 64 bits. WGSL has no byte
// addressing and optional f16, so 8-bit and 16-bit dtypes are packed into 32-bit words explicitly.
#pragma once

#include "treadle/dtype.h"
#include "treadle/lang/value.h"

namespace treadle::kernels {

using lang::Bool;
using lang::F32;
using lang::F64;
using lang::I32;
using lang::I64;
using lang::U32;
using lang::U64;
using lang::Value;
using lang::Values;

// Elements per vectorized access, which requires contiguous and aligned elements.
inline constexpr int vector_width = 4;
// A buffer's size must be a multiple of this, since its last vector may extend past its elements.
inline constexpr int max_vector_bytes = 8 * vector_width;

lang::Type get_compute_type(DType dtype);
// The 32-bit or 64-bit dtype that holds a computed value exactly.
DType get_storage_dtype(lang::Type type);

// Rounds (floats) or wraps (integers) a value of the compute type to one representable in `dtype`.
Value round_to_dtype(Value value, DType dtype);
// Converts to the compute type of `dtype`. Float to integer saturates, and maps NaN to 0.
Value cast_to_dtype(Value value, DType dtype);

// The next value after `x` in the direction of `toward` that the floating-point `dtype` represents.
Value next_after(Value x, Value toward, DType dtype);

// `order_key` or `order_key_64`, by the size of `value`.
Value make_order_key(Value value);

// `opaque` and `select_bits` if the values are floats; otherwise the identity and `select`.
Value make_opaque_if_float(Value value);
Value select_exact(const Bool& condition, Value a, Value b);

// `width` is 1 or `vector_width`, and `index` is in units of `width` elements. Stored `values`
// must already be rounded by `round_to_dtype`.
Values load_elements(int slot, DType dtype, U32 index, int width);
void store_elements(int slot, DType dtype, U32 index, const Values& values);

}  // namespace treadle::kernels
