// CUDA's less common arithmetic functions. They follow the rules at the top of intrinsics.h.
// The launcher force-includes this header in a file that calls one of them.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime.h>
// The runtime's header must come first, since it may include this one.
#include <cuda_compat/intrinsics.h>

struct __half2;

namespace cuda_compat::intrinsics {

#define HIPBUILD_MIN_MAX(smaller, larger, T)                      \
  HIPBUILD_FALLBACK T smaller(T a, T b) { return a < b ? a : b; } \
  HIPBUILD_FALLBACK T larger(T a, T b) { return a < b ? b : a; }
HIPBUILD_MIN_MAX(HIPBUILD_NAME(umin), HIPBUILD_NAME(umax), unsigned)
HIPBUILD_MIN_MAX(HIPBUILD_NAME(llmin), HIPBUILD_NAME(llmax), long long)
HIPBUILD_MIN_MAX(HIPBUILD_NAME(ullmin), HIPBUILD_NAME(ullmax), unsigned long long)

// CUDA's is an approximation. Being more precise is harmless.
HIPBUILD_FALLBACK float HIPBUILD_NAME(__tanhf)(float x) { return tanhf(x); }

template <class T>
__device__ inline unsigned word_of(const T& packed) {
  static_assert(sizeof(T) == sizeof(unsigned));
  unsigned word;
  __builtin_memcpy(&word, &packed, sizeof word);
  return word;
}

HIPBUILD_FALLBACK int HIPBUILD_NAME(__dp4a)(char4 a, char4 b, int sum) {
  return dot<signed char, signed char>(word_of(a), word_of(b), sum);
}
HIPBUILD_FALLBACK unsigned HIPBUILD_NAME(__dp4a)(uchar4 a, uchar4 b, unsigned sum) {
  return dot<unsigned char, unsigned char>(word_of(a), word_of(b), sum);
}

// Choose between the bits of two halves. Unlike HIP's __hmax, CUDA puts -0 before +0.
__device__ inline int choose_half(int a, int b, bool wants_larger) {
  const auto is_nan = [](int bits) { return (bits & 0x7fff) > 0x7c00; };
  const auto order = [](int bits) { return bits < 0 ? bits ^ 0x7fff : bits; };
  if (is_nan(a)) return is_nan(b) ? 0x7fff : b;
  return !is_nan(b) && (order(a) < order(b)) == wants_larger ? b : a;
}

#define HIPBUILD_HALF2(name, wants_larger)                                           \
  template <class T, std::enable_if_t<std::is_same<T, __half2>::value, int> = 0>     \
  __device__ inline T name(T x, T y) {                                               \
    const auto choose = [](int a, int b) { return choose_half(a, b, wants_larger); }; \
    const unsigned word = for_each_element<short>(word_of(x), word_of(y), choose);   \
    __builtin_memcpy(static_cast<void*>(&x), &word, sizeof word);                    \
    return x;                                                                        \
  }
HIPBUILD_HALF2(HIPBUILD_NAME(__hmin2), false)
HIPBUILD_HALF2(HIPBUILD_NAME(__hmax2), true)

// A half is rounded away from zero.
HIPBUILD_SIMD(__vavgs, signed, (a + b + (a + b < 0 ? -1 : 1)) / 2)
HIPBUILD_SIMD(__vseteq, unsigned, a == b)
HIPBUILD_SIMD(__vsetne, unsigned, a != b)
HIPBUILD_SIMD(__vsetges, signed, a >= b)
HIPBUILD_SIMD(__vsetgeu, unsigned, a >= b)
HIPBUILD_SIMD(__vsetgts, signed, a > b)
HIPBUILD_SIMD(__vsetgtu, unsigned, a > b)
HIPBUILD_SIMD(__vsetles, signed, a <= b)
HIPBUILD_SIMD(__vsetleu, unsigned, a <= b)
HIPBUILD_SIMD(__vsetlts, signed, a < b)
HIPBUILD_SIMD(__vsetltu, unsigned, a < b)

#define HIPBUILD_PACKED_UNARY(name, T, expression)                                \
  HIPBUILD_FALLBACK unsigned (name)(unsigned x) {                                 \
    using Element = T;                                                            \
    return for_each_element<T>(x, 0, [](int a, int) -> int { return expression; }); \
  }
#define HIPBUILD_SIMD_UNARY(name, expression)       \
  HIPBUILD_PACKED_UNARY(name##2, short, expression) \
  HIPBUILD_PACKED_UNARY(name##4, signed char, expression)
HIPBUILD_SIMD_UNARY(__vabs, a < 0 ? -a : a)
HIPBUILD_SIMD_UNARY(__vabsss, saturate<Element>(a < 0 ? -a : a))
HIPBUILD_SIMD_UNARY(__vneg, -a)
HIPBUILD_SIMD_UNARY(__vnegss, saturate<Element>(-a))

// The sum of the elements' absolute differences.
#define HIPBUILD_SIMD_SUM(name, difference)                                     \
  HIPBUILD_FALLBACK unsigned (name##2)(unsigned a, unsigned b) {                \
    return dot<unsigned short, unsigned short>(difference##2(a, b), 0x10001, 0); \
  }                                                                             \
  HIPBUILD_FALLBACK unsigned (name##4)(unsigned a, unsigned b) {                \
    return dot<unsigned char, unsigned char>(difference##4(a, b), 0x1010101, 0); \
  }
HIPBUILD_SIMD_SUM(__vsads, __vabsdiffs)
HIPBUILD_SIMD_SUM(__vsadu, __vabsdiffu)

}  // namespace cuda_compat::intrinsics

#ifdef HIPBUILD_ARITHMETIC
using HIPBUILD_ARITHMETIC;
#endif
