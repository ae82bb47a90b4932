// What the kernels of padding and of windows share. They see an image as planes of lines of pixels, and a pixel has
// `inner` elements: all channels if those are interleaved, and otherwise one.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"

namespace decomps::window {

// A task takes lines with about this many elements in all, which stay in the first-level cache.
constexpr int64_t STRIP_ELEMENTS = 6144;

// The lines from `top` to `bottom` of one plane.
struct Strip {
  int64_t batch, channel, depth, top, bottom;
};

struct Strips {
  int64_t batches, channels, depths, lines, height;

  DECOMPS_INLINE int64_t in_a_plane() const { return ceil_div(lines, height); }
  DECOMPS_INLINE int64_t count() const { return batches * channels * depths * in_a_plane(); }
  // Of one of a strip's lines, among all.
  DECOMPS_INLINE int64_t number(Strip s, int64_t line) const {
    return ((s.batch * channels + s.channel) * depths + s.depth) * lines + line;
  }
  DECOMPS_INLINE Strip operator[](int64_t task) const {
    const int64_t plane = task / in_a_plane(), top = task % in_a_plane() * height;
    return {plane / depths / channels, plane / depths % channels, plane % depths, top, std::min(top + height, lines)};
  }
};

// Strips of even height, each of at least `fewest` lines of `width` elements.
DECOMPS_INLINE int64_t strip_height(int64_t lines, int64_t width, int64_t fewest = 1) {
  return ceil_div(lines, ceil_div(lines, std::max(STRIP_ELEMENTS / width, fewest)));
}

template <class T> DECOMPS_INLINE void copy(T* to, const T* from, int64_t count) {
  int64_t i = 0;
  for (; i + WIDEST_LANES<T> <= count; i += WIDEST_LANES<T>) std::memcpy(to + i, from + i, WIDEST_BYTES);
  if (i + LANES <= count) store(to + i, load<T>(from + i)), i += LANES;
  for (; i < count; i++) to[i] = from[i];
}

template <class T> DECOMPS_INLINE void add(T* to, const T* from, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) store(to + i, load<T>(to + i) + load<T>(from + i));
  for (; i < count; i++) to[i] += from[i];
}

// One step of max pooling. As in eager, the first of equals wins, but the last NaN.
DECOMPS_INLINE void keep_larger(Widest<float>& best, Widest<int32_t>& winner, const float* values, int32_t position) {
  const auto next = read<Widest<float>>(values);
  const auto positions = position - Widest<int32_t>{};
  winner = next != next ? positions : next > best ? positions : winner;
  best = next != next ? next : next > best ? next : best;
}

// The same for many steps in a row. Keeping the NaNs apart leaves one instruction between a step and the next.
struct Maxima {
  Widest<float> best, nans;
  Widest<int32_t> winner, last_nan;

  DECOMPS_INLINE void take(const float* values, int32_t position) {
    const auto next = read<Widest<float>>(values);
    const auto positions = position - Widest<int32_t>{};
    winner = next > best ? positions : winner, best = at_least(next, best);
    last_nan = next != next ? positions : last_nan, nans = next != next ? next : nans;
  }
  DECOMPS_INLINE Widest<float> values() const { return nans != nans ? nans : best; }
  DECOMPS_INLINE Widest<int32_t> positions() const { return nans != nans ? last_nan : winner; }
};

}  // namespace decomps::window
