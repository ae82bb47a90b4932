// What an instruction set may do faster. These are templates, so that its own plain overloads win.
#include "codegen/include/lanes.h"

namespace decomps {

// `at_least` and `at_most` turn a NaN into the bound.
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

template <class T, class S, int L = LANES> struct Convert {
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

template <class Long> DECOMPS_INLINE void store_widened(Long* to, Ints v) {
  UNROLLED(l, LANES) to[l] = v[l];
}
template <class Long> DECOMPS_INLINE Ints load_narrowed(const Long* from) { return Convert<int32_t, Long>::load(from); }
// The first `count` lanes, which are fewer than all. The others load as zero.
template <class T, class S> DECOMPS_INLINE void load_first(const S* from, int64_t count, Vec<T>& v) {
  v = Vec<T>{};
  for (int l = 0; l < count; l++) v[l] = T(read<S>(from + l));
}

// Bytes. A vector's blocks of 16 are treated apart.

// Block b is at `at(b)`.
template <class V, class Address> DECOMPS_INLINE void load_blocks(V& v, Address at) {
  UNROLLED(b, int(sizeof v / 16)) std::memcpy((char*)&v + 16 * b, at(b), 16);
}
template <class V> DECOMPS_INLINE void store_block(void* to, V v, int block) {
  std::memcpy(to, (const char*)&v + 16 * block, 16);
}
// Each byte of `pattern` numbers a byte of its block of `v`, or has its top bit set for zero.
template <class V> DECOMPS_INLINE V pick_bytes(V v, V pattern) {
  uint8_t out[32];
  for (int i = 0; i < 32; i++) {
    const int from = ((const uint8_t*)&pattern)[i];
    out[i] = from & 0x80 ? 0 : ((const uint8_t*)&v)[i / 16 * 16 + from];
  }
  return read<V>(out);
}
// The lanes, clamped to bytes.
template <class V> DECOMPS_INLINE uint64_t saturated(V v) {
  const auto bytes = __builtin_convertvector(at_most(at_least(v, V{}), all(255)), Vec<uint8_t>);
  return read<uint64_t>(&bytes);
}

// These exist only where `MULTIPLIES_PAIRS`. As loops they are far slower than taking bytes a lane each.

// Elements of `Size` bytes from `a` and `b` in turn: those in the first or second half of each block.
template <int Size, int Half, class V> V zip(V a, V b);
// Each lane's two 16-bit halves, multiplied and added.
template <class V> V dot_pairs(V a, V b);
// Each block of the result has that block of v[0], then of v[1], v[2] and v[3], clamped to bytes.
template <class V> V saturated_blocks(const V* v);

}  // namespace decomps
