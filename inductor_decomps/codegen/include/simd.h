// What the kernels include: vectors of eight lanes on any instruction set, and their loads and stores.
#include "codegen/include/neon.h"
#include "codegen/include/prefetch.h"
#include "codegen/include/x86_convert.h"

namespace decomps {

#if defined(DECOMPS_X86) || defined(__aarch64__)
constexpr bool MULTIPLIES_PAIRS = true;
#else
constexpr bool MULTIPLIES_PAIRS = false;
#endif

template <class T, int L = LANES, class S> DECOMPS_INLINE Vec<T, L> load(const S* from) {
  return Convert<T, S, L>::load(from);
}
template <class T> DECOMPS_INLINE void store(T* to, Vec<T> v) {
  if constexpr (sizeof(T) == 8) std::memcpy(to, &v.low, sizeof v.low), std::memcpy(to + 4, &v.high, sizeof v.high);
  else std::memcpy(to, &v, sizeof v);
}

// The first `count` lanes only; the others load as zero.
template <class T, class S> DECOMPS_INLINE Vec<T> load(const S* from, int64_t count) {
  if (count >= LANES) return load<T>(from);
  Vec<T> v;
  load_first<T>(from, count, v);
  return v;
}
template <class T> DECOMPS_INLINE void store(T* to, Vec<T> v, int64_t count) {
  if (count >= LANES) return store(to, v);
  UNROLLED(l, LANES - 1)
    if (l < count) to[l] = v[l];
}
template <class T> DECOMPS_INLINE void fill(T* to, int64_t count, T value) {
  const Widest<T> copies = value - Widest<T>{};
  int64_t i = 0;
  for (; i + WIDEST_LANES<T> <= count; i += WIDEST_LANES<T>) std::memcpy(to + i, &copies, sizeof copies);
  for (; i < count; i += LANES) store(to + i, all(value), count - i);
}

// Lane l of the result is element `at(l)`, a constant, of N vectors laid end to end.
template <int N, class T, int L, class At> DECOMPS_INLINE Vec<T, L> pick_lanes(const Vec<T, L>* v, At at) {
  const auto lanes = from_lanes<int32_t, L>(at) & (L - 1);
  const auto sources = from_lanes<T, L>([&](int l) DECOMPS_LAMBDA { return T(at(l) / L); });
  bool moves = false;
  UNROLLED(l, L) moves |= at(l) % L != l;
  Vec<T, L> picked = moves ? permute(v[0], lanes) : v[0];
  UNROLLED(n, N - 1) picked = choose(sources == T(n + 1), moves ? permute(v[n + 1], lanes) : v[n + 1], picked);
  return picked;
}
// From `count` groups of N values to N rows. Both sides have room for a last, whole vector of groups.
template <int N, int L, class T>
DECOMPS_INLINE void deinterleave(const T* groups, int64_t count, T* rows, int64_t pitch) {
  for (int64_t i = 0; i < count; i += L) {
    Vec<T, L> v[N];
    UNROLLED(n, N) v[n] = load<T, L>(groups + i * N + n * L);
    UNROLLED(n, N) store(rows + n * pitch + i, pick_lanes<N, T, L>(v, [=](int l) DECOMPS_LAMBDA { return l * N + n; }));
  }
}
// The reverse. Only the rows need the room.
template <int N, int L, class T>
DECOMPS_INLINE void interleave(const T* rows, int64_t pitch, int64_t count, T* groups) {
  int64_t i = 0;
  for (; i + L <= count; i += L) {
    Vec<T, L> v[N];
    UNROLLED(n, N) {
      v[n] = load<T, L>(rows + n * pitch + i);
      // Each of three rows' values goes to a lane of its own, so one permutation serves all three stores.
      const auto source = [=](int l) DECOMPS_LAMBDA { return (l - n) * 11 & (L - 1); };  // 3 * 11 = 1, modulo L
      if (N == 3) v[n] = permute(v[n], from_lanes<int32_t, L>(source));
    }
    UNROLLED(n, N) {
      const auto at = [=](int l) DECOMPS_LAMBDA { return (n * L + l) % N * L + (N == 3 ? l : (n * L + l) / N); };
      store(groups + i * N + n * L, pick_lanes<N, T, L>(v, at));
    }
  }
  for (; i < count; i++)
    UNROLLED(n, N) groups[i * N + n] = rows[n * pitch + i];
}

}  // namespace decomps
