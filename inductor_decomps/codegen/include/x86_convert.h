// Loads that convert, on x86: portable.h's `Convert` for lanes of 32 bits.
#include "codegen/include/avx512.h"
#ifdef DECOMPS_X86

namespace decomps {

template <class T, class S, int L> struct ConvertTo32Bits {
  using V = Vec<T, L>;
  using Words = Vec<int32_t, L>;
  using Bits = Vec<uint32_t, L>;

  // From each lane's low bits.
  static DECOMPS_INLINE V widen(Bits bits) {
    if constexpr (sizeof(S) == 4) return (V)bits;
    else if constexpr (std::is_same_v<S, int16_t>) return __builtin_convertvector((Words)(bits << 16) >> 16, V);
    else if constexpr (std::is_same_v<S, uint16_t>) return __builtin_convertvector((Words)(bits & 0xffff), V);
    else if constexpr (std::is_same_v<S, c10::BFloat16>) return (V)(bits << 16);
    else return from_float16(bits);
  }
  static DECOMPS_INLINE V load(const S* from) {
    if constexpr (sizeof(S) == 4) return read<V>(from);
    else if constexpr (sizeof(S) == 1)
      return __builtin_convertvector((Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)), V);
    else if constexpr (std::is_same_v<S, c10::Half>) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
    else return widen((Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)));
  }
  template <int N, class Offset> static DECOMPS_INLINE void runs(const S* from, const Offset* offsets, V* out) {
    constexpr int BYTES = N * sizeof(S), WHOLE = BYTES / 4;
    // A run's last bytes are read as one word that overlaps the one before, or as a shorter integer.
    constexpr int TAIL = WHOLE ? BYTES - 4 : 0;
    auto at = [&](int l) DECOMPS_LAMBDA { return (const char*)(from + offsets[l]); };
    Vec<float, L> words[WHOLE + 1];
    load_words<WHOLE>(at, words);
    if constexpr (BYTES < 4) {
      words[0] = (Vec<float, L>)from_lanes<int32_t, L>([&](int l) DECOMPS_LAMBDA -> int32_t {
        if constexpr (BYTES == 1) return read<uint8_t>(at(l));
        else return read<uint16_t>(at(l)) | (BYTES == 3 ? read<uint8_t>(at(l) + 2) << 16 : 0);
      });
    } else if constexpr (BYTES % 4) {
      load_words<1>([&](int l) DECOMPS_LAMBDA { return at(l) + TAIL; }, words + WHOLE);
    }
    UNROLLED(i, N) {
      const int byte = i * sizeof(S), word = byte / 4;
      const int place = word < WHOLE ? byte % 4 : byte - TAIL;
      if constexpr (sizeof(S) == 1) {
        const Words pattern = from_lanes<int32_t, L>([=](int l) DECOMPS_LAMBDA { return l % 4 * 4 + place - 256; });
        out[i] = __builtin_convertvector(pick_bytes((Words)words[word], pattern), V);
      } else {
        out[i] = widen((Bits)words[word] >> 8 * place);
      }
    }
  }
};
template <class S, int L> struct Convert<float, S, L> : ConvertTo32Bits<float, S, L> {};
template <> struct Convert<int32_t, uint8_t> : ConvertTo32Bits<int32_t, uint8_t, LANES> {};

}  // namespace decomps
#endif
