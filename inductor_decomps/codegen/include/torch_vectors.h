// Loads and stores for the loops that Inductor writes with torch's vectors, where torch's own are slow. See vectors.py.
#include "codegen/include/bounds.h"
#include "codegen/include/floor_division.h"
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"
#include "codegen/include/x86_tails.h"

namespace decomps {

// Whether `V` is one register of floating-point `S`.
// Integers are left to torch, which puts ones in their spare lanes: they may be divided by.
template <class V, class S>
constexpr bool HAS_TAILS = sizeof(V) == WIDEST_BYTES && sizeof(V) == V::size() * sizeof(S) && !std::is_integral_v<S>;

template <class V, class S> DECOMPS_INLINE V load_lanes(const S* from, int64_t count) {
  if (__builtin_constant_p(count) && count == V::size()) return V::loadu(from);
  // Given a count, torch takes a mask or goes through a stack array. Either can stall the load.
#ifdef DECOMPS_X86
  if constexpr (HAS_TAILS<V, S>) {
    if (__builtin_constant_p(count) && count > 0 && count * sizeof(S) % 4 == 0) {
      Widest<float> words;
      load_tail(words, (const char*)from, count * sizeof(S) / 4);
      return read<V>(&words);
    }
  }
#endif
  return V::loadu(from, count);
}

// torch moves bools a lane at a time, which can take longer than the rest of a kernel: a relu saves such a mask.
template <class M, class S>
constexpr bool IS_MASK_OF_BOOLS = std::is_same_v<S, bool> && sizeof(M) == 4 * M::size() && sizeof(M) == WIDEST_BYTES;

// Copies up to `Most` bytes, in units of `Least`. Each line of a loop has the same tail, so the branches are predicted.
template <int Most, int Least> DECOMPS_INLINE void copy_short(void* to, const void* from, int64_t bytes) {
  if (bytes & Most) std::memcpy(to, from, Most);
  if constexpr (Most > Least) {
    copy_short<Most / 2, Least>((char*)to + (bytes & Most), (const char*)from + (bytes & Most), bytes);
  }
}

template <class V, class S> DECOMPS_INLINE void store_lanes(V v, S* to, int64_t count = V::size()) {
  constexpr bool IS_PLAIN = !std::is_same_v<S, bool> && sizeof(V) == V::size() * sizeof(S);
#ifdef DECOMPS_X86
  if constexpr (HAS_TAILS<V, S>) {
    if (__builtin_constant_p(count) && count > 0 && count < V::size() && count * sizeof(S) % 4 == 0)
      return store_tail((char*)to, read<Widest<float>>(&v), count * sizeof(S) / 4);
  }
#endif
  if constexpr (IS_MASK_OF_BOOLS<V, S>) {
    if constexpr (V::size() == 2 * LANES) {  // narrowing takes one instruction wherever vectors are this wide
      typedef uint8_t Bytes __attribute__((vector_size(2 * LANES)));
      const Bytes bytes = __builtin_convertvector(read<Widest<int32_t>>(&v) & 1, Bytes);
      copy_short<2 * LANES, 1>(to, &bytes, count);
    } else {
      const uint64_t bytes = saturated(read<Ints>(&v) & 1);
      copy_short<LANES, 1>(to, &bytes, count);
    }
  } else if (IS_PLAIN && __builtin_constant_p(count) && count < V::size()) {
    std::memcpy((void*)to, &v, count * sizeof(S));  // a masked store is many times slower on AMD's cores
  } else if (IS_PLAIN && sizeof(V) == 32 && count < V::size()) {
    copy_short<16, sizeof(S)>(to, &v, count * sizeof(S));
  } else {
    v.store(to, count);
  }
}

template <class M, class S> DECOMPS_INLINE M load_mask(const S* from, int64_t count = M::size()) {
  if constexpr (IS_MASK_OF_BOOLS<M, S>) {
    if constexpr (M::size() == 2 * LANES) {  // widening takes one instruction wherever vectors are this wide
      typedef int8_t Bytes __attribute__((vector_size(2 * LANES)));
      if (count == M::size()) {
        const auto whole = __builtin_convertvector(read<Bytes>(from) != 0, Widest<int32_t>);
        return read<M>(&whole);
      }
    }
    Ints lanes[M::size() / LANES];
    UNROLLED(i, M::size() / LANES) lanes[i] = load<int32_t>((const uint8_t*)from + i * LANES, count - i * LANES) != 0;
    return read<M>(lanes);
  } else {
    return M::from(from, count);
  }
}

// Inductor gathers into an array, whose load then waits for all of those stores. The lanes beyond `count` are zero.
template <class V, class Lane> DECOMPS_INLINE V gather_lanes(Lane at, int64_t count = V::size()) {
  using S = typename V::value_type;
  const auto lane = [&](int l) DECOMPS_LAMBDA { return l < count ? S(at(l)) : S(0); };
  S lanes[V::size()];
  if constexpr (sizeof(V) == WIDEST_BYTES) {
    const auto gathered = from_lanes<S, V::size()>(lane);
    return read<V>(&gathered);
  }
  UNROLLED(l, V::size()) lanes[l] = lane(l);
  return V::loadu(lanes);
}

// The same for those lanes that `mask` has. Away from an image's edges that is all of them.
template <class V, class Lane, class M> DECOMPS_INLINE V gather_lanes(Lane at, int64_t count, M mask) {
  uint32_t wanted = 0;
  if constexpr (sizeof(M) == WIDEST_BYTES) wanted = lanes_set(read<Widest<int32_t>>(&mask));
  else
    UNROLLED(l, V::size()) wanted |= uint32_t(mask.is_masked(l)) << l;
  const uint32_t counted = (1u << count) - 1;
  if ((wanted &= counted) == counted) return gather_lanes<V>(at, count);
  typename V::value_type lanes[V::size()] = {};
  for (; wanted; wanted &= wanted - 1) lanes[__builtin_ctz(wanted)] = at(__builtin_ctz(wanted));
  return V::loadu(lanes);
}

// `condition ? a : b` for a scalar loop. A branch on data, such as a relu's sign, is mispredicted half of the time.
template <class A, class B> DECOMPS_INLINE auto pick(bool condition, A a, B b) {
  if constexpr (std::is_same_v<A, B> && std::is_arithmetic_v<A> && sizeof(A) == 4) {
    const uint32_t mask = -uint32_t(condition), bits = (read<uint32_t>(&a) & mask) | (read<uint32_t>(&b) & ~mask);
    return read<A>(&bits);
  } else {
    return condition ? a : b;
  }
}

// The compiler makes a branch of `std::max` if it can then skip the steps that follow.
template <class S> DECOMPS_INLINE S relu(S x) {
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<S, float>) return _mm_cvtss_f32(_mm_max_ss(_mm_setzero_ps(), _mm_set_ss(x)));
#endif
  return std::max(x, S(0));
}

