// Vectors of eight lanes. Everything that is specific to an instruction set is here, beside a portable version.
#include "codegen/include/halves.h"
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
#include <immintrin.h>
#define DECOMPS_X86 1
#endif
#pragma GCC diagnostic ignored "-Wpsabi"

#define DECOMPS_LAMBDA __attribute__((always_inline))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define DECOMPS_PRAGMA(text) _Pragma(#text)
// A loop over [0, n) that the compiler unrolls at most `factor` times.
#define UNROLLED_BY(factor, i, n) DECOMPS_PRAGMA(GCC unroll factor) for (int i = 0; i < (n); i++)

namespace decomps {

constexpr int LANES = 8;
template <class T> struct VectorOf {
  typedef T type __attribute__((vector_size(LANES * sizeof(T))));
};
template <> struct VectorOf<double> {
  using type = Halves<double>;
};
template <> struct VectorOf<int64_t> {
  using type = Halves<int64_t>;
};
template <class T> using Vec = typename VectorOf<T>::type;
template <class T> using Mask = decltype(Vec<T>{} < Vec<T>{});
using Floats = Vec<float>;
using Ints = Vec<int32_t>;
using Doubles = Vec<double>;
using Longs = Vec<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int64_t power_of_two_from(int64_t a) { return a <= 1 ? 1 : int64_t(2) << (63 - __builtin_clzll(a - 1)); }

template <class To> DECOMPS_INLINE To read(const void* from) {
  To value;
  std::memcpy((void*)&value, from, sizeof value);
  return value;
}
template <class T, class Lane> DECOMPS_INLINE Vec<T> from_lanes(Lane at) {
  if constexpr (sizeof(T) == 8)
    return {typename Vec<T>::Half{at(0), at(1), at(2), at(3)}, typename Vec<T>::Half{at(4), at(5), at(6), at(7)}};
  else return Vec<T>{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}
template <class T> DECOMPS_INLINE Vec<T> all(T x) {
  return from_lanes<T>([=](int) DECOMPS_LAMBDA { return x; });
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

template <int Bytes> DECOMPS_INLINE void prefetch(const void* at) {
  UNROLLED(line, ceil_div(Bytes, 64)) __builtin_prefetch((const char*)at + 64 * line);
}

// A long walk through memory calls `walk_ahead` on the bytes it has reached, to request their share of the next block.
// A core fetches several distant streams about twice as fast as one, so the block is requested in four parts at once.
constexpr int64_t WALK_STEP = 256;
DECOMPS_INLINE void walk_ahead(const void* at, int64_t bytes = WALK_STEP) {
  constexpr uintptr_t BLOCK = 65536, PARTS = WALK_STEP / 64;
  if (bytes < WALK_STEP && int64_t(uintptr_t(at) % WALK_STEP) >= bytes) return;  // short rows share a step
  for (int64_t done = 0; done < bytes; done += WALK_STEP) {
    const uintptr_t now = uintptr_t(at) + done, first = (now & -BLOCK) + BLOCK + now % BLOCK / PARTS;
    UNROLLED(part, int(PARTS)) __builtin_prefetch((const void*)(first + part * (BLOCK / PARTS)), 0, 2);
  }
}

// Requests `rows` runs of memory, a slice for each call. A loop that only computes calls it, so that the loop after it,
// which only loads, does not wait.
struct Fetcher {
  const char* at = nullptr;
  int64_t rows = 0, pitch = 0, slice = 0;

  Fetcher() = default;
  template <class S>
  Fetcher(const S* first, int64_t rows, int64_t pitch, int64_t length, int64_t calls)
      : at((const char*)first), rows(rows), pitch(pitch * sizeof(S)), slice(ceil_div(length * sizeof(S), calls)) {}
  DECOMPS_INLINE void operator()() {
    for (int64_t row = 0; row < rows; row++) {
      for (int64_t done = 0; done < slice; done += 64) __builtin_prefetch(at + row * pitch + done, 0, 2);
    }
    at += slice;
  }
};

// Portable versions. `at_least` and `at_most` turn a NaN into the bound.

template <class V> DECOMPS_INLINE V mad(V a, V b, V c) { return a * b + c; }
template <class V> DECOMPS_INLINE V at_least(V x, V bound) { return choose(x > bound, x, bound); }
template <class V> DECOMPS_INLINE V at_most(V x, V bound) { return choose(x < bound, x, bound); }
template <class V> DECOMPS_INLINE V round_down(V x) {
  UNROLLED(l, LANES) x[l] = std::floor(x[l]);
  return x;
}
template <class V> DECOMPS_INLINE V round_to_even(V x) {
  UNROLLED(l, LANES) x[l] = std::nearbyint(x[l]);
  return x;
}
template <class M> DECOMPS_INLINE int lanes_set(M mask) {
  int bits = 0;
  UNROLLED(l, LANES) bits |= (mask[l] != 0) << l;
  return bits;
}
template <class V> DECOMPS_INLINE void transpose(V* v) {
  V t[LANES];
  UNROLLED(i, LANES)
    UNROLLED(l, LANES) t[i][l] = v[l][i];
  UNROLLED(i, LANES) v[i] = t[i];
}
// Lane l of the result is v[lanes[l]].
template <class V> DECOMPS_INLINE V permute(V v, Ints lanes) {
  V picked;
  UNROLLED(l, LANES) picked[l] = v[lanes[l]];
  return picked;
}
// Lane l of the result is the sum of v[l].
template <class V> DECOMPS_INLINE V sum_each(const V* v) {
  V sums = {};
  UNROLLED(l, LANES)
    UNROLLED(i, LANES) sums[l] += v[l][i];
  return sums;
}

template <class T, class S> struct Convert {
  static DECOMPS_INLINE Vec<T> load(const S* from) {
    if constexpr (!std::is_same_v<T, S>) return from_lanes<T>([&](int l) DECOMPS_LAMBDA { return T(from[l]); });
    else if constexpr (sizeof(T) == 8)
      return {read<typename Vec<T>::Half>(from), read<typename Vec<T>::Half>(from + 4)};
    else return read<Vec<T>>(from);
  }
  // out[i][l] = from[offsets[l] + i], reading nothing else.
  template <int N, class Offset> static DECOMPS_INLINE void runs(const S* from, const Offset* offsets, Vec<T>* out) {
    UNROLLED(i, N) out[i] = from_lanes<T>([&](int l) DECOMPS_LAMBDA { return T(from[offsets[l] + i]); });
  }
};

#ifdef DECOMPS_X86
constexpr int TO_EVEN = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

// Inductor compiles with contraction off, so fused multiply-adds are spelled out.
DECOMPS_INLINE float mad(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DECOMPS_INLINE Floats mad(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
DECOMPS_INLINE Doubles mad(Doubles a, Doubles b, Doubles c) {
  return {_mm256_fmadd_pd(a.low, b.low, c.low), _mm256_fmadd_pd(a.high, b.high, c.high)};
}
DECOMPS_INLINE Floats at_least(Floats x, Floats bound) { return _mm256_max_ps(x, bound); }
DECOMPS_INLINE Floats at_most(Floats x, Floats bound) { return _mm256_min_ps(x, bound); }
DECOMPS_INLINE Floats round_down(Floats x) { return _mm256_floor_ps(x); }
DECOMPS_INLINE Floats round_to_even(Floats x) { return _mm256_round_ps(x, TO_EVEN); }
DECOMPS_INLINE int lanes_set(Ints mask) { return _mm256_movemask_ps((Floats)mask); }
DECOMPS_INLINE Doubles round_down(Doubles x) { return {_mm256_floor_pd(x.low), _mm256_floor_pd(x.high)}; }
DECOMPS_INLINE Doubles round_to_even(Doubles x) {
  return {_mm256_round_pd(x.low, TO_EVEN), _mm256_round_pd(x.high, TO_EVEN)};
}
DECOMPS_INLINE int lanes_set(Longs mask) {
  return _mm256_movemask_pd((__m256d)mask.low) | _mm256_movemask_pd((__m256d)mask.high) << 4;
}
DECOMPS_INLINE Floats permute(Floats v, Ints lanes) { return _mm256_permutevar8x32_ps(v, (__m256i)lanes); }
DECOMPS_INLINE Ints permute(Ints v, Ints lanes) { return (Ints)permute((Floats)v, lanes); }

// Transposes the lower halves of four vectors, and their upper halves.
DECOMPS_INLINE void transpose_halves(Floats* v) {
  const Floats a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpackhi_ps(v[0], v[1]);
  const Floats c = _mm256_unpacklo_ps(v[2], v[3]), d = _mm256_unpackhi_ps(v[2], v[3]);
  v[0] = _mm256_shuffle_ps(a, c, 0x44), v[1] = _mm256_shuffle_ps(a, c, 0xee);
  v[2] = _mm256_shuffle_ps(b, d, 0x44), v[3] = _mm256_shuffle_ps(b, d, 0xee);
}
DECOMPS_INLINE void transpose(Floats* v) {
  transpose_halves(v), transpose_halves(v + 4);
  UNROLLED(i, 4) {
    const Floats low = _mm256_permute2f128_ps(v[i], v[i + 4], 0x20);
    v[i + 4] = _mm256_permute2f128_ps(v[i], v[i + 4], 0x31), v[i] = low;
  }
}
DECOMPS_INLINE Floats sum_pairs(Floats a, Floats b) {
  return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}
DECOMPS_INLINE Floats sum_each(const Floats* v) {
  const Floats a = sum_pairs(sum_pairs(v[0], v[1]), sum_pairs(v[2], v[3]));
  const Floats b = sum_pairs(sum_pairs(v[4], v[5]), sum_pairs(v[6], v[7]));
  return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
}

// N consecutive 32-bit words from each of eight addresses. Plain loads and shuffles beat hardware gathers.
template <int N, class Address> DECOMPS_INLINE void load_words(Address at, Floats* out) {
  UNROLLED(block, N / 4) {
    UNROLLED(l, 4)
      out[4 * block + l] = _mm256_loadu2_m128((const float*)at(l + 4) + 4 * block, (const float*)at(l) + 4 * block);
    transpose_halves(out + 4 * block);
  }
  if constexpr (N % 4 >= 2) {
    auto pair = [&](int l) DECOMPS_LAMBDA { return _mm256_set1_pd(read<double>(at(l) + N / 4 * 16)); };
    auto four = [&](int l) DECOMPS_LAMBDA {
      return (Floats)_mm256_blend_pd(_mm256_blend_pd(pair(l), pair(l + 1), 2),
                                     _mm256_blend_pd(pair(l + 4), pair(l + 5), 8), 12);
    };
    const Floats a = four(0), b = four(2);
    out[N / 4 * 4] = _mm256_shuffle_ps(a, b, 0x88), out[N / 4 * 4 + 1] = _mm256_shuffle_ps(a, b, 0xdd);
  }
  if constexpr (N % 2) {
    auto one = [&](int l) DECOMPS_LAMBDA { return _mm256_set1_ps(read<float>(at(l) + 4 * (N - 1))); };
    auto two = [&](int l) DECOMPS_LAMBDA { return _mm256_blend_ps(one(l), one(l + 1), 0xaa); };
    out[N - 1] = _mm256_blend_ps(_mm256_blend_ps(two(0), two(2), 0xcc), _mm256_blend_ps(two(4), two(6), 0xcc), 0xf0);
  }
}

template <class T, class S> struct ConvertTo32Bits {
  // From each lane's low bits.
  static DECOMPS_INLINE Vec<T> widen(Vec<uint32_t> bits) {
    if constexpr (sizeof(S) == 4) return (Vec<T>)bits;
    else if constexpr (std::is_integral_v<T>) return (Vec<T>)(bits & 0xff);
    else if constexpr (sizeof(S) == 1) return _mm256_cvtepi32_ps((__m256i)(bits & 0xff));
    else if constexpr (std::is_same_v<S, int16_t>) return _mm256_cvtepi32_ps((__m256i)((Ints)(bits << 16) >> 16));
    else if constexpr (std::is_same_v<S, uint16_t>) return _mm256_cvtepi32_ps((__m256i)(bits & 0xffff));
    else if constexpr (std::is_same_v<S, c10::BFloat16>) return (Floats)(bits << 16);
    else {
      const __m256i low = (__m256i)(bits & 0xffff);
      return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
    }
  }
  static DECOMPS_INLINE Vec<T> load(const S* from) {
    if constexpr (sizeof(S) == 4) return read<Vec<T>>(from);
    else if constexpr (sizeof(S) == 1)
      return __builtin_convertvector((Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)), Vec<T>);
    else if constexpr (std::is_same_v<S, c10::Half>) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
    else return widen((Vec<uint32_t>)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)));
  }
  template <int N, class Offset> static DECOMPS_INLINE void runs(const S* from, const Offset* offsets, Vec<T>* out) {
    constexpr int BYTES = N * sizeof(S), WHOLE = BYTES / 4;
    // A run's last bytes are read as one word that overlaps the one before, or as a shorter integer.
    constexpr int TAIL = WHOLE ? BYTES - 4 : 0;
    auto at = [&](int l) DECOMPS_LAMBDA { return (const char*)(from + offsets[l]); };
    Floats words[WHOLE + 1];
    load_words<WHOLE>(at, words);
    if constexpr (BYTES < 4) {
      auto part = [&](int l) DECOMPS_LAMBDA -> int32_t {
        if constexpr (BYTES == 1) return read<uint8_t>(at(l));
        else return read<uint16_t>(at(l)) | (BYTES == 3 ? read<uint8_t>(at(l) + 2) << 16 : 0);
      };
      words[0] = (Floats)Ints{part(0), part(1), part(2), part(3), part(4), part(5), part(6), part(7)};
    } else if constexpr (BYTES % 4) {
      load_words<1>([&](int l) DECOMPS_LAMBDA { return at(l) + TAIL; }, words + WHOLE);
    }
    UNROLLED(i, N) {
      const int byte = i * sizeof(S), word = byte / 4;
      out[i] = widen((Vec<uint32_t>)words[word] >> 8 * (word < WHOLE ? byte % 4 : byte - TAIL));
    }
  }
};
template <class S> struct Convert<float, S> : ConvertTo32Bits<float, S> {};
template <> struct Convert<int32_t, uint8_t> : ConvertTo32Bits<int32_t, uint8_t> {};
#endif

template <class T, class S> DECOMPS_INLINE Vec<T> load(const S* from) { return Convert<T, S>::load(from); }
template <class T> DECOMPS_INLINE void store(T* to, Vec<T> v) {
  if constexpr (sizeof(T) == 8) std::memcpy(to, &v.low, sizeof v.low), std::memcpy(to + 4, &v.high, sizeof v.high);
  else std::memcpy(to, &v, sizeof v);
}

DECOMPS_INLINE void store_widened(int64_t* to, Ints v) {
#ifdef DECOMPS_X86
  _mm256_storeu_si256((__m256i*)to, _mm256_cvtepi32_epi64(_mm256_castsi256_si128((__m256i)v)));
  _mm256_storeu_si256((__m256i*)to + 1, _mm256_cvtepi32_epi64(_mm256_extracti128_si256((__m256i)v, 1)));
#else
  UNROLLED(l, LANES) to[l] = v[l];
#endif
}

DECOMPS_INLINE Ints load_narrowed(const int64_t* from) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps(read<Floats>(from), read<Floats>(from + 4), 0x88),
                                        0xd8);
#else
  return load<int32_t>(from);
#endif
}

