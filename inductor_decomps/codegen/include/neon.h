// NEON's versions of portable.h. A vector is two of its registers.
#include "codegen/include/portable.h"
#ifdef __aarch64__
#include <arm_neon.h>

namespace decomps {

template <class Half, class V> DECOMPS_INLINE Half half_of(V v, int half) { return read<Half>((char*)&v + 16 * half); }
template <class V, class Half> DECOMPS_INLINE V from_halves(Half low, Half high) {
  const Half both[] = {low, high};
  return read<V>(both);
}
// `f` on the lower halves of the vectors, and on their upper halves.
template <class Half, class F, class V, class... More> DECOMPS_INLINE V by_halves(F f, V v, More... more) {
  return from_halves<V>(f(half_of<Half>(v, 0), half_of<Half>(more, 0)...),
                        f(half_of<Half>(v, 1), half_of<Half>(more, 1)...));
}
#define DECOMPS_HALVES(Half, result, ...) \
  by_halves<Half>([](Half a, Half b = Half(), Half c = Half()) DECOMPS_LAMBDA { return result; }, __VA_ARGS__)

DECOMPS_INLINE float mad(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DECOMPS_INLINE Floats mad(Floats x, Floats y, Floats z) {
  return DECOMPS_HALVES(float32x4_t, vfmaq_f32(c, a, b), x, y, z);
}
DECOMPS_INLINE Floats choose(Ints mask, Floats x, Floats y) { return (Floats)((Ints)x & mask | (Ints)y & ~mask); }
DECOMPS_INLINE Ints choose(Ints mask, Ints x, Ints y) { return x & mask | y & ~mask; }
// Not NEON's own maximum and minimum, which treat a NaN in either operand alike.
DECOMPS_INLINE Floats at_least(Floats x, Floats bound) { return DECOMPS_HALVES(float32x4_t, a > b ? a : b, x, bound); }
DECOMPS_INLINE Floats at_most(Floats x, Floats bound) { return DECOMPS_HALVES(float32x4_t, a < b ? a : b, x, bound); }
DECOMPS_INLINE Floats round_down(Floats x) { return DECOMPS_HALVES(float32x4_t, vrndmq_f32(a), x); }
DECOMPS_INLINE Floats round_to_even(Floats x) { return DECOMPS_HALVES(float32x4_t, vrndnq_f32(a), x); }
DECOMPS_INLINE int lanes_set(Ints mask) {
  const Ints bits = mask & Ints{1, 2, 4, 8, 16, 32, 64, 128};
  return vaddvq_s32(half_of<int32x4_t>(bits, 0) | half_of<int32x4_t>(bits, 1));
}
DECOMPS_INLINE Ints permute(Ints v, Ints lanes) {
  const uint8x16x2_t table = {half_of<uint8x16_t>(v, 0), half_of<uint8x16_t>(v, 1)};
  const Ints bytes = (lanes & (LANES - 1)) * 0x04040404 + 0x03020100;
  return by_halves<uint8x16_t>([&](uint8x16_t picks) DECOMPS_LAMBDA { return vqtbl2q_u8(table, picks); }, bytes);
}
DECOMPS_INLINE Floats permute(Floats v, Ints lanes) { return (Floats)permute((Ints)v, lanes); }

DECOMPS_INLINE void transpose(float32x4_t* v) {
  const float32x4x2_t even = vzipq_f32(v[0], v[2]), odd = vzipq_f32(v[1], v[3]);
  UNROLLED(i, 2) v[2 * i] = vzip1q_f32(even.val[i], odd.val[i]), v[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
}
DECOMPS_INLINE void transpose(Floats* v) {
  float32x4_t blocks[2][LANES];
  UNROLLED(half, 2) {
    UNROLLED(i, LANES) blocks[half][i] = half_of<float32x4_t>(v[i], half);
    transpose(blocks[half]), transpose(blocks[half] + 4);
  }
  UNROLLED(i, LANES) v[i] = from_halves<Floats>(blocks[i / 4][i % 4], blocks[i / 4][4 + i % 4]);
}
DECOMPS_INLINE Floats sum_each(const Floats* v) {
  auto four = [&](int i) DECOMPS_LAMBDA { return half_of<float32x4_t>(v[i], 0) + half_of<float32x4_t>(v[i], 1); };
  auto sums = [&](int i) DECOMPS_LAMBDA {
    return vpaddq_f32(vpaddq_f32(four(i), four(i + 1)), vpaddq_f32(four(i + 2), four(i + 3)));
  };
  return from_halves<Floats>(sums(0), sums(4));
}

template <class T> struct ConvertBytes {
  static DECOMPS_INLINE Vec<T> load(const uint8_t* from) {
    const uint16x8_t words = vmovl_u8(vld1_u8(from));
    return __builtin_convertvector(from_halves<Ints>(vmovl_u16(vget_low_u16(words)), vmovl_high_u16(words)), Vec<T>);
  }
  template <int N, class Offset> static DECOMPS_INLINE void runs(const uint8_t* from, const Offset* at, Vec<T>* out) {
    UNROLLED(i, N) {
      out[i] = __builtin_convertvector(from_lanes<int32_t>([&](int l) { return from[at[l] + i]; }), Vec<T>);
    }
  }
};
template <> struct Convert<float, uint8_t> : ConvertBytes<float> {};
template <> struct Convert<int32_t, uint8_t> : ConvertBytes<int32_t> {};

DECOMPS_INLINE Ints pick_bytes(Ints v, Ints pattern) {
  return DECOMPS_HALVES(uint8x16_t, vqtbl1q_u8(a, b), v, pattern);
}
DECOMPS_INLINE Ints dot_pairs(Ints x, Ints y) {
  return DECOMPS_HALVES(int16x8_t, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)), x, y);
}
DECOMPS_INLINE uint8x8_t saturated(int32x4_t a, int32x4_t b) { return vqmovun_s16(vqmovn_high_s32(vqmovn_s32(a), b)); }
DECOMPS_INLINE Ints saturated_blocks(const Ints* v) {
  auto two = [&](int i, int half) DECOMPS_LAMBDA {
    return saturated(half_of<int32x4_t>(v[i], half), half_of<int32x4_t>(v[i + 1], half));
  };
  return from_halves<Ints>(vcombine_u8(two(0, 0), two(2, 0)), vcombine_u8(two(0, 1), two(2, 1)));
}
template <int Size, int Half> DECOMPS_INLINE Ints zip(Ints x, Ints y) {
  if constexpr (Size == 1) return DECOMPS_HALVES(uint8x16_t, Half ? vzip2q_u8(a, b) : vzip1q_u8(a, b), x, y);
  else return DECOMPS_HALVES(int32x4_t, Half ? vzip2q_s32(a, b) : vzip1q_s32(a, b), x, y);
}
DECOMPS_INLINE uint64_t saturated(Ints v) {
  return vget_lane_u64(vreinterpret_u64_u8(saturated(half_of<int32x4_t>(v, 0), half_of<int32x4_t>(v, 1))), 0);
}
#undef DECOMPS_HALVES

}  // namespace decomps
#endif