// torch's has a branch for a NaN, after which the compiler may branch on which is larger too.
template <class S> DECOMPS_INLINE S maximum(S a, S b) {
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<S, float>) {
    const __m128 first = _mm_set1_ps(a);
    return _mm_cvtss_f32(_mm_or_ps(_mm_max_ps(first, _mm_set1_ps(b)), _mm_cmpunord_ps(first, first)));
  }
#endif
  return max_propagate_nan(a, b);
}

// With AVX2, torch moves a tile an element at a time.
template <int Rows, int Columns>
DECOMPS_INLINE void transpose_tile(const float* from, int64_t from_pitch, float* to, int64_t pitch) {
#ifdef DECOMPS_X86
  if constexpr (WIDEST_LANES<float> == LANES && Rows <= LANES && Columns <= LANES) {
    Floats block[LANES] = {};
    UNROLLED(l, Rows) load_tail(block[l], (const char*)(from + l * from_pitch), Columns);
    transpose(block);
    UNROLLED(l, Columns) store_tail((char*)(to + l * pitch), block[l], Rows);
    return;
  }
#endif
  transpose_mxn<float, Rows, Columns, false>(from, from_pitch, to, pitch);
}

// Part of a tile, whose size is known only when it runs. torch's version takes longer than for a whole tile.
DECOMPS_INLINE void transpose_part(const float* from, int64_t from_pitch, float* to, int64_t pitch, int rows,
                                   int columns) {
  const bool has_blocks = rows >= LANES && columns >= LANES;
  for (int i = 0; !has_blocks && i < rows; i++)
    UNROLLED_BY(4, j, columns) to[j * pitch + i] = from[i * from_pitch + j];
  // The last blocks overlap the ones before.
  for (int i = 0; has_blocks && i < rows; i += LANES)
    for (int j = 0; j < columns; j += LANES) {
      const int row = std::min(i, rows - LANES), column = std::min(j, columns - LANES);
      Floats block[LANES];
      UNROLLED(l, LANES) block[l] = load<float>(from + (row + l) * from_pitch + column);
      transpose(block);
      UNROLLED(l, LANES) store(to + (column + l) * pitch + row, block[l]);
    }
}

