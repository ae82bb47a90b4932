// Vectors of eight lanes, or on AVX-512 of sixteen if asked for, as the compiler's own vector types.
#include "codegen/include/halves.h"
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#pragma GCC diagnostic ignored "-Wpsabi"

#define DECOMPS_LAMBDA __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define DECOMPS_PRAGMA(text) _Pragma(#text)
// A loop over [0, n) that the compiler unrolls at most `factor` times.
#define UNROLLED_BY(factor, i, n) DECOMPS_PRAGMA(GCC unroll factor) for (int i = 0; i < (n); i++)

namespace decomps {

constexpr int LANES = 8;
template <class T, int L> struct VectorOf {
  typedef T type __attribute__((vector_size(L * sizeof(T))));
};
template <> struct VectorOf<double, LANES> {
  using type = Halves<double>;
};
template <> struct VectorOf<int64_t, LANES> {
  using type = Halves<int64_t>;
};
template <class T, int L = LANES> using Vec = typename VectorOf<T, L>::type;
template <class T, int L = LANES> using Mask = decltype(Vec<T, L>{} < Vec<T, L>{});
using Floats = Vec<float>;
using Ints = Vec<int32_t>;
using Doubles = Vec<double>;
using Longs = Vec<int64_t>;

// The vectors of Inductor's loops. A load of one stalls if narrower stores have just written it.
#ifdef CPU_CAPABILITY_AVX512
constexpr int WIDEST_BYTES = 64;
#else
constexpr int WIDEST_BYTES = 32;
#endif
template <class T> struct WidestOf {
  typedef T type __attribute__((vector_size(WIDEST_BYTES)));
};
template <class T> using Widest = typename WidestOf<T>::type;
template <class T> constexpr int WIDEST_LANES = WIDEST_BYTES / sizeof(T);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int64_t power_of_two_from(int64_t a) { return a <= 1 ? 1 : int64_t(2) << (63 - __builtin_clzll(a - 1)); }

template <class To> DECOMPS_INLINE To read(const void* from) {
  To value;
  std::memcpy((void*)&value, from, sizeof value);
  return value;
}
template <class T, int L = LANES, class Lane> DECOMPS_INLINE Vec<T, L> from_lanes(Lane at) {
  if constexpr (L == 16)
    return Vec<T, L>{at(0), at(1), at(2),  at(3),  at(4),  at(5),  at(6),  at(7),
                     at(8), at(9), at(10), at(11), at(12), at(13), at(14), at(15)};
  else if constexpr (sizeof(T) == 8)
    return {typename Vec<T>::Half{at(0), at(1), at(2), at(3)}, typename Vec<T>::Half{at(4), at(5), at(6), at(7)}};
  else return Vec<T>{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}
template <class T, int L = LANES> DECOMPS_INLINE Vec<T, L> all(T x) {
  return from_lanes<T, L>([=](int) DECOMPS_LAMBDA { return x; });
}
template <class V, class M> DECOMPS_INLINE V keep(M mask, V x) { return (V)((M)x & mask); }
template <class V, class M> DECOMPS_INLINE V choose(M mask, V a, V b) { return mask ? a : b; }
template <class T> DECOMPS_INLINE Halves<T> keep(Longs mask, Halves<T> x) {
  return {keep(mask.low, x.low), keep(mask.high, x.high)};
}
template <class T> DECOMPS_INLINE Halves<T> choose(Longs mask, Halves<T> a, Halves<T> b) {
  return {mask.low < 0 ? a.low : b.low, mask.high < 0 ? a.high : b.high};
}
DECOMPS_INLINE Ints truncated(Floats x) { return __builtin_convertvector(x, Ints); }
DECOMPS_INLINE Ints truncated(Doubles x) {
  typedef int32_t Four __attribute__((vector_size(16)));
  const Four low = __builtin_convertvector(x.low, Four), high = __builtin_convertvector(x.high, Four);
  return Ints{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

}  // namespace decomps
