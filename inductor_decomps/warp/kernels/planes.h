// Warping with points across the lanes: for planar, strided, and narrow channels-last images.
#include "warp/kernels/window.h"

namespace decomps::warp {

// One row of eight boxes, for C interleaved channels: taps[slot * C + channel].
// `InRuns` says that a row's pixels are adjacent in memory.
template <int C, bool InRuns, class W, class S, class G, class V>
DECOMPS_INLINE void load_row(const S* row, const W& w, const G& image, V* taps) {
  using Loader = Convert<typename W::Value, S>;
  if constexpr (InRuns) Loader::template runs<W::TAPS * C>(row, w.offset, taps);
  else UNROLLED(s, W::TAPS) Loader::template runs<C>(row + image.step(0, s), w.offset, taps + s * C);
}

template <int C, bool InRuns, bool Edge, class W, class S, class G, class V>
DECOMPS_INLINE void interpolate(const S* plane, const W& w, const G& image, V* out) {
  constexpr int K = W::TAPS;
  _Pragma("GCC unroll 4") for (int row = 0; row < W::ROWS; row++) {
    V taps[K * C];
    load_row<C, InRuns>(plane + image.row_step(row), w, image, taps);
    if constexpr (Edge) UNROLLED(s, K) UNROLLED(c, C) taps[s * C + c] = keep(w.row_live(row) & w.live[0][s], taps[s * C + c]);
    UNROLLED(c, C) {
      V sum = K == 1 ? taps[c] : taps[c] * w.weight[0][0];
      UNROLLED(s, K - 1) sum = mad(taps[(s + 1) * C + c], w.weight[0][s + 1], sum);
      out[c] = K == 1 ? sum : row ? mad(sum, w.row_weight(row), out[c]) : sum * w.row_weight(row);
    }
  }
}

// Samples `groups` groups of C interleaved channels, `group_stride` apart, into rows of `count` points.
template <int C, bool InRuns, class W, class S, class G, class T>
void sample_planes(const S* first, int64_t group_stride, int groups, const G image, const W* windows, int64_t count, T* rows, int64_t pitch) {
  for (int64_t i = 0; i < count; i += LANES) {
    const W& w = windows[i / LANES];
    auto each_group = [&](auto sample) DECOMPS_LAMBDA {
      _Pragma("GCC unroll 1") for (int g = 0; g < groups; g++) {
        Vec<T> out[C] = {};
        sample(first + g * group_stride, out);
        UNROLLED(c, C) store(rows + (g * C + c) * pitch + i, out[c], count - i);
      }
    };
    if (w.placement == INSIDE) {
      each_group([&](const S* plane, Vec<T>* out) DECOMPS_LAMBDA {
        // The hardware cannot follow a slanted walk, so ask for what later lines will read.
        __builtin_prefetch(plane + w.offset[LANES / 2] + (W::TAPS + 2) * image.stride[1]);
        if (C > 1) __builtin_prefetch(plane + w.offset[0] + (W::TAPS + 2) * image.stride[1]);
        interpolate<C, InRuns, false>(plane, w, image, out);
      });
    } else if (w.placement == EDGE) {
      each_group([&](const S* plane, Vec<T>* out) DECOMPS_LAMBDA { interpolate<C, InRuns, true>(plane, w, image, out); });
    } else {
      each_group([](const S*, Vec<T>*) DECOMPS_LAMBDA {});
    }
  }
}

// Adds to each tap's dot product over channels, dots[vector][row][slot], the terms of `groups` groups.
template <int C, bool InRuns, class W, class S, class G, class T>
void dot_planes(const S* first, int64_t group_stride, int groups, const G image, const W* windows, int64_t count, const T* rows, int64_t pitch, bool start, Vec<T>* dots) {
  constexpr int K = W::TAPS;
  for (int64_t i = 0; i < count; i += LANES, dots += W::ROWS * K) {
    const W& w = windows[i / LANES];
    if (w.placement == OUTSIDE) continue;
    _Pragma("GCC unroll 2") for (int row = 0; row < W::ROWS; row++) {
      Vec<T> sums[K] = {};
      if (!start) UNROLLED(s, K) sums[s] = dots[row * K + s];
      _Pragma("GCC unroll 1") for (int g = 0; g < groups; g++) {
        Vec<T> taps[K * C];
        load_row<C, InRuns>(first + g * group_stride + image.row_step(row), w, image, taps);
        UNROLLED(c, C) UNROLLED(s, K) sums[s] = mad(taps[s * C + c], load<T>(rows + (g * C + c) * pitch + i), sums[s]);
      }
      UNROLLED(s, K) dots[row * K + s] = sums[s];
    }
  }
}

// Whether any box reaches [low, high) of the outermost axis.
template <class W> DECOMPS_INLINE bool touches(const W* windows, int64_t count, int low, int high) {
  for (const W* w = windows; count > 0; w++, count -= LANES) {
    if (w->placement != OUTSIDE && lanes_set((w->outermost + W::TAPS > low) & (w->outermost < high))) return true;
  }
  return false;
}

// Adds `count` points' gradients to C planes, within [low, high) of their outermost axis.
// Neighbouring points add to the same pixels and so wait for each other; several planes at once fill those waits.
template <int C, class W, class G, class T>
void spread_planes(T* first, int64_t plane_stride, const G image, const W* windows, int64_t count, const T* grad, int64_t pitch, int low, int high) {
  constexpr int K = W::TAPS, ROWS_AT_ONCE = K == 2 ? W::ROWS : 1;
  for (int64_t i = 0; i < count; i += LANES) {
    const W& w = windows[i / LANES];
    if (!touches(&w, 1, low, high)) continue;
    const int lanes = std::min<int64_t>(LANES, count - i);
    const bool all_ours = lanes_set((w.outermost >= low) & (w.outermost + K <= high)) == 0xff;
    _Pragma("GCC unroll 1") for (int top = 0; top < W::ROWS; top += ROWS_AT_ONCE) {
      alignas(64) T terms[C][ROWS_AT_ONCE][K][LANES];
      UNROLLED(r, ROWS_AT_ONCE) UNROLLED(s, K) {
        const Vec<T> weight = w.row_weight(top + r) * w.weight[0][s];
        const Mask<T> live = w.placement == EDGE ? w.row_live(top + r) & w.live[0][s] : ~Mask<T>{};
        UNROLLED(c, C) store(terms[c][r][s], keep(live, load<T>(grad + c * pitch + i) * weight));
      }
      asm("" : "+m"(terms));  // reloading a lane is cheaper than extracting it
      _Pragma("GCC unroll 1") for (int l = 0; l < lanes; l++) UNROLLED(r, ROWS_AT_ONCE) {
        const int at = w.outermost[l] + W::slot(top + r, W::RANK - 1);
        if (!all_ours && (at < low || at >= high)) continue;
        T* to = first + w.offset[l] + image.row_step(top + r);
        UNROLLED(c, C) UNROLLED(s, K) add_alone(to[c * plane_stride + image.step(0, s)], terms[c][r][s][l]);
      }
    }
  }
}

// From one vector's dot products, their interpolation, or with `axis` its derivative along that axis.
template <class W, class V> DECOMPS_INLINE V blend(const W& w, const V* dots, int axis = -1) {
  V total = {};
  if (w.placement == OUTSIDE) return total;
  auto factor = [&](int a, int s) DECOMPS_LAMBDA { return a == axis ? w.slope[axis < 0 ? 0 : a][axis < 0 ? 0 : s] : w.weight[a][s]; };
  _Pragma("GCC unroll 4") for (int row = 0; row < W::ROWS; row++) {
    V sum = {};
    UNROLLED(s, W::TAPS) {
      const V dot = dots[row * W::TAPS + s];
      sum = mad(w.placement == EDGE ? keep(w.row_live(row) & w.live[0][s], dot) : dot, factor(0, s), sum);
    }
    if constexpr (W::RANK == 3) sum *= factor(2, W::slot(row, 2));
    total = mad(sum, factor(1, W::slot(row, 1)), total);
  }
  return total;
}

}  // namespace decomps::warp