// `first[0]`, `first[Step]` and so on, for a short step in either direction. It reads nothing beyond the last of them.
template <class V, int Step> DECOMPS_INLINE V load_stepped(const float* first) {
  constexpr int L = V::size(), N = Step < 0 ? -Step : Step;
  if constexpr (sizeof(V) == WIDEST_BYTES) {
    const float* const lowest = Step < 0 ? first + (L - 1) * Step : first;
    // Flipped lines still follow each other in memory, which the processor does not foresee.
    if (Step < 0) __builtin_prefetch(first + 1024);
    Widest<float> v[N];
    UNROLLED(n, N) v[n] = read<Widest<float>>(lowest + n * L - (n == N - 1) * (N - 1));
    const auto picked = pick_lanes<N, float, L>(v, [](int l) DECOMPS_LAMBDA {
      const int at = (Step < 0 ? L - 1 - l : l) * N;
      return at + (at / L == N - 1) * (N - 1);
    });
    return read<V>(&picked);
  } else {
    return gather_lanes<V>([&](long l) DECOMPS_LAMBDA { return first[l * Step]; });
  }
}

// The same for those of the first `count` lanes that `mask` has. The others are zero, and are not read.
template <class V, int Step, class M> DECOMPS_INLINE V load_stepped(const float* first, M mask, int64_t count) {
  constexpr int L = V::size(), N = Step < 0 ? -Step : Step;
  if constexpr (sizeof(V) == WIDEST_BYTES) {
    const auto lane = [](int at) DECOMPS_LAMBDA { return Step < 0 ? L - 1 - at : at; };
    const auto numbers = from_lanes<int32_t, L>([](int l) DECOMPS_LAMBDA { return l; });
    const auto wanted = (Widest<float>)(read<Widest<int32_t>>(&mask) & (numbers < int32_t(count)));
    Widest<float> v[N];
    UNROLLED(n, N) {
      const auto owners = from_lanes<int32_t, L>([&](int l) DECOMPS_LAMBDA { return lane((n * L + l) / N); });
      const auto is_element = from_lanes<int32_t, L>([&](int l) DECOMPS_LAMBDA { return -((n * L + l) % N == 0); });
      const auto spread = keep(is_element, permute(wanted, owners));
      const V loaded = read<M>(&spread).template loadu<float, 1>(first + (Step < 0) * (L - 1) * Step + n * L);
      v[n] = read<Widest<float>>(&loaded);
    }
    const auto picked = pick_lanes<N, float, L>(v, [&](int l) DECOMPS_LAMBDA { return lane(l) * N; });
    return read<V>(&picked);
  } else {
    return gather_lanes<V>([&](long l) DECOMPS_LAMBDA { return first[l * Step]; }, count, mask);
  }
}

// Both again, for a `step` that may change between calls, and is mostly `Step`.
template <class V, int Step> DECOMPS_INLINE V load_stepped(const float* first, int64_t step) {
  if (step == Step) return load_stepped<V, Step>(first);
  return gather_lanes<V>([&](long l) DECOMPS_LAMBDA { return first[l * step]; });
}
template <class V, int Step, class M>
DECOMPS_INLINE V load_stepped(const float* first, int64_t step, M mask, int64_t count) {
  if (step == Step) return load_stepped<V, Step>(first, mask, count);
  return gather_lanes<V>([&](long l) DECOMPS_LAMBDA { return first[l * step]; }, count, mask);
}

