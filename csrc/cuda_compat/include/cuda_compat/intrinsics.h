// CUDA's intrinsics that HIP lacks, in all versions or in some.
//
// The launcher brings a name into the global namespace only if a file uses it and does not define
// it. Each is a template, so that it loses to HIP's own function where there is one.
#pragma once
#pragma GCC system_header

#include <cuda_compat/lanes.h>

// The launcher finds the names by the spelling `HIPBUILD_NAME(name)`, and `HIPBUILD_SIMD(name,`.
#define HIPBUILD_NAME(name) (name)
#define HIPBUILD_FALLBACK template <class = void> __device__ inline

namespace cuda_compat::intrinsics {

HIPBUILD_FALLBACK void HIPBUILD_NAME(__trap)() { __builtin_trap(); }
HIPBUILD_FALLBACK void HIPBUILD_NAME(__brkpt)() { __builtin_trap(); }
HIPBUILD_FALLBACK unsigned HIPBUILD_NAME(__activemask)() { return ballot(true); }

HIPBUILD_FALLBACK void HIPBUILD_NAME(__syncwarp)() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// CUDA promises a pause between zero and twice the time. One step is about 64 cycles.
HIPBUILD_FALLBACK void HIPBUILD_NAME(__nanosleep)(unsigned nanoseconds) {
  for (unsigned steps = (nanoseconds < 1000000 ? nanoseconds : 1000000) / 64; steps; --steps) {
    __builtin_amdgcn_s_sleep(1);
  }
}

// Loads and stores with a cache hint. Those that bypass L1 in CUDA are volatile, which does so too.
template <class T>
using Word = std::conditional_t<
    alignof(T) % 8 == 0, unsigned long long,
    std::conditional_t<alignof(T) % 4 == 0, unsigned,
                       std::conditional_t<alignof(T) % 2 == 0, unsigned short, unsigned char>>>;

template <class T>
__device__ inline void copy_uncached(T* to, const T* from, bool is_load) {
  typedef Word<T> __attribute__((may_alias)) Piece;
  for (unsigned i = 0; i < sizeof(T) / sizeof(Piece); ++i) {
    if (is_load) {
      reinterpret_cast<Piece*>(to)[i] = reinterpret_cast<const volatile Piece*>(from)[i];
    } else {
      reinterpret_cast<volatile Piece*>(to)[i] = reinterpret_cast<const Piece*>(from)[i];
    }
  }
}

template <class T>
__device__ inline T load_uncached(const T* from) {
  T value;
  copy_uncached(&value, from, true);
  return value;
}

#define HIPBUILD_LOAD template <class T, class... None> __device__ inline T
HIPBUILD_LOAD HIPBUILD_NAME(__ldg)(const T* from, None...) { return *from; }
HIPBUILD_LOAD HIPBUILD_NAME(__ldca)(const T* from, None...) { return *from; }
HIPBUILD_LOAD HIPBUILD_NAME(__ldcs)(const T* from, None...) { return *from; }
HIPBUILD_LOAD HIPBUILD_NAME(__ldlu)(const T* from, None...) { return *from; }
HIPBUILD_LOAD HIPBUILD_NAME(__ldcg)(const T* from, None...) { return load_uncached(from); }
HIPBUILD_LOAD HIPBUILD_NAME(__ldcv)(const T* from, None...) { return load_uncached(from); }

#define HIPBUILD_STORE template <class T> __device__ inline void
HIPBUILD_STORE HIPBUILD_NAME(__stwb)(T* to, std::decay_t<T> value) { *to = value; }
HIPBUILD_STORE HIPBUILD_NAME(__stcs)(T* to, std::decay_t<T> value) { *to = value; }
HIPBUILD_STORE HIPBUILD_NAME(__stcg)(T* to, std::decay_t<T> value) { copy_uncached(to, &value, false); }
HIPBUILD_STORE HIPBUILD_NAME(__stwt)(T* to, std::decay_t<T> value) { copy_uncached(to, &value, false); }

// An operation that is atomic for the device is atomic for a block.
#define HIPBUILD_ATOMIC(name, wider)                                \
  template <class T, class... Values>                               \
  __device__ inline T name(T* address, Values... values) {          \
    return wider(address, static_cast<T>(values)...);               \
  }
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicAdd_block), atomicAdd)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicSub_block), atomicSub)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicMin_block), atomicMin)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicMax_block), atomicMax)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicAnd_block), atomicAnd)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicOr_block), atomicOr)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicXor_block), atomicXor)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicInc_block), atomicInc)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicDec_block), atomicDec)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicExch_block), atomicExch)
HIPBUILD_ATOMIC(HIPBUILD_NAME(atomicCAS_block), atomicCAS)

// Element `i` of a word that is packed with values of type T.
template <class T>
__device__ inline int element(unsigned word, int i) {
  return static_cast<T>(word >> (8 * sizeof(T) * i));
}

