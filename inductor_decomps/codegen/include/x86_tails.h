// The first `count` floats of a vector, in pieces of 8, 4, 2 and 1. It is for a constant count: the branches fold.
// A load that is wider than a recent store, as a masked one is, waits for that store to reach the cache.
#include "codegen/include/x86_convert.h"
#ifdef DECOMPS_X86

namespace decomps {

// The other lanes are zero.
DECOMPS_INLINE void load_tail(__m128& v, const char* from, int64_t count) {
  if (count >= 4) v = read<__m128>(from);
  else if (count >= 2) v = _mm_castsi128_ps(_mm_loadl_epi64((const __m128i*)from));
  else v = _mm_set_ss(read<float>(from));
  if (count == 3) v = _mm_movelh_ps(v, _mm_set_ss(read<float>(from + 8)));
}
DECOMPS_INLINE void store_tail(char* to, __m128 v, int64_t count) {
  const float first = v[0], third = v[2];
  if (count >= 4) _mm_storeu_si128((__m128i*)to, _mm_castps_si128(v));
  else if (count >= 2) _mm_storel_epi64((__m128i*)to, _mm_castps_si128(v));
  else std::memcpy(to, &first, 4);
  if (count == 3) std::memcpy(to + 8, &third, 4);
}

DECOMPS_INLINE void load_tail(__m256& v, const char* from, int64_t count) {
  if (count >= 8) return void(v = read<__m256>(from));
  __m128 low, high = {};
  load_tail(low, from, count);
  if (count > 4) load_tail(high, from + 16, count - 4);
  v = _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
}
DECOMPS_INLINE void store_tail(char* to, __m256 v, int64_t count) {
  if (count >= 8) return _mm256_storeu_ps((float*)to, v);
  store_tail(to, _mm256_castps256_ps128(v), count);
  if (count > 4) store_tail(to + 16, _mm256_extractf128_ps(v, 1), count - 4);
}

#ifdef CPU_CAPABILITY_AVX512
DECOMPS_INLINE void load_tail(__m512& v, const char* from, int64_t count) {
  __m256 low, high = {};
  load_tail(low, from, count);
  if (count > 8) load_tail(high, from + 32, count - 8);
  v = _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}
DECOMPS_INLINE void store_tail(char* to, __m512 v, int64_t count) {
  store_tail(to, _mm512_castps512_ps256(v), count);
  if (count > 8) store_tail(to + 32, _mm512_extractf32x8_ps(v, 1), count - 8);
}
#endif

}  // namespace decomps
#endif
