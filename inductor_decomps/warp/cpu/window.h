// From coordinates to the pixels and weights that they sample. Axes are ordered x, y, z.
#include "codegen/include/simd.h"
#include <algorithm>

namespace decomps::warp {

enum class Padding { zeros, border, reflection };
enum class Units { edges, corners, pixels };
enum Placement { INSIDE, EDGE, OUTSIDE };
enum class Use { values, image_gradient, grid_gradient };

// L points' boxes of K pixels a side. A box always lies inside the image, so it can be loaded whole:
// at an edge it is moved in, the weights move with their pixels, and the slots that no tap fell on are masked.
template <class T, int L, int R, int K, Use U> struct Window {
  using Value = T;
  using V = Vec<T, L>;
  using M = Mask<T, L>;
  static constexpr int POINTS = L, RANK = R, TAPS = K, ROWS = R == 2 ? K : K * K;
  // Eager's 2-D bilinear gradient subtracts neighbouring pixels before it multiplies them, which keeps the derivative
  // of an image with a large offset accurate. See `to_differences`.
  static constexpr bool SUBTRACTS_FIRST = U == Use::grid_gradient && R == 2 && K == 2;
  int64_t offset[L];
  V weight[R][K];
  Placement placement;
  M live[R][K];  // set at an edge only
  V derivative[U == Use::grid_gradient ? R : 1][U == Use::grid_gradient ? K : 1];
  Vec<int32_t, L> outermost;  // the box's first index along the last axis

  static constexpr int slot(int row, int axis) { return axis == 1 ? row % K : row / K; }
  DECOMPS_INLINE bool touches(int low, int high) const {
    return placement != OUTSIDE && lanes_set((outermost + K > low) & (outermost < high));
  }
  DECOMPS_INLINE V row_weight(int row) const {
    return R == 2 ? weight[1][row % K] : weight[1][row % K] * weight[R - 1][row / K];
  }
  DECOMPS_INLINE M row_live(int row) const {
    return R == 2 ? live[1][row % K] : live[1][row % K] & live[R - 1][row / K];
  }
};

// Calls `body` on each row of a box. Unrolling a wide box's rows at an edge, which is rare, would double the code.
template <class W, bool Edge, class Body> DECOMPS_INLINE void each_row(Body body) {
  if constexpr (Edge && W::TAPS > 2)
    UNROLLED_BY(1, row, W::ROWS) body(row);
  else
    UNROLLED_BY(4, row, W::ROWS) body(row);
}

// An image's sizes and strides.
template <int R, int K> struct Geometry {
  int64_t size[R], stride[R];

  // An axis shorter than the box repeats its last pixel in the slots that are always masked.
  DECOMPS_INLINE int64_t step(int axis, int slot) const {
    return std::min<int64_t>(slot, size[axis] - 1) * stride[axis];
  }
  DECOMPS_INLINE int64_t row_step(int row) const { return step(1, row % K) + (R == 3 ? step(R - 1, row / K) : 0); }
  DECOMPS_INLINE bool fits_32_bits() const {
    int64_t extent = 0;
    UNROLLED(a, R) extent += size[a] * std::abs(stride[a]);
    return extent <= INT32_MAX;
  }
};

template <class T, int L, int R, int K, Padding P, Units In, Use U, bool Spline = false> struct Locator {
  static constexpr bool AlignCorners = In != Units::edges;
  static constexpr int EVERY_LANE = (1 << L) - 1;
  using V = Vec<T, L>;
  using M = Mask<T, L>;
  using Located = Window<T, L, R, K, U>;

  // Where padding sends `x`. Multiplies `gain` by the derivative.
  static DECOMPS_INLINE V pad(V x, T size, V& gain) {
    if constexpr (P == Padding::reflection) {
      const T low = AlignCorners ? 0 : -0.5, period = 2 * (AlignCorners ? std::max<T>(size - 1, 1) : size);
      const M before = x < low;
      const V distance = choose(before, low - x, x - low);
      const V phase = mad(round_down(distance / period), all<T, L>(-period), distance);
      const M returning = phase > period - phase;
      gain = choose(before ^ returning, -gain, gain);
      x = choose(returning, period - phase, phase) + low;
    }
    if constexpr (P != Padding::zeros) {
      gain = keep((x > 0) & (x < size - 1), gain);
      x = at_most(at_least(x, V{}), all<T, L>(size - 1));
    }
    return x;
  }

  // A B-spline's weights, `t` past a knot. Each degree follows from the one below, and so does the derivative.
  static DECOMPS_INLINE void spline_weights(V t, V gain, V* weight, V* derivative) {
    weight[0] = all<T, L>(1);
    UNROLLED(below, K - 1) {
      V carried = {}, previous = {};
      UNROLLED(k, below + 1) {
        if constexpr (U == Use::grid_gradient) derivative[k] = (previous - weight[k]) * gain, previous = weight[k];
        const V share = weight[k] * (T(1) / (below + 1));
        weight[k] = mad(T(k + 1) - t, share, carried);
        carried = (t + T(below - k)) * share;
      }
      weight[below + 1] = carried;
      if constexpr (U == Use::grid_gradient) derivative[below + 1] = previous * gain;
    }
  }

  // The first tap's place along one axis, with every tap's weight and derivative.
  static DECOMPS_INLINE V taps(V coordinate, T size, V* weight, V* derivative) {
    V gain = all<T, L>(In == Units::pixels ? 1 : (AlignCorners ? size - 1 : size) / 2), x = coordinate;
    if constexpr (In == Units::corners) x = (x + 1) * gain;
    // Eager's vectorised 2-D kernel fuses this multiply-add, and its 3-D kernel does not.
    if constexpr (In == Units::edges) x = R == 2 ? mad(x + 1, gain, all<T, L>(-0.5)) : (x + 1) * gain - T(0.5);
    if constexpr (K < 4) x = pad(x, size, gain);
    if constexpr (K == 1) return weight[0] = all<T, L>(1), round_to_even(x);
    if constexpr (K % 2) x = x + T(0.5);  // an odd number of taps lies about the nearest pixel
    const V whole = round_down(x), t = x - whole, u = 1 - t;
    if constexpr (K == 2) {
      weight[0] = u, weight[1] = t;
      if constexpr (U == Use::grid_gradient) derivative[0] = -gain, derivative[1] = gain;
    } else if constexpr (Spline && K != 4) {
      spline_weights(t, gain, weight, derivative);
    } else if constexpr (Spline) {  // the same for a cubic, in fewer steps
      auto near = [](V d) DECOMPS_LAMBDA { return mad(d * T(0.5) - 1, d * d, all<T, L>(2. / 3)); };
      weight[0] = u * u * u * T(1. / 6), weight[1] = near(t), weight[2] = near(u), weight[3] = t * t * t * T(1. / 6);
      if constexpr (U == Use::grid_gradient) {
        derivative[0] = T(-0.5) * u * u * gain, derivative[1] = (T(1.5) * t - 2) * t * gain;
        derivative[3] = T(0.5) * t * t * gain, derivative[2] = (2 - T(1.5) * u) * u * gain;
      }
    } else if constexpr (K == 4) {
      auto near = [](V d)
                      DECOMPS_LAMBDA { return mad(mad(all<T, L>(1.25), d, all<T, L>(-2.25)), d * d, all<T, L>(1)); };
      const V far = T(-0.75) * t * u;
      weight[0] = far * u, weight[1] = near(t), weight[2] = near(u), weight[3] = far * t;
      if constexpr (U == Use::grid_gradient) {
        derivative[0] = T(0.75) * u * (t + t - u) * gain, derivative[1] = (T(3.75) * t - T(4.5)) * t * gain;
        derivative[3] = T(0.75) * t * (t - u - u) * gain, derivative[2] = (T(4.5) - T(3.75) * u) * u * gain;
      }
    }
    return whole - (K - 1) / 2;
  }

  // Moves the box inside the image along one axis, and returns where it then starts. A wide box's code is long, so
  // the axes share one copy.
  static DECOMPS_INLINE V move_inside(V first, T size, V* weight, V* derivative, M* live) {
    return K > 2 ? moved_by_a_call(first, size, weight, derivative, live)
                 : moved(first, size, weight, derivative, live);
  }
  static __attribute__((noinline)) V moved_by_a_call(V first, T size, V* weight, V* derivative, M* live) {
    return moved(first, size, weight, derivative, live);
  }
  static DECOMPS_INLINE V moved(V first, T size, V* weight, V* derivative, M* live) {
    V place[K], unused = {}, start = first;
    UNROLLED(k, K) {
      place[k] = K == 4 ? pad(first + T(k), size, unused) : first + T(k);
      start = k ? at_most(place[k], start) : place[0];
    }
    start = at_most(at_least(start, V{}), all<T, L>(std::max<T>(size - K, 0)));
    auto regroup = [&](V* values) DECOMPS_LAMBDA {
      V slots[K] = {values[0] - values[0]};  // a coordinate that is not finite still gives NaN
      UNROLLED(s, K)
        UNROLLED(k, K) slots[s] += keep(place[k] == start + T(s), values[k]);
      UNROLLED(s, K) values[s] = slots[s];
    };
    regroup(weight);
    if constexpr (U == Use::grid_gradient) regroup(derivative);
    UNROLLED(s, K) {
      M hit = {};
      UNROLLED(k, K) hit |= place[k] == start + T(s);
      live[s] = hit & (start + T(s) < size);
    }
    return start;
  }

  // Whether any of these points' boxes may reach [low, high) along an axis, given their coordinates along it.
  static bool reaches(const T* coordinates, int64_t count, T size, int low, int high) {
    for (int64_t i = 0; i < count; i += L) {
      V weight[K], derivative[K];
      M live[K];
      const V start = move_inside(taps(load<T>(coordinates + i, count - i), size, weight, derivative), size, weight,
                                  derivative, live);
      if (lanes_set((start + K > T(low)) & (start < T(high)))) return true;
    }
    return false;
  }

  // `coordinates` holds R arrays, `pitch` apart, of `count` points each and room to fill a last vector.
  static DECOMPS_INLINE void locate(T* coordinates, int64_t pitch, int64_t count, const Geometry<R, K> image,
                                    Located* windows) {
    UNROLLED(a, R)
      for (int64_t i = count; i % L; i++) coordinates[a * pitch + i] = coordinates[a * pitch + count - 1];
    for (int64_t i = 0; i < count; i += L) {
      Located& w = windows[i / L];
      V first[R];
      M inside[R], all_inside = ~M{};
      UNROLLED(a, R) {
        const T size = image.size[a];
        first[a] = taps(load<T, L>(coordinates + a * pitch + i), size, w.weight[a],
                        w.derivative[U == Use::grid_gradient ? a : 0]);
        all_inside &= inside[a] = (first[a] >= 0) & (first[a] <= size - K);
      }
      w.placement = INSIDE;
      if (lanes_set(all_inside) != EVERY_LANE || i + L > count) {  // a last, partial vector takes the general path too
        if constexpr (P == Padding::zeros) {
          M beyond = {}, finite = ~M{};
          UNROLLED(a, R) {
            beyond |= (first[a] <= -K) | (first[a] >= T(image.size[a]));
            finite &= w.weight[a][0] == w.weight[a][0];
          }
          if (lanes_set(beyond & finite) == EVERY_LANE) {
            w.placement = OUTSIDE;
            continue;
          }
        }
        w.placement = EDGE;
        UNROLLED(a, R) {
          if (lanes_set(inside[a]) == EVERY_LANE)
            UNROLLED(s, K) w.live[a][s] = ~M{};
          else
            first[a] = move_inside(first[a], image.size[a], w.weight[a], w.derivative[U == Use::grid_gradient ? a : 0],
                                   w.live[a]);
        }
      }
      Vec<int32_t, L> index[R], offset = {};
      UNROLLED(a, R) index[a] = truncated(first[a]);
      if constexpr (U == Use::image_gradient) w.outermost = index[R - 1];
      if (image.fits_32_bits()) {
        UNROLLED(a, R) offset += index[a] * int32_t(image.stride[a]);
        store_widened(w.offset, offset);
      } else {
        for (int l = 0; l < L; l++) {
          w.offset[l] = 0;
          UNROLLED(a, R) w.offset[l] += index[a][l] * image.stride[a];
        }
      }
    }
  }
};

}  // namespace decomps::warp
