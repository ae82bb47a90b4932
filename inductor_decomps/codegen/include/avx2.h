// AVX2's versions of portable.h, which AVX-512 uses too.
#include "codegen/include/portable.h"
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
#include <immintrin.h>
#define DECOMPS_X86 1

namespace decomps {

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
DECOMPS_INLINE Ints pick_bytes(Ints v, Ints pattern) { return (Ints)_mm256_shuffle_epi8((__m256i)v, (__m256i)pattern); }

// x * 2^n, for a whole n from -252 to 254.
#ifdef CPU_CAPABILITY_AVX512
DECOMPS_INLINE __m512 times_two_to(__m512 x, __m512 n) { return _mm512_scalef_ps(x, n); }
#else
DECOMPS_INLINE __m256 times_two_to(__m256 x, __m256 n) {
  const auto biased = (Vec<uint32_t>)_mm256_cvtps_epi32(n) + 254;  // as two factors, each of which is a normal number
  return x * (Floats)(biased >> 1 << 23) * (Floats)((biased - (biased >> 1)) << 23);
}
#endif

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

DECOMPS_INLINE Floats from_float16(Vec<uint32_t> bits) {
  const __m256i low = (__m256i)(bits & 0xffff);
  return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

DECOMPS_INLINE void store_widened(int64_t* to, Ints v) {
  _mm256_storeu_si256((__m256i*)to, _mm256_cvtepi32_epi64(_mm256_castsi256_si128((__m256i)v)));
  _mm256_storeu_si256((__m256i*)to + 1, _mm256_cvtepi32_epi64(_mm256_extracti128_si256((__m256i)v, 1)));
}
DECOMPS_INLINE Ints load_narrowed(const int64_t* from) {
  const Floats low_words = _mm256_shuffle_ps(read<Floats>(from), read<Floats>(from + 4), 0x88);
  return (Ints)_mm256_permute4x64_epi64((__m256i)low_words, 0xd8);
}
template <> DECOMPS_INLINE void load_first<float, float>(const float* from, int64_t count, Floats& v) {
  if (__builtin_constant_p(count) && count == 4) v = _mm256_insertf128_ps(Floats{}, _mm_loadu_ps(from), 0);
  else v = _mm256_maskload_ps(from, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
}

template <class Address> DECOMPS_INLINE void load_blocks(Ints& v, Address at) {
  v = (Ints)_mm256_loadu2_m128i((const __m128i*)at(1), (const __m128i*)at(0));
}
DECOMPS_INLINE void store_block(void* to, Ints v, int block) {
  _mm_storeu_si128((__m128i*)to, block ? _mm256_extracti128_si256((__m256i)v, 1) : _mm256_castsi256_si128((__m256i)v));
}
template <int Size, int Half> DECOMPS_INLINE Ints zip(Ints x, Ints y) {
  const __m256i a = (__m256i)x, b = (__m256i)y;
  if constexpr (Size == 1) return (Ints)(Half ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b));
  else return (Ints)(Half ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b));
}
DECOMPS_INLINE Ints dot_pairs(Ints a, Ints b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
DECOMPS_INLINE Ints saturated_blocks(const Ints* v) {
  return (Ints)_mm256_packus_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                   _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
}
DECOMPS_INLINE uint64_t saturated(Ints v) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  return _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
}

}  // namespace decomps
#endif
