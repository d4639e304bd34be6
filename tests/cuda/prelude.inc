// CUDA C++ built-ins, implemented for the host compiler.
#include "interface.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx emulator::get_thread_index()
#define blockIdx emulator::get_block_index()
#define blockDim emulator::get_block_dim()
#define gridDim emulator::get_grid_dim()
#define __syncthreads() emulator::sync_threads(__LINE__)
#define __shfl_xor_sync(...) emulator::shuffle(__LINE__, __VA_ARGS__)
#define __cvta_generic_to_shared(pointer) \
  emulator::Word((const char*)(pointer) - emulator::get_shared_memory())

#define VECTORS(name, T)                                                    \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                        \
  struct name##3 { T x, y, z; };                                            \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(ushort, unsigned short)
VECTORS(uchar, unsigned char)

#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __int_as_float(x) __builtin_bit_cast(float, int(x))
#define fabsf __builtin_fabsf
#define floorf __builtin_floorf
#define ceilf __builtin_ceilf
#define truncf __builtin_truncf
#define rintf __builtin_rintf
#define fmaf __builtin_fmaf
#define sqrtf __builtin_sqrtf
#define copysignf __builtin_copysignf
#define fabs __builtin_fabs
#define floor __builtin_floor
#define ceil __builtin_ceil
#define trunc __builtin_trunc
#define rint __builtin_rint
#define fma __builtin_fma
#define sqrt __builtin_sqrt
#define __popc __builtin_popcount

inline float fminf(float a, float b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
inline float fmaxf(float a, float b) { return -fminf(-a, -b); }
inline double fmin(double a, double b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
inline double fmax(double a, double b) { return -fmin(-a, -b); }
inline int __double2loint(double x) { return int(__builtin_bit_cast(emulator::Word, x)); }
inline int __double2hiint(double x) { return int(__builtin_bit_cast(emulator::Word, x) >> 32); }
inline double __hiloint2double(int high, int low) {
  return __builtin_bit_cast(double, emulator::Word(unsigned(high)) << 32 | unsigned(low));
}
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::Word(a) * b >> 32; }
inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : int(fmaxf(x, -0x1p31f)); }
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : unsigned(fmaxf(x, 0)); }

// One thread runs at a time, so every access is atomic.
#define ATOMIC(name, T, result) inline T name(T* p, T b) { const T a = *p; *p = result; return a; }
#define INTEGERS(T)                                \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a < b ? b : a; } \
  ATOMIC(atomicAnd, T, a & b)                      \
  ATOMIC(atomicOr, T, a | b)                       \
  ATOMIC(atomicMin, T, min(a, b))                  \
  ATOMIC(atomicMax, T, max(a, b))                  \
  ATOMIC(atomicExch, T, b)                         \
  ATOMIC(atomicAdd, T, a + b)
INTEGERS(int)
INTEGERS(unsigned)
ATOMIC(atomicAdd, float, a + b)

// Defined by the linker: the start and end addresses of this shared object.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace emulator {

template <class T>
T shuffle(int line, unsigned member_mask, T value, unsigned mask) {
  return __builtin_bit_cast(T, shuffle_xor(line, member_mask, __builtin_bit_cast(unsigned, value), mask));
}

// Convert an asm operand to a Word, one macro per constraint letter.
#define emulator_output(...) emulator::Word(&(__VA_ARGS__))
#define emulator_f(...) emulator::Word(__float_as_uint((__VA_ARGS__)))
#define emulator_h(...) emulator::Word(__builtin_bit_cast(unsigned short, (__VA_ARGS__)))
#define emulator_r(...) emulator::Word(__builtin_bit_cast(unsigned, (__VA_ARGS__)))
#define emulator_l(...) __builtin_bit_cast(emulator::Word, (__VA_ARGS__))
#define emulator_n(...) emulator::Word(__VA_ARGS__)

template <auto kernel, class = decltype(kernel)>
struct KernelInvoker;

template <auto kernel, class... Arguments>
struct KernelInvoker<kernel, void (*)(Arguments...)> {
  static constexpr unsigned bytes[] = {sizeof(Arguments)..., 0};

  template <int... i>
  [[gnu::no_sanitize_address]] static void unpack_and_call(void* const* arguments) {
    kernel(*static_cast<Arguments*>(arguments[i])...);
  }
  static constexpr auto call = unpack_and_call<__integer_pack(int(sizeof...(Arguments)))...>;
};

}  // namespace emulator
