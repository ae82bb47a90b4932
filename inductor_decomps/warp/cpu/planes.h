// Warping with points across the lanes: for planar, strided, and narrow channels-last images.
// `fetch(i)` prefetches the next tile's inputs, and perhaps this tile's result, for the points from i on.
#include "warp/cpu/window.h"

namespace decomps::warp {

// One row of a window's boxes, for C interleaved channels: taps[slot * C + channel].
// `InRuns` says that a row's pixels are adjacent in memory. A box at an edge may be wider than the image.
template <int C, bool InRuns, bool Edge, class W, class S, class G, class V>
DECOMPS_INLINE void load_row(const S* row, const W& w, const G& image, V* taps) {
  using Loader = Convert<typename W::Value, S, W::POINTS>;
  if (InRuns && (!Edge || W::TAPS == 1 || image.size[0] >= W::TAPS))
    Loader::template runs<W::TAPS * C>(row, w.offset, taps);
  else
    UNROLLED(s, W::TAPS) Loader::template runs<C>(row + image.step(0, s), w.offset, taps + s * C);
}

// The same inside the image. A row of small numbers is read as a whole 4, 8 or 16 bytes. What is read too much lies
// towards the box's other rows, which `InRuns` promises are at least two pixels away.
template <int C, bool InRuns, class W, class S, class G, class V>
DECOMPS_INLINE void load_inner_row(const S* plane, int row, const W& w, const G& image, V* taps) {
  constexpr int N = W::TAPS * C, PADDED = power_of_two_from(std::max<int>(N * sizeof(S), 4)) / sizeof(S);
  using Loader = Convert<typename W::Value, S, W::POINTS>;
  if constexpr (InRuns && W::TAPS > 1 && sizeof(S) < 4 && PADDED * sizeof(S) <= 16 && PADDED - N <= 2 * C) {
    const int before = W::slot(row, 1) ? PADDED - N : 0;
    V padded[PADDED];
    Loader::template runs<PADDED>(plane + image.row_step(row) - before, w.offset, padded);
    UNROLLED(i, N) taps[i] = padded[before + i];
  } else {
    load_row<C, InRuns, false>(plane + image.row_step(row), w, image, taps);
  }
}

// The hardware cannot follow a slanted path, so ask for what later lines, or a volume's later slices, will need.
template <class S, class W, class G>
DECOMPS_INLINE void prefetch_below(const S* plane, const W& w, const G& image, int lane = LANES / 2) {
  __builtin_prefetch(plane + w.offset[lane] + (W::TAPS + 4) * image.stride[1] +
                     (W::RANK == 3 ? (W::TAPS + 1) * image.stride[W::RANK - 1] : 0));
}

template <int C, bool InRuns, bool Edge, class W, class S, class G, class V>
DECOMPS_INLINE void interpolate(const S* plane, const W& w, const G& image, V* out) {
  constexpr int K = W::TAPS;
  each_row<W, Edge>([&](int row) DECOMPS_LAMBDA {
    V taps[K * C];
    if constexpr (Edge) load_row<C, InRuns, true>(plane + image.row_step(row), w, image, taps);
    else load_inner_row<C, InRuns>(plane, row, w, image, taps);
    if constexpr (Edge)
      UNROLLED(s, K)
        UNROLLED(c, C) taps[s * C + c] = keep(w.row_live(row) & w.live[0][s], taps[s * C + c]);
    UNROLLED(c, C) {
      V sum = K == 1 ? taps[c] : taps[c] * w.weight[0][0];
      UNROLLED(s, K - 1) sum = mad(taps[(s + 1) * C + c], w.weight[0][s + 1], sum);
      out[c] = K == 1 ? sum : row ? mad(sum, w.row_weight(row), out[c]) : sum * w.row_weight(row);
    }
  });
}

// Samples `groups` groups of C interleaved channels, `group_stride` apart, into rows of `count` points.
template <int C, bool InRuns, class W, class S, class G, class T, class Fetch>
DECOMPS_INLINE void sample_planes(const S* first, int64_t group_stride, int groups, const G image, const W* windows,
                                  int64_t count, T* rows, int64_t pitch, Fetch fetch) {
  for (int64_t i = 0; i < count; i += W::POINTS) {
    UNROLLED(part, W::POINTS / LANES) fetch(i + part * LANES);
    const Placement placement = windows[i / W::POINTS].placement;
    if (placement == INSIDE) {
      // A copy can stay in registers from one plane to the next.
      const std::conditional_t<C == 1, W, const W&> w = windows[i / W::POINTS];
      constexpr int GROUPS_AT_ONCE = C == 1 && W::ROWS <= 2 ? 4 : 1;
      for (int done = 0; done < groups; done += GROUPS_AT_ONCE)
        UNROLLED(more, GROUPS_AT_ONCE) {
          const int g = done + more;
          if (g >= groups) break;
          typename W::V out[C];
          constexpr int APART = C > 1 ? LANES / 2 : LANES;
          UNROLLED(part, W::POINTS / APART)
            prefetch_below(first + g * group_stride, w, image, part * APART + APART / 2);
          interpolate<C, InRuns, false>(first + g * group_stride, w, image, out);
          UNROLLED(c, C) store(rows + (g * C + c) * pitch + i, out[c]);
        }
      continue;
    }
    UNROLLED_BY(1, g, groups) {
      typename W::V out[C] = {};
      if (placement != OUTSIDE)
        interpolate<C, InRuns, true>(first + g * group_stride, windows[i / W::POINTS], image, out);
      UNROLLED(c, C) store(rows + (g * C + c) * pitch + i, out[c], count - i);
    }
  }
}

// From a 2 x 2 box, row by row, to its first pixel, its differences along x and along y, and their difference.
template <class V> DECOMPS_INLINE void to_differences(V* box) {
  box[3] -= box[2], box[2] -= box[0], box[1] -= box[0];
  box[3] -= box[1];
}

// Adds to each tap's dot product over channels, dots[vector][row][slot], the terms of `groups` groups.
template <int C, bool InRuns, class W, class S, class G, class T, class Fetch>
DECOMPS_INLINE void dot_planes(const S* first, int64_t group_stride, int groups, const G image, const W* windows,
                               int64_t count, const T* rows, int64_t pitch, bool start, Vec<T>* dots, Fetch fetch) {
  constexpr int K = W::TAPS, ROWS_AT_ONCE = K == 2 ? W::ROWS : 1;
  for (int64_t i = 0; i < count; i += LANES, dots += W::ROWS * K) {
    fetch(i);
    const W& w = windows[i / LANES];
    if (w.placement == OUTSIDE) continue;
    DECOMPS_PRAGMA(GCC unroll 1)
    for (int top = 0; top < W::ROWS; top += ROWS_AT_ONCE) {
      Vec<T> sums[ROWS_AT_ONCE * K] = {};
      if (!start)
        UNROLLED(tap, ROWS_AT_ONCE * K) sums[tap] = dots[top * K + tap];
      UNROLLED_BY(1, g, groups) {
        Vec<T> taps[ROWS_AT_ONCE][K * C];
        prefetch_below(first + g * group_stride + image.row_step(top), w, image);
        UNROLLED(r, ROWS_AT_ONCE)
          load_row<C, InRuns, true>(first + g * group_stride + image.row_step(top + r), w, image, taps[r]);
        UNROLLED(c, C) {
          Vec<T> box[ROWS_AT_ONCE * K];
          UNROLLED(tap, ROWS_AT_ONCE * K) box[tap] = taps[tap / K][tap % K * C + c];
          if constexpr (W::SUBTRACTS_FIRST) {
            if (w.placement == EDGE)
              UNROLLED(tap, 4) box[tap] = keep(w.row_live(tap / 2) & w.live[0][tap % 2], box[tap]);
            to_differences(box);
          }
          UNROLLED(tap, ROWS_AT_ONCE * K) sums[tap] = mad(box[tap], load<T>(rows + (g * C + c) * pitch + i), sums[tap]);
        }
      }
      UNROLLED(tap, ROWS_AT_ONCE * K) dots[top * K + tap] = sums[tap];
    }
  }
}

// Adds point l's gradients to C planes, a row of its box at a time, within [low, high) of their outermost axis.
template <int C, bool Edge, bool Whole, class W, class G, class T>
DECOMPS_INLINE void spread_point(T* first, int64_t plane_stride, const G& image, const W& w, int l, const T* grad,
                                 int64_t pitch, int low, int high) {
  constexpr int K = W::TAPS;
  typedef T Run __attribute__((vector_size(power_of_two_from(K) * sizeof(T))));
  Run across = {};
  decltype(across < across) live = {};
  T grads[C];
  UNROLLED(s, K) across[s] = w.weight[0][s][l];
  if (Edge)
    UNROLLED(s, K) live[s] = w.live[0][s][l];
  UNROLLED(c, C) grads[c] = grad[c * pitch];
  first += w.offset[l];
  each_row<W, Edge>([&](int row) DECOMPS_LAMBDA {
    const int y = W::slot(row, 1), z = W::slot(row, W::RANK - 1), at = w.outermost[l] + z;
    if (!Whole && (at < low || at >= high)) return;
    if (Edge && !(w.live[1][y][l] & w.live[W::RANK - 1][z][l])) return;
    const Run weight = across * (W::RANK == 2 ? w.weight[1][y][l] : w.weight[1][y][l] * w.weight[W::RANK - 1][z][l]);
    T* to = first + image.row_step(row);
    if (Edge && image.size[0] < K) {
      UNROLLED(c, C)
        UNROLLED(s, K)
          if (live[s]) to[c * plane_stride + s] += weight[s] * grads[c];
      return;
    }
    Run sums[C] = {};
    UNROLLED(c, C) {
      std::memcpy(&sums[c], to + c * plane_stride, K * sizeof(T));
      sums[c] += Edge ? keep(live, weight * grads[c]) : weight * grads[c];
    }
    UNROLLED(c, C) std::memcpy(to + c * plane_stride, &sums[c], K * sizeof(T));
  });
}

// Adds `count` points' gradients. Neighbouring points' boxes overlap, and a load that straddles a recent store stalls,
// so a block of vectors is visited lane by lane.
template <int C, class W, class G, class T, class Fetch>
DECOMPS_INLINE void spread_planes(T* first, int64_t plane_stride, const G image, const W* windows, int64_t count,
                                  const T* grad, int64_t pitch, int low, int high, Fetch fetch) {
  constexpr int64_t BLOCK = 8 * LANES;
  for (int64_t begin = 0; begin < count; begin += BLOCK) {
    const int64_t end = std::min(begin + BLOCK, count);
    auto each_point = [&](auto whole) DECOMPS_LAMBDA {
      UNROLLED_BY(1, l, LANES) {
        fetch(begin + l * LANES);
        const W* w = windows + begin / LANES;
        for (int64_t i = begin + l; i < end; i += LANES, w++) {
          if (w->placement == INSIDE)
            spread_point<C, false, whole>(first, plane_stride, image, *w, l, grad + i, pitch, low, high);
          else if (w->placement == EDGE)
            spread_point<C, true, false>(first, plane_stride, image, *w, l, grad + i, pitch, low, high);
        }
      }
    };
    bool any = false, whole = true;
    for (const W* w = windows + begin / LANES; w < windows + ceil_div(end, LANES); w++) {
      if (w->placement == OUTSIDE) continue;
      any |= w->touches(low, high);
      whole &= !lanes_set((w->outermost < low) | (w->outermost + W::TAPS > high));
      UNROLLED(c, C) prefetch_below(first + c * plane_stride, *w, image);
    }
    if (any) whole ? each_point(std::true_type{}) : each_point(std::false_type{});
  }
}

// From one vector's dot products, their interpolation, or with `axis` its derivative along that axis.
template <class W, class V> DECOMPS_INLINE V blend(const W& w, const V* dots, int axis = -1) {
  V total = {};
  if (w.placement == OUTSIDE) return total;
  auto factor = [&](int a, int s) DECOMPS_LAMBDA {
    const V* of_taps = a == axis ? w.derivative[axis < 0 ? 0 : a] : w.weight[a];
    return W::SUBTRACTS_FIRST && s == 0 ? of_taps[0] + of_taps[W::TAPS - 1] : of_taps[s];
  };
  const bool masks = w.placement == EDGE && !W::SUBTRACTS_FIRST;  // differences are of taps that were masked
  UNROLLED_BY(4, row, W::ROWS) {
    V sum = {};
    UNROLLED(s, W::TAPS) {
      const V dot = dots[row * W::TAPS + s];
      sum = mad(masks ? keep(w.row_live(row) & w.live[0][s], dot) : dot, factor(0, s), sum);
    }
    if constexpr (W::RANK == 3) sum *= factor(2, W::slot(row, 2));
    total = mad(sum, factor(1, W::slot(row, 1)), total);
  }
  return total;
}

}  // namespace decomps::warp
