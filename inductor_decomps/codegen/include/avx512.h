// AVX-512's versions of portable.h, for the kernels that ask for sixteen lanes.
#include "codegen/include/avx2.h"
#ifdef CPU_CAPABILITY_AVX512

namespace decomps {

using Floats16 = Vec<float, 16>;
using Ints16 = Vec<int32_t, 16>;

DECOMPS_INLINE Floats16 mad(Floats16 a, Floats16 b, Floats16 c) { return _mm512_fmadd_ps(a, b, c); }
DECOMPS_INLINE Floats16 at_least(Floats16 x, Floats16 bound) { return _mm512_max_ps(x, bound); }
DECOMPS_INLINE Floats16 at_most(Floats16 x, Floats16 bound) { return _mm512_min_ps(x, bound); }
DECOMPS_INLINE Floats16 round_down(Floats16 x) { return _mm512_floor_ps(x); }
DECOMPS_INLINE Floats16 round_to_even(Floats16 x) { return _mm512_roundscale_ps(x, TO_EVEN); }
DECOMPS_INLINE Ints16 truncated(Floats16 x) { return __builtin_convertvector(x, Ints16); }
DECOMPS_INLINE int lanes_set(Ints16 mask) { return _mm512_movepi32_mask((__m512i)mask); }
DECOMPS_INLINE Floats16 permute(Floats16 v, Ints16 lanes) { return _mm512_permutexvar_ps((__m512i)lanes, v); }
DECOMPS_INLINE Ints16 pick_bytes(Ints16 v, Ints16 pattern) {
  return (Ints16)_mm512_shuffle_epi8((__m512i)v, (__m512i)pattern);
}
DECOMPS_INLINE void store_widened(int64_t* to, Ints16 v) {
  _mm512_storeu_si512(to, _mm512_cvtepi32_epi64(_mm512_castsi512_si256((__m512i)v)));
  _mm512_storeu_si512(to + 8, _mm512_cvtepi32_epi64(_mm512_extracti64x4_epi64((__m512i)v, 1)));
}
DECOMPS_INLINE void store(float* to, Floats16 v, int64_t count = 16) {
  if (count >= 16) _mm512_storeu_ps(to, v);
  else _mm512_mask_storeu_ps(to, (1 << count) - 1, v);
}

template <class Address> DECOMPS_INLINE void load_blocks(Ints16& v, Address at) {
  __m512i blocks = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i*)at(0)));
  UNROLLED(b, 3)
    blocks = _mm512_mask_broadcast_i32x4(blocks, 0xf0 << 4 * b, _mm_loadu_si128((const __m128i*)at(b + 1)));
  v = (Ints16)blocks;
}

// N consecutive 32-bit words from each of sixteen addresses. A masked broadcast loads and blends at once.
template <int N, class Address> DECOMPS_INLINE void load_words(Address at, Floats16* out) {
  UNROLLED(block, N / 4) {
    Floats16 v[4];
    UNROLLED(l, 4) {
      Ints16 words;
      load_blocks(words, [&](int b) DECOMPS_LAMBDA { return at(4 * b + l) + 16 * block; });
      v[l] = (Floats16)words;
    }
    const Floats16 a = _mm512_unpacklo_ps(v[0], v[1]), b = _mm512_unpackhi_ps(v[0], v[1]);
    const Floats16 c = _mm512_unpacklo_ps(v[2], v[3]), d = _mm512_unpackhi_ps(v[2], v[3]);
    out[4 * block] = _mm512_shuffle_ps(a, c, 0x44), out[4 * block + 1] = _mm512_shuffle_ps(a, c, 0xee);
    out[4 * block + 2] = _mm512_shuffle_ps(b, d, 0x44), out[4 * block + 3] = _mm512_shuffle_ps(b, d, 0xee);
  }
  if constexpr (N % 4 >= 2) {
    auto pair = [&](int l) DECOMPS_LAMBDA { return read<long long>(at(l) + N / 4 * 16); };
    auto two = [&](int l)
                   DECOMPS_LAMBDA { return _mm512_mask_set1_epi64(_mm512_set1_epi64(pair(l)), 0xaa, pair(l + 1)); };
    auto four = [&](int l) DECOMPS_LAMBDA { return _mm512_mask_blend_epi64(0xcc, two(l), two(l + 4)); };
    auto eight = [&](int l) DECOMPS_LAMBDA { return (Floats16)_mm512_mask_blend_epi64(0xf0, four(l), four(l + 8)); };
    const Floats16 a = eight(0), b = eight(2);
    out[N / 4 * 4] = _mm512_shuffle_ps(a, b, 0x88), out[N / 4 * 4 + 1] = _mm512_shuffle_ps(a, b, 0xdd);
  }
  if constexpr (N % 2) {
    Floats halves[2];
    UNROLLED(h, 2) load_words<1>([&](int l) DECOMPS_LAMBDA { return at(LANES * h + l) + 4 * (N - 1); }, halves + h);
    out[N - 1] = _mm512_insertf32x8(_mm512_castps256_ps512(halves[0]), halves[1], 1);
  }
}

DECOMPS_INLINE Floats16 from_float16(Vec<uint32_t, 16> bits) {
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)bits));
}

DECOMPS_INLINE void store_block(void* to, Ints16 v, int block) {
  const __m128i blocks[] = {_mm512_castsi512_si128((__m512i)v), _mm512_extracti32x4_epi32((__m512i)v, 1),
                            _mm512_extracti32x4_epi32((__m512i)v, 2), _mm512_extracti32x4_epi32((__m512i)v, 3)};
  _mm_storeu_si128((__m128i*)to, blocks[block]);
}
template <int Size, int Half> DECOMPS_INLINE Ints16 zip(Ints16 x, Ints16 y) {
  const __m512i a = (__m512i)x, b = (__m512i)y;
  if constexpr (Size == 1) return (Ints16)(Half ? _mm512_unpackhi_epi8(a, b) : _mm512_unpacklo_epi8(a, b));
  else return (Ints16)(Half ? _mm512_unpackhi_epi32(a, b) : _mm512_unpacklo_epi32(a, b));
}
DECOMPS_INLINE Ints16 dot_pairs(Ints16 a, Ints16 b) { return (Ints16)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
DECOMPS_INLINE Ints16 saturated_blocks(const Ints16* v) {
  return (Ints16)_mm512_packus_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]),
                                     _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]));
}

}  // namespace decomps
#endif