// torch builds this a lane at a time.
template <class V, class S> DECOMPS_INLINE V count_from(S first, int64_t step) {
  return V(first) + V::arange(S(0), S(step));
}

// torch's exp, tanh and log1p are calls into a library, around which a loop must save its vectors and load its
// constants again. These are within three ulps.
#ifdef DECOMPS_X86
// exp(x) = 2^n * (1 + the result)
template <class V> DECOMPS_INLINE V reduced_exp(V x, V& n) {
  const V shift(0x1.8p23f);  // adding it rounds to a whole number
  n = at::vec::fmadd(x, V(1.44269504f), shift) - shift;
  const V rest = at::vec::fmadd(n, V(1.90465421e-9f), at::vec::fmadd(n, V(-0.693147182f), x));
  constexpr float TAYLOR[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f};
  V sum(1 / 5040.f);
  UNROLLED(i, 5) sum = at::vec::fmadd(sum, rest, V(TAYLOR[i]));
  return at::vec::fmadd(sum * rest, rest, rest);  // a square could be denormal
}
#endif

template <class V> DECOMPS_INLINE V inline_exp(V x) {
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<V, at::vec::Vectorized<float>>) {
    V n;
    const V excess = reduced_exp(at::vec::clamp(x, V(-104.f), V(89.f)), n);
    // Arithmetic that gives a denormal is many times slower, but its bits are those of a whole multiple of 2^-149.
    const V is_denormal = x < V(-87.3365f), scaled = times_two_to(excess + V(1.f), n + (is_denormal & V(149.f)));
    const V rounded = scaled + V(0x1p23f);
    const auto bits = read<Widest<int32_t>>(&rounded) - 0x4b000000;
    return V::blendv(scaled, read<V>(&bits), is_denormal);
  }
#endif
  return x.exp();
}

template <class V> DECOMPS_INLINE V inline_sigmoid(V x) { return V(1) / (V(1) + inline_exp(x.neg())); }

template <class V> DECOMPS_INLINE V inline_tanh(V x) {
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<V, at::vec::Vectorized<float>>) {
    V n;
    const V size = x.abs(), excess = reduced_exp(at::vec::clamp(size + size, V(0.f), V(20.f)), n);
    const V power = times_two_to(V(1.f), n), expm1 = at::vec::fmadd(power, excess, power - V(1.f));
    return (expm1 / (expm1 + V(2.f))) | (x & V(-0.f));
  }
#endif
  return x.tanh();
}

// Every binary cross-entropy and softplus takes this. 1 + x = 2^n * (1 + f), and log(1 + f) = 2 * atanh(f / (2 + f)).
template <class V> DECOMPS_INLINE V inline_log1p(V x) {
#ifdef DECOMPS_X86
  if constexpr (std::is_same_v<V, at::vec::Vectorized<float>>) {
    if (__builtin_expect(((x > V(-1.f)) & (x < V(1e37f))).zero_mask(), false)) return x.log1p();
    constexpr int32_t ONE = 0x3f800000, ROOT_OF_A_HALF = 0x3f3504f3;
    const V sum = x + V(1.f);
    const auto n = (read<Widest<int32_t>>(&sum) - ROOT_OF_A_HALF) >> 23, inverse = ONE - (n << 23);
    const auto count = __builtin_convertvector(n, Widest<float>);
    const V scale = read<V>(&inverse), f = at::vec::fmadd(x, scale, scale - V(1.f)), s = f / (f + V(2.f));
    const V size = at::vec::clamp_min(s.abs(), V(1e-10f)), square = size * size;  // which must not be denormal
    V series(2 / 9.f);
    UNROLLED(i, 3) series = at::vec::fmadd(series, square, V(2.f / (7 - 2 * i)));
    const V logarithm = at::vec::fmadd(s, at::vec::fmsub(series, square, f), f);
    return at::vec::fmadd(read<V>(&count), V(0.693147182f), logarithm) | (x & V(-0.f));
  }
#endif
  return x.log1p();
}

}  // namespace decomps