template <class A, class B>
__device__ inline unsigned dot(unsigned a, unsigned b, unsigned sum) {
  for (unsigned i = 0; i < 4 / sizeof(A); ++i) sum += element<A>(a, i) * element<B>(b, i);
  return sum;
}

#define HIPBUILD_DOT(name, A, shift)                                        \
  HIPBUILD_FALLBACK int name(int a, int b, int sum) {                       \
    return dot<signed A, signed char>(a, b >> shift, sum);                  \
  }                                                                         \
  HIPBUILD_FALLBACK unsigned name(unsigned a, unsigned b, unsigned sum) {   \
    return dot<unsigned A, unsigned char>(a, b >> shift, sum);              \
  }
HIPBUILD_DOT(HIPBUILD_NAME(__dp4a), char, 0)
HIPBUILD_DOT(HIPBUILD_NAME(__dp2a_lo), short, 0)
HIPBUILD_DOT(HIPBUILD_NAME(__dp2a_hi), short, 16)

template <class T, class Operator>
__device__ inline unsigned for_each_element(unsigned a, unsigned b, Operator op) {
  unsigned result = 0;
  for (unsigned i = 0; i < 4 / sizeof(T); ++i) {
    const std::make_unsigned_t<T> bits = op(element<T>(a, i), element<T>(b, i));
    result |= static_cast<unsigned>(bits) << (8 * sizeof(T) * i);
  }
  return result;
}

template <class T>
__device__ inline int saturate(int value) {
  const int count = 1 << 8 * sizeof(T), low = std::is_signed<T>::value ? -count / 2 : 0;
  return value < low ? low : value < low + count ? value : low + count - 1;
}

// Define name2 for halfwords and name4 for bytes.
#define HIPBUILD_PACKED(name, Element, expression)                                   \
  HIPBUILD_FALLBACK unsigned (name)(unsigned x, unsigned y) {                        \
    using T = Element;                                                               \
    return for_each_element<T>(x, y, [](int a, int b) -> int { return expression; }); \
  }
#define HIPBUILD_SIMD(name, sign, expression)      \
  HIPBUILD_PACKED(name##2, sign short, expression) \
  HIPBUILD_PACKED(name##4, sign char, expression)

HIPBUILD_SIMD(__vadd, unsigned, a + b)
HIPBUILD_SIMD(__vsub, unsigned, a - b)
HIPBUILD_SIMD(__vaddss, signed, saturate<T>(a + b))
HIPBUILD_SIMD(__vaddus, unsigned, saturate<T>(a + b))
HIPBUILD_SIMD(__vsubss, signed, saturate<T>(a - b))
HIPBUILD_SIMD(__vsubus, unsigned, saturate<T>(a - b))
HIPBUILD_SIMD(__vabsdiffs, signed, a < b ? b - a : a - b)
HIPBUILD_SIMD(__vabsdiffu, unsigned, a < b ? b - a : a - b)
HIPBUILD_SIMD(__vavgu, unsigned, (a + b + 1) / 2)
HIPBUILD_SIMD(__vhaddu, unsigned, (a + b) / 2)
HIPBUILD_SIMD(__vmaxs, signed, a < b ? b : a)
HIPBUILD_SIMD(__vmaxu, unsigned, a < b ? b : a)
HIPBUILD_SIMD(__vmins, signed, a < b ? a : b)
HIPBUILD_SIMD(__vminu, unsigned, a < b ? a : b)
HIPBUILD_SIMD(__vcmpeq, unsigned, -(a == b))
HIPBUILD_SIMD(__vcmpne, unsigned, -(a != b))
HIPBUILD_SIMD(__vcmpges, signed, -(a >= b))
HIPBUILD_SIMD(__vcmpgeu, unsigned, -(a >= b))
HIPBUILD_SIMD(__vcmpgts, signed, -(a > b))
HIPBUILD_SIMD(__vcmpgtu, unsigned, -(a > b))
HIPBUILD_SIMD(__vcmples, signed, -(a <= b))
HIPBUILD_SIMD(__vcmpleu, unsigned, -(a <= b))
HIPBUILD_SIMD(__vcmplts, signed, -(a < b))
HIPBUILD_SIMD(__vcmpltu, unsigned, -(a < b))

// CUDA's C++ API takes a kernel where HIP's takes only a void pointer.
#ifdef __HIP__
template <class... Parameters>
inline hipError_t HIPBUILD_NAME(hipFuncSetAttribute)(void (*kernel)(Parameters...),
                                                 hipFuncAttribute attribute, int value) {
  return ::hipFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <class... Parameters>
inline hipError_t HIPBUILD_NAME(hipFuncSetCacheConfig)(void (*kernel)(Parameters...), hipFuncCache_t config) {
  return ::hipFuncSetCacheConfig(reinterpret_cast<const void*>(kernel), config);
}

template <class... Parameters>
inline hipError_t HIPBUILD_NAME(hipFuncGetAttributes)(hipFuncAttributes* attributes,
                                                  void (*kernel)(Parameters...)) {
  return ::hipFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
#endif

}  // namespace cuda_compat::intrinsics
