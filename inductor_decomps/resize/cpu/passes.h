// The two passes of a separable resize: mixing whole lines, and filtering along one.
#include "resize/cpu/bytes.h"
#include <algorithm>
#include <limits>

namespace decomps::resize {

// Source lines that lie `pitch` apart, in place or in a ring: `rows(k)` is line first + k.
template <class S> struct Rows {
  const S* base;
  int64_t pitch, first = 0, mask = -1;

  DECOMPS_INLINE const S* operator()(int64_t k) const { return base + ((first + k) & mask) * pitch; }
};

// Calls `each(i, lanes)` on vectors that cover `length` elements. The last may overlap the one before.
template <class Each> DECOMPS_INLINE void each_vector(int64_t length, Each each) {
  if (length < LANES) return each(0, length);
  DECOMPS_PRAGMA(GCC unroll 2)
  for (int64_t i = 0; i < length - LANES; i += LANES) each(i, LANES);
  each(length - LANES, LANES);
}

// to = the sum of output i's source lines, `line(k)`, each times its weight. `prefetches` says that the next call
// goes on where `to` ends. Here and below, `Taps` is the table's, or 0 if that is not a constant.
template <int Taps, class T, class S, class Out>
DECOMPS_INLINE void mix_lines(const Table<T>& table, int64_t i, Rows<S> line, int64_t length, Out* to,
                              bool prefetches = false) {
  if constexpr (std::is_integral_v<T> && MULTIPLIES_PAIRS) {
    if (length >= WIDEST_BYTES) return mix_bytes<Taps>(table, i, line, length, to, prefetches);
  }
  const int count = table.count(i);
  const size_t prefetch_at = prefetches ? 0 : WALK_STEP;
  auto few = [&](auto constant) DECOMPS_LAMBDA {
    constexpr int N = constant;
    const S* lines[N];
    Vec<T> weights[N];
    UNROLLED(k, N) lines[k] = line(k), weights[k] = all(table.weight(i, k));
    each_vector(length, [&](int64_t at, int64_t lanes) DECOMPS_LAMBDA {
      Vec<T> sum = load<T>(lines[0] + at, lanes) * weights[0];
      UNROLLED(k, N - 1) sum = mad(load<T>(lines[k + 1] + at, lanes), weights[k + 1], sum);
      if (at * sizeof(Out) % WALK_STEP == prefetch_at) walk_ahead(to + at);
      table.put(to + at, sum, lanes);
    });
  };
  if constexpr (Taps <= 1)
    if (count == 1) return few(std::integral_constant<int, 1>{});
  if constexpr (Taps <= 4 && Taps != 1)
    if (count == 2) return few(std::integral_constant<int, 2>{});
  if constexpr (Taps == 0 || (Taps >= 4 && Taps <= 6))
    if (count == 4) return few(std::integral_constant<int, 4>{});
  auto many = [&](auto constant, int64_t at, int64_t lanes) DECOMPS_LAMBDA {
    Vec<T> sums[constant] = {};
    for (int k = 0; k < count; k++) {
      const auto* from = line(k) + at;
      UNROLLED(b, constant) sums[b] = mad(load<T>(from + b * LANES, lanes), all(table.weight(i, k)), sums[b]);
    }
    UNROLLED(b, constant) table.put(to + at + b * LANES, sums[b], lanes);
  };
  int64_t done = 0;
  for (; done + 8 * LANES <= length; done += 8 * LANES) many(std::integral_constant<int, 8>{}, done, LANES);
  if (length < LANES) return many(std::integral_constant<int, 1>{}, 0, length);
  for (; done < length; done += LANES) many(std::integral_constant<int, 1>{}, std::min(done, length - LANES), LANES);
}

// A filter may read this many elements past its last tap, and write this many past its last output.
// It calls `fetch` once for every eight outputs.
constexpr int64_t SPARE = 4 * LANES;

// Filters a line of `channels` interleaved channels, tap by tap. `line` is addressed as if it began at pixel 0.
template <int Taps, class T, class S, class Out>
DECOMPS_INLINE void filter_pixels(const Table<T> table, int64_t outputs, int64_t channels, const S* line, Out* to,
                                  Fetcher fetch, bool prefetches) {
  const int64_t taps = Taps ? Taps : table.taps;
  if (taps > 4 && taps <= 16 && channels <= LANES) {
    // Counts that vary are mispredicted, so take every tap. The spare ones' zero weights are right for finite pixels.
    Mask<T> spoiled = {};
    auto every_tap = [&](int count) DECOMPS_LAMBDA {
      for (int64_t i = 0; i < outputs; i++) {
        if (i % LANES == 0) fetch();
        const S* first = line + table.start[i] * channels;
        Vec<T> sums[2] = {};
        UNROLLED(k, count) sums[k % 2] = mad(load<T>(first + k * channels), all(table.weight(i, k)), sums[k % 2]);
        const Vec<T> sum = sums[0] + sums[1];
        spoiled |= sum != sum;
        table.put(to + i * channels, sum);
      }
    };
    if constexpr (Taps) every_tap(Taps);
    else taps == 8 ? every_tap(8) : taps == 12 ? every_tap(12) : every_tap(16);  // a table's taps come in fours
    if (!(lanes_set(spoiled) & ((1 << channels) - 1))) return;
  }
  for (int64_t i = 0; i < outputs; i++, to += channels) {
    if (i % LANES == 0) fetch();
    if (prefetches) walk_ahead(to, channels * sizeof(Out));
    const S* first = line + table.start[i] * channels;
    auto sum = [&](auto constant, int64_t c, int count) DECOMPS_LAMBDA {
      Vec<T> sums[constant] = {};
      for (int k = 0; k < count; k++)
        UNROLLED(b, constant) {
          sums[b] = mad(load<T>(first + k * channels + c + b * LANES), all(table.weight(i, k)), sums[b]);
        }
      UNROLLED(b, constant) table.put(to + c + b * LANES, sums[b]);
    };
    auto pixel = [&](int count) DECOMPS_LAMBDA {
      int64_t c = 0;
      for (; c + 4 * LANES <= channels; c += 4 * LANES) sum(std::integral_constant<int, 4>{}, c, count);
      for (; c < channels; c += LANES) sum(std::integral_constant<int, 1>{}, c, count);
    };
    if (Taps && Taps <= 4 && table.count(i) == Taps) pixel(Taps);
    else pixel(table.count(i));
  }
}

// Both passes of a bilinear resize at once: reading and writing in one loop keeps memory busy. `line(k)` is output
// line y's kth source line, addressed as if it began at pixel 0.
template <class T, class Line>
DECOMPS_INLINE void blend_boxes(const Table<T>& lines, int64_t y, Line line, const Table<T> columns, int64_t outputs,
                                int64_t channels, T* to) {
  for (int64_t i = 0; i < outputs; i++, to += channels) {
    const int64_t first = columns.start[i] * channels;
    auto box = [&](int height, int width) DECOMPS_LAMBDA {
      const decltype(line(0)) corners[2] = {line(0) + first, line(height - 1) + first};
      Vec<T> weights[2][2];
      UNROLLED(r, height)
        UNROLLED(k, width) weights[r][k] = all(lines.weight(y, r) * columns.weight(i, k));
      each_vector(channels, [&](int64_t c, int64_t lanes) DECOMPS_LAMBDA {
        Vec<T> sum = {};
        UNROLLED(r, height)
          UNROLLED(k, width) sum = mad(load<T>(corners[r] + k * channels + c, lanes), weights[r][k], sum);
        store(to + c, sum, lanes);
      });
    };
    if (lines.count(y) == 2) columns.count(i) == 2 ? box(2, 2) : box(2, 1);
    else columns.count(i) == 2 ? box(1, 2) : box(1, 1);
  }
}

// Filters a line of one channel, eight outputs at a time. If it `Enlarges`, their pixels for a tap mostly lie in one
// vector.
template <int Taps, bool Enlarges, class T, class S, class Out>
DECOMPS_INLINE void filter_plane(const Table<T> table, int64_t outputs, const S* line, Out* to, Fetcher fetch) {
  constexpr int GROUP = Taps == 1 || Taps == 2 ? Taps : 4;
  auto one = [&](int64_t i, int count) DECOMPS_LAMBDA {
    T sum = T(line[table.start[i]]) * table.weight(i, 0);
    for (int k = 1; k < count; k++) sum += T(line[table.start[i] + k]) * table.weight(i, k);
    return count ? sum : 0;
  };
  Mask<T> spoiled = {};
  for (int64_t i = 0; i < outputs; i += LANES) {
    fetch();
    const int64_t first = table.start[i];
    const bool close = Enlarges && sizeof(T) == 4 && table.start[i + LANES - 1] - first < LANES;
    const Ints lanes = load<int32_t>(table.start + i) - all(table.start[i]);
    Vec<T> sum = {};
    auto group = [&](int64_t k) DECOMPS_LAMBDA {
      Vec<T> taps[GROUP];
      if (__builtin_expect(close, Enlarges))
        UNROLLED(t, GROUP) taps[t] = permute(load<T>(line + first + k + t), lanes);
      else Convert<T, S>::template runs<GROUP>(line + k, table.start + i, taps);
      Vec<T> part = taps[0] * load<T>(table.weights + k * table.pitch + i);
      UNROLLED(t, GROUP - 1) part = mad(taps[t + 1], load<T>(table.weights + (k + t + 1) * table.pitch + i), part);
      sum = k ? sum + part : part;
    };
    if constexpr (Taps) {
      UNROLLED_BY(2, g, Taps / GROUP) group(g * GROUP);
    } else {
      for (int64_t k = 0; k < table.taps; k += GROUP) group(k);
    }
    spoiled |= sum != sum;
    table.put(to + i, sum);
  }
  // Taps past an output's count were multiplied by zero, which is right unless one of them was not finite.
  if constexpr (std::is_floating_point_v<T>) {
    if (!lanes_set(spoiled)) return;
    for (int64_t i = 0; i < outputs; i++)
      if (to[i] != to[i]) to[i] = one(i, table.count(i));
  }
}

// The same where each output's weights are equal. Reading one window after another is faster once they are this long.
constexpr int SHORTEST_AVERAGE = 2 * LANES;
template <class T, class S, class Out>
DECOMPS_INLINE void average_plane(const Table<T> table, int64_t outputs, const S* line, Out* to) {
  const Vec<T> lanes = from_lanes<T>([](int l) DECOMPS_LAMBDA { return T(l); });
  for (int64_t i = 0; i < outputs; i += LANES) {
    Vec<T> sums[LANES];
    UNROLLED_BY(1, l, LANES) {
      const S* from = line + table.start[i + l];
      int left = table.count(i + l);
      Vec<T> even = {}, odd = {};
      for (; left >= 2 * LANES; left -= 2 * LANES, from += 2 * LANES)
        even += load<T>(from), odd += load<T>(from + LANES);
      if (left > 0) even += keep(lanes < T(left), load<T>(from));
      if (left > LANES) odd += keep(lanes < T(left - LANES), load<T>(from + LANES));
      sums[l] = even + odd;
    }
    table.put(to + i, sum_each(sums) * load<T>(table.weights + i));
  }
}

// Copies one of a line's interleaved channels. It reads and writes up to a whole vector of pixels.
template <class T>
DECOMPS_INLINE void pick_channel(const T* line, int64_t channels, int64_t channel, int64_t width, T* to) {
  int64_t offsets[LANES];
  UNROLLED(l, LANES) offsets[l] = l * channels + channel;
  if constexpr (sizeof(T) == 1) {
    if (channels > 4) {
      for (int64_t i = 0; i < width; i++) to[i] = line[i * channels + channel];
      return;
    }
    const Ints pattern = all(int32_t(offsets[0] | offsets[1] << 8 | offsets[2] << 16 | offsets[3] << 24));
    for (int64_t i = 0; i < width; i += LANES) {
      Ints pixels;
      load_blocks(pixels, [&](int block) DECOMPS_LAMBDA { return line + (i + 4 * block) * channels; });
      const Ints joined = permute(pick_bytes(pixels, pattern), Ints{0, 4, 0, 4, 0, 4, 0, 4});
      std::memcpy(to + i, &joined, LANES);
    }
  } else {
    for (int64_t i = 0; i < width; i += LANES) {
      Vec<T> picked;
      Convert<T, T>::template runs<1>(line + i * channels, offsets, &picked);
      store(to + i, picked);
    }
  }
}

}  // namespace decomps::resize
