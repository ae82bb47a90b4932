// Warping with channels across the lanes: for channels-last images with many channels.
// `fetch(i)` prefetches the next tile's inputs for the points from i on.
#include "warp/cpu/planes.h"

namespace decomps::warp {

// Eight boxes, tap by tap.
template <class W> struct Taps {
  using T = typename W::Value;
  static constexpr int COUNT = W::ROWS * W::TAPS;
  alignas(64) T weight[COUNT][LANES];
  int live[COUNT];  // a bit for each point

  DECOMPS_INLINE Taps(const W& w, Vec<T> factor) {
    UNROLLED_BY(4, row, W::ROWS)
      UNROLLED(s, W::TAPS) {
        const int tap = row * W::TAPS + s;
        store(weight[tap], (w.placement == OUTSIDE ? Vec<T>{} : w.row_weight(row) * w.weight[0][s]) * factor);
        live[tap] = w.placement == EDGE ? lanes_set(w.row_live(row) & w.live[0][s]) : w.placement == INSIDE ? 0xff : 0;
      }
    asm("" : "+m"(weight));  // broadcast from memory, not by shuffles
  }
  template <class G> static DECOMPS_INLINE int64_t step(const G& image, int tap) {
    return image.row_step(tap / W::TAPS) + image.step(0, tap % W::TAPS);
  }

  // Adds point l's sample to N vectors, of which the last has `channels` - (N - 1) * LANES channels.
  template <int N, bool Inside, class S, class G>
  DECOMPS_INLINE void add_sample(const S* first, const G& image, const W& w, int l, int64_t channels,
                                 Vec<T>* sums) const {
    UNROLLED_BY(8, tap, COUNT) {
      const Vec<T> factor = all(weight[tap][l]);
      if (Inside || live[tap] >> l & 1) {
        const S* pixel = first + w.offset[l] + step(image, tap);
        UNROLLED(n, N)
          sums[n] = mad(load<T>(pixel + n * LANES, n + 1 < N ? LANES : channels - n * LANES), factor, sums[n]);
      } else {
        UNROLLED(n, N) sums[n] += factor * T(0);  // NaN for a coordinate that is not finite
      }
    }
  }
};

// Prefetches the box of point l of the vector after `w`, if the points are scattered. `left` counts from `w` on.
template <class W, class S, class G>
DECOMPS_INLINE void prefetch_box(const S* first, int64_t channels, const G& image, const W* w, int64_t left, int l) {
  if (left <= LANES || w[1].placement == OUTSIDE) return;
  if (std::abs(w[1].offset[l] - w[1].offset[l ^ 1]) < 4 * std::abs(image.stride[1])) return;
  UNROLLED_BY(4, row, W::ROWS)
    for (int64_t c = 0; c < W::TAPS * channels; c += 64 / sizeof(S))
      __builtin_prefetch(first + w[1].offset[l] + image.row_step(row) + c, 0, 2);
}

// Calls `body(N, first, count)` on blocks of channels that fill N vectors, the last perhaps in part.
template <int Widest, class Body> DECOMPS_INLINE void each_block(int64_t channels, Body body) {
  int64_t c = 0;
  for (; c + Widest * LANES <= channels; c += Widest * LANES)
    body(std::integral_constant<int, Widest>{}, c, Widest * LANES);
  for (; c < channels; c += LANES) body(std::integral_constant<int, 1>{}, c, std::min<int64_t>(channels - c, LANES));
}

// Samples `channels` channels into rows of `count` points.
template <class W, class S, class G, class T>
DECOMPS_INLINE void sample_pixels(const S* first, int64_t channels, const G image, const W* windows, int64_t count,
                                  T* rows, int64_t pitch) {
  for (int64_t i = 0; i < count; i += LANES) {
    const W& w = windows[i / LANES];
    const Taps<W> taps(w, all<T>(1));
    each_block<2>(channels, [&](auto width, int64_t c, int64_t n) DECOMPS_LAMBDA {
      constexpr int N = width;
      Vec<T> block[N][LANES];
      auto each_point = [&](auto inside) DECOMPS_LAMBDA {
        UNROLLED_BY(1, l, LANES) {
          Vec<T> sums[N] = {};
          if (inside) __builtin_prefetch(first + c + w.offset[l] + (W::TAPS + 1) * image.stride[1]);
          taps.template add_sample<N, inside>(first + c, image, w, l, n, sums);
          UNROLLED(b, N) block[b][l] = sums[b];
        }
      };
      w.placement == INSIDE ? each_point(std::true_type{}) : each_point(std::false_type{});
      UNROLLED(b, N) {
        transpose(block[b]);
        UNROLLED(j, LANES)
          if (b * LANES + j < n) {
            T* to = rows + (c + b * LANES + j) * pitch + i;
            __builtin_prefetch(to + 8 * LANES, 0, 2);  // too many streams for the hardware to follow
            store(to, block[b][j], count - i);
          }
      }
    });
  }
}

// Samples `count` points into pixels of `channels` channels.
template <class W, class S, class G, class T>
DECOMPS_INLINE void sample_whole_pixels(const S* first, int64_t channels, const G image, const W* windows,
                                        int64_t count, T* pixels) {
  for (int64_t i = 0; i < count; i += LANES) {
    const W& w = windows[i / LANES];
    const Taps<W> taps(w, all<T>(1));
    for (int l = 0; l < std::min<int64_t>(LANES, count - i); l++) {
      prefetch_box(first, channels, image, &w, count - i, l);
      each_block<4>(channels, [&](auto width, int64_t c, int64_t n) DECOMPS_LAMBDA {
        constexpr int N = width;
        Vec<T> sums[N] = {};
        if (w.placement == INSIDE) taps.template add_sample<N, true>(first + c, image, w, l, n, sums);
        else taps.template add_sample<N, false>(first + c, image, w, l, n, sums);
        UNROLLED(b, N) store(pixels + (i + l) * channels + c + b * LANES, sums[b], n - b * LANES);
      });
    }
  }
}

// sums[line][channel] becomes the sum over a line's `points` of each sample times its weight.
// With `resumes`, it already has the sum over the line's earlier points.
template <class W, class S, class G, class T, class Fetch>
DECOMPS_INLINE void sum_pixels(const S* first, int64_t channels, const G image, const W* windows, int64_t count,
                               int points, const T* weights, T* sums, bool resumes, Fetch fetch) {
  for (int64_t i = 0; i < count; i += LANES) {
    fetch(i);
    const W& w = windows[i / LANES];
    const Taps<W> taps(w, load<T>(weights + i));
    const int lanes = std::min<int64_t>(LANES, count - i);
    each_block<4>(channels, [&](auto width, int64_t c, int64_t n) DECOMPS_LAMBDA {
      constexpr int N = width;
      for (int l = 0; l < lanes;) {
        const int64_t line = (i + l) / points;
        const int end = std::min<int64_t>(lanes, (line + 1) * points - i);
        T* to = sums + line * channels + c;
        Vec<T> block[N] = {};
        if (resumes || line * points < i)
          UNROLLED(b, N) block[b] = load<T>(to + b * LANES, n - b * LANES);
        if (w.placement == INSIDE)
          for (; l < end; l++) taps.template add_sample<N, true>(first + c, image, w, l, n, block);
        else
          for (; l < end; l++) taps.template add_sample<N, false>(first + c, image, w, l, n, block);
        UNROLLED(b, N) store(to + b * LANES, block[b], n - b * LANES);
      }
    });
  }
}

// Each tap's dot product with its point's channels in `other`, which has room for a last, whole vector of points.
template <class W, class S, class G, class T, class Fetch>
DECOMPS_INLINE void dot_pixels(const S* first, int64_t channels, const G image, const W* windows, int64_t count,
                               const T* other, Vec<T>* dots, Fetch fetch) {
  constexpr int COUNT = Taps<W>::COUNT;
  for (int64_t i = 0; i < count; i += LANES, dots += COUNT) {
    fetch(i);
    const W& w = windows[i / LANES];
    if (w.placement == OUTSIDE) continue;
    constexpr int AT_ONCE = W::TAPS == 2 ? 4 : W::TAPS;  // taps that share each load of `other`
    DECOMPS_PRAGMA(GCC unroll 1)
    for (int top = 0; top < COUNT; top += AT_ONCE) {
      Vec<T> partial[AT_ONCE][LANES];
      UNROLLED_BY(1, l, LANES) {
        Vec<T> sums[AT_ONCE] = {};
        DECOMPS_PRAGMA(GCC unroll 4)
        for (int64_t c = 0; c < channels; c += LANES) {
          const Vec<T> factor = load<T>(other + (i + l) * channels + c, channels - c);
          Vec<T> box[AT_ONCE];
          UNROLLED(t, AT_ONCE) box[t] = load<T>(first + w.offset[l] + Taps<W>::step(image, top + t) + c, channels - c);
          if constexpr (W::SUBTRACTS_FIRST) {
            if (w.placement == EDGE)
              UNROLLED(t, 4) box[t] = w.live[1][t / 2][l] & w.live[0][t % 2][l] ? box[t] : Vec<T>{};
            to_differences(box);
          }
          UNROLLED(t, AT_ONCE) sums[t] = mad(box[t], factor, sums[t]);
        }
        UNROLLED(t, AT_ONCE) partial[t][l] = sums[t];
      }
      UNROLLED(t, AT_ONCE) dots[top + t] = sum_each(partial[t]);
    }
  }
}

// Adds `count` points' gradients, of `channels` channels each, within [low, high) of the outermost axis.
template <class W, class G, class T, class Fetch>
DECOMPS_INLINE void spread_pixels(T* first, int64_t channels, const G image, const W* windows, int64_t count,
                                  const T* grad, int low, int high, Fetch fetch) {
  for (int64_t i = 0; i < count; i += LANES) {
    fetch(i);
    const W& w = windows[i / LANES];
    if (!w.touches(low, high)) continue;
    Taps<W> taps(w, all<T>(1));
    for (int tap = 0; tap < taps.COUNT; tap++) {
      const Ints at = w.outermost + W::slot(tap / W::TAPS, W::RANK - 1);
      taps.live[tap] &= lanes_set((at >= low) & (at < high));
    }
    for (int l = 0; l < std::min<int64_t>(LANES, count - i); l++) {
      prefetch_box(first, channels, image, &w, count - i, l);
      each_block<4>(channels, [&](auto width, int64_t c, int64_t n) DECOMPS_LAMBDA {
        constexpr int N = width;
        Vec<T> g[N];
        UNROLLED(b, N) g[b] = load<T>(grad + (i + l) * channels + c + b * LANES, n - b * LANES);
        UNROLLED_BY(4, tap, taps.COUNT) {
          if (!(taps.live[tap] >> l & 1)) continue;
          T* to = first + w.offset[l] + taps.step(image, tap) + c;
          const Vec<T> factor = all(taps.weight[tap][l]);
          UNROLLED(b, N)
            store(to + b * LANES, mad(g[b], factor, load<T>(to + b * LANES, n - b * LANES)), n - b * LANES);
        }
      });
    }
  }
}

}  // namespace decomps::warp
