// Loads and stores for the loops that Inductor writes with torch's vectors, where torch's own are slow. See vectors.py.
#include "codegen/include/simd.h"

namespace decomps {

template <class V, class S> DECOMPS_INLINE V load_lanes(const S* from, int64_t count) {
  if (__builtin_constant_p(count) && count == V::size()) return V::loadu(from);
  // Given a count, torch may go through a stack array, which stalls the load. For integers it must, to put ones in
  // the spare lanes: they may be divided by.
  if constexpr (sizeof(V) == sizeof(Floats) && sizeof(V) == V::size() * sizeof(S) && !std::is_integral_v<S>) {
    if (__builtin_constant_p(count) && count * sizeof(S) % 4 == 0) {
      const Floats words = load<float>((const float*)from, count * sizeof(S) / 4);
      return read<V>(&words);
    }
  }
  return V::loadu(from, count);
}

// torch moves bools a lane at a time, which can take longer than the rest of a kernel: a relu saves such a mask.
template <class M, class S> constexpr bool IS_MASK_OF_BOOLS = std::is_same_v<S, bool> && sizeof(M) == 4 * M::size() && M::size() % LANES == 0;

template <class V, class S> DECOMPS_INLINE void store_lanes(V v, S* to, int64_t count = V::size()) {
  if constexpr (IS_MASK_OF_BOOLS<V, S>) {
    UNROLLED(i, V::size() / LANES) {
      const uint64_t bytes = saturated(read<Ints>((const Ints*)&v + i) & 1);
      std::memcpy(to + i * LANES, &bytes, std::clamp<int64_t>(count - i * LANES, 0, LANES));
    }
  } else if (!std::is_same_v<S, bool> && sizeof(V) == V::size() * sizeof(S) && __builtin_constant_p(count) && count < V::size()) {
    std::memcpy((void*)to, &v, count * sizeof(S));  // a masked store is many times slower on AMD's cores
  } else {
    v.store(to, count);
  }
}

template <class M, class S> DECOMPS_INLINE M load_mask(const S* from, int64_t count = M::size()) {
  if constexpr (IS_MASK_OF_BOOLS<M, S>) {
    Ints lanes[M::size() / LANES];
    UNROLLED(i, M::size() / LANES) lanes[i] = load<int32_t>((const uint8_t*)from + i * LANES, count - i * LANES) != 0;
    return read<M>(lanes);
  } else {
    return M::from(from, count);
  }
}

// torch builds this a lane at a time.
template <class V> DECOMPS_INLINE V count_from(float first) {
  return V(first) + V::arange(0.f, 1);
}

}  // namespace decomps