// The first `count` lanes only; the others load as zero.
template <class T, class S> DECOMPS_INLINE Vec<T> load(const S* from, int64_t count) {
  if (count >= LANES) return load<T>(from);
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<T, float> && std::is_same_v<S, float>) {
    if (__builtin_constant_p(count) && count == 4) return _mm256_insertf128_ps(Floats{}, _mm_loadu_ps(from), 0);
    return _mm256_maskload_ps(from, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
  }
#endif
  Vec<T> v = {};
  for (int l = 0; l < count; l++) v[l] = T(read<S>(from + l));
  return v;
}
template <class T> DECOMPS_INLINE void store(T* to, Vec<T> v, int64_t count) {
  if (count >= LANES) return store(to, v);
  UNROLLED(l, LANES - 1)
    if (l < count) to[l] = v[l];
}
template <class T> DECOMPS_INLINE void fill(T* to, int64_t count, T value) {
  for (int64_t i = 0; i < count; i += LANES) store(to + i, all(value), count - i);
}

// Lane l of the result is element `at(l)`, a constant, of N vectors laid end to end.
template <int N, class T, class At> DECOMPS_INLINE Vec<T> pick_lanes(const Vec<T>* v, At at) {
  const Ints lanes = from_lanes<int32_t>(at) & (LANES - 1);
  const Vec<T> sources = from_lanes<T>([&](int l) DECOMPS_LAMBDA { return T(at(l) / LANES); });
  Vec<T> picked = permute(v[0], lanes);
  UNROLLED(n, N - 1) picked = choose(sources == T(n + 1), permute(v[n + 1], lanes), picked);
  return picked;
}
// From `count` groups of N values to N rows. Both sides have room for a last, whole vector of groups.
template <int N, class T> DECOMPS_INLINE void deinterleave(const T* groups, int64_t count, T* rows, int64_t pitch) {
  for (int64_t i = 0; i < count; i += LANES) {
    Vec<T> v[N];
    UNROLLED(n, N) v[n] = load<T>(groups + i * N + n * LANES);
    UNROLLED(n, N) store(rows + n * pitch + i, pick_lanes<N, T>(v, [=](int l) DECOMPS_LAMBDA { return l * N + n; }));
  }
}
// The reverse. Only the rows need the room.
template <int N, class T> DECOMPS_INLINE void interleave(const T* rows, int64_t pitch, int64_t count, T* groups) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    Vec<T> v[N];
    UNROLLED(n, N) v[n] = load<T>(rows + n * pitch + i);
    UNROLLED(n, N) {
      const auto at = [=](int l) DECOMPS_LAMBDA { return (n * LANES + l) % N * LANES + (n * LANES + l) / N; };
      store(groups + i * N + n * LANES, pick_lanes<N, T>(v, at));
    }
  }
  for (; i < count; i++)
    UNROLLED(n, N) groups[i * N + n] = rows[n * pitch + i];
}

// Bytes. A vector's two halves are treated apart.

DECOMPS_INLINE Ints load_halves(const void* low, const void* high) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_loadu2_m128i((const __m128i*)high, (const __m128i*)low);
#else
  Ints v;
  std::memcpy(&v, low, 16), std::memcpy((char*)&v + 16, high, 16);
  return v;
#endif
}
// Each byte of `pattern` numbers a byte of its half of `v`, or has its top bit set for zero.
DECOMPS_INLINE Ints pick_bytes(Ints v, Ints pattern) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_shuffle_epi8((__m256i)v, (__m256i)pattern);
#else
  uint8_t out[32];
  for (int i = 0; i < 32; i++) {
    const int from = ((const uint8_t*)&pattern)[i];
    out[i] = from & 0x80 ? 0 : ((const uint8_t*)&v)[i / 16 * 16 + from];
  }
  return read<Ints>(out);
#endif
}
// Each lane's two 16-bit halves, multiplied and added.
DECOMPS_INLINE Ints dot_pairs(Ints a, Ints b) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}
// Each half of the result has that half of v[0], then of v[1], v[2] and v[3], clamped to bytes.
DECOMPS_INLINE Ints saturated_halves(const Ints* v) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_packus_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                   _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
#else
  uint8_t out[32];
  for (int i = 0; i < 32; i++) out[i] = std::clamp(v[i / 4 % 4][i / 16 * 4 + i % 4], 0, 255);
  return read<Ints>(out);
#endif
}
// Each half of the result has the sums of neighbours in that half of `a`, and then of `b`.
DECOMPS_INLINE Ints add_neighbours(Ints a, Ints b) {
#ifdef DECOMPS_X86
  return (Ints)_mm256_hadd_epi32((__m256i)a, (__m256i)b);
#else
  return Ints{a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} + Ints{a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]};
#endif
}
// The lanes, clamped to bytes.
DECOMPS_INLINE uint64_t saturated(Ints v) {
#ifdef DECOMPS_X86
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  return _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#else
  const auto bytes = __builtin_convertvector(at_most(at_least(v, Ints{}), all(255)), Vec<uint8_t>);
  return read<uint64_t>(&bytes);
#endif
}

}  // namespace decomps
