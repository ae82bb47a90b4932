// Windows that slide over an image: unfold, max pooling and fold. See ops.py.
// A padded line is held with its pixels sorted by their column modulo the stride. Each tap of a line of windows is
// then one run of elements, whatever the stride.
#include "window/cpu/lines.h"
#include <limits>

namespace decomps::window {

// Up to this stride, a line's pixels are sorted by shuffling whole vectors of them, and beyond it by transposing
// blocks.
constexpr int LONGEST_SHUFFLED_STRIDE = 4;

// With a STRIDE of 1, lines stay as they are.
template <int STRIDE> struct Windows {
  static constexpr bool SORTS = STRIDE > 1;
  struct Axis {
    int64_t size, windows, kernel, stride, dilation, padding;

    DECOMPS_INLINE int64_t span() const { return (kernel - 1) * dilation + 1; }
    DECOMPS_INLINE int64_t pixel(int64_t window, int64_t tap) const {
      return window * stride + tap * dilation - padding;
    }
    // The first window whose tap lies at or after a pixel.
    DECOMPS_INLINE int64_t window_from(int64_t at, int64_t tap) const {
      return std::min(ceil_div(std::max<int64_t>(at - pixel(0, tap), 0), stride), windows);
    }
    // The first of a window's taps that is no padding. A padded window has no dilation.
    DECOMPS_INLINE int64_t first_tap(int64_t window) const { return std::max<int64_t>(-pixel(window, 0), 0); }
    // The taps of a window that are worth visiting. Few taps are all visited, so that their loop can be unrolled.
    DECOMPS_INLINE int64_t begin(int64_t window) const { return skips_padding() ? first_tap(window) : 0; }
    DECOMPS_INLINE int64_t end(int64_t window) const {
      return skips_padding() ? std::min(kernel, size - pixel(window, 0)) : kernel;
    }
    DECOMPS_INLINE bool skips_padding() const { return padding > 1 && dilation == 1; }
  };
  int64_t batches, channels, inner;
  Axis depths, lines, columns;

  // The pixels of a padded line up to the end of its last window.
  DECOMPS_INLINE int64_t reach() const { return (columns.windows - 1) * columns.stride + columns.span(); }
  // The pixels of a sorted line that share a remainder.
  DECOMPS_INLINE int64_t run() const {
    const int64_t pixels = ceil_div(std::max(reach(), columns.padding + columns.size), STRIDE);
    return inner == 1 ? round_up(pixels, 2 * LANES) : pixels;
  }
  DECOMPS_INLINE int64_t pitch() const { return STRIDE * run() * inner; }
  DECOMPS_INLINE int64_t start_of(int64_t column) const { return (column % STRIDE * run() + column / STRIDE) * inner; }
  DECOMPS_INLINE int64_t width() const { return columns.windows * inner; }
  int threads(int most) const {
    const int64_t taps = depths.kernel * lines.kernel * columns.kernel;
    return threads_for(batches * channels * depths.windows * lines.windows * width() * taps / 2, most);
  }

  // Only the remainders at which a tap lies are sorted. `line` has room for a vector beyond its pitch.
  template <class T> DECOMPS_INLINE void sort(const T* line, T* sorted) const {
    const int64_t remainders = std::min<int64_t>(columns.span(), STRIDE), pixels = ceil_div(reach(), STRIDE);
    if (inner > 1) {
      for (int64_t i = 0; i < pixels; i++)
        UNROLLED_BY(8, k, remainders) copy(sorted + start_of(k) + i * inner, line + (i * STRIDE + k) * inner, inner);
    } else if constexpr (STRIDE <= LONGEST_SHUFFLED_STRIDE) {
      deinterleave<STRIDE, sizeof(T) == 4 ? WIDEST_LANES<T> : LANES>(line, run(), sorted, run());
    } else {
      constexpr int BLOCK = 4, L = sizeof(T) == 4 ? WIDEST_LANES<T> : LANES;
      int32_t offsets[L];
      UNROLLED(l, L) offsets[l] = l * STRIDE;
      for (int64_t i = 0; i < pixels; i += L)
        UNROLLED_BY(2, block, ceil_div(remainders, BLOCK)) {
          Vec<T, L> rows[BLOCK];
          Convert<T, T, L>::template runs<BLOCK>(line + i * STRIDE + block * BLOCK, offsets, rows);
          UNROLLED(k, BLOCK)
            if (block * BLOCK + k < remainders) store(sorted + start_of(block * BLOCK + k) + i, rows[k]);
        }
    }
  }
  template <class T> DECOMPS_INLINE void unsort(const T* sorted, T* line) const {
    const int64_t pixels = ceil_div(columns.padding + columns.size, STRIDE);
    if (inner > 1) {
      for (int64_t i = 0; i < pixels; i++)
        UNROLLED_BY(8, k, STRIDE) copy(line + (i * STRIDE + k) * inner, sorted + start_of(k) + i * inner, inner);
    } else if constexpr (STRIDE <= LONGEST_SHUFFLED_STRIDE) {
      interleave<STRIDE, sizeof(T) == 4 ? WIDEST_LANES<T> : LANES>(sorted, run(), run(), line);
    } else {
      // The last block may run into the next stride's pixels, so it goes first.
      for (int64_t i = 0; i < pixels; i += LANES)
        for (int first = (STRIDE - 1) / LANES * LANES; first >= 0; first -= LANES) {
          Vec<T> block[LANES];
          UNROLLED(k, LANES) block[k] = load<T>(sorted + start_of(std::min(first + k, STRIDE - 1)) + i);
          transpose(block);
          UNROLLED(l, LANES) store(line + (i + l) * STRIDE + first, block[l]);
        }
    }
  }
};

// Reads the lines under each strip of windows, and calls `each(strip, taps)`. Then `taps(line, depth_tap, line_tap,
// column_tap)` is where that tap of a line of windows begins. A whole vector may be read past its end.
// If `SkipsPadding`, `each` asks only for the taps from `begin` to `end`.
template <bool SkipsPadding, class T, class Sizes, class Read, class Each>
DECOMPS_INLINE void over_windows(Sizes sizes, Tasks tasks, Strips strips, T padding, Read read, Each each) {
  const auto w = sizes();
  const int64_t held = (strips.height - 1) * w.lines.stride + w.lines.span(), first = w.columns.padding * w.inner;
  Scratch<T> sorted(w.depths.kernel * held * w.pitch() + WIDEST_LANES<T>), line(w.SORTS * (w.pitch() + LANES));
  fill(sorted.get(), w.depths.kernel * held * w.pitch() + WIDEST_LANES<T>, padding);
  fill(line.get(), w.SORTS * (w.pitch() + LANES), padding);
  for (int64_t task; tasks.next(task);) {
    const Strip s = strips[task];
    const int64_t top = w.lines.pixel(s.top, 0), bottom = w.lines.pixel(s.bottom - 1, 0) + w.lines.span();
    for (int64_t tap = 0; tap < w.depths.kernel; tap++) {
      for (int64_t depth = w.depths.pixel(s.depth, tap), at = top; at < bottom; at++) {
        if (w.lines.span() < w.lines.stride && (at - top) % w.lines.stride >= w.lines.span()) continue;
        T* const to = &sorted[(tap * held + at - top) * w.pitch()];
        const bool is_beyond_depths = depth < 0 || depth >= w.depths.size,
                   is_beyond_lines = at < 0 || at >= w.lines.size;
        if (is_beyond_depths || is_beyond_lines) {
          const bool is_skipped =
              (is_beyond_depths && w.depths.skips_padding()) || (is_beyond_lines && w.lines.skips_padding());
          if (!(SkipsPadding && is_skipped)) fill(to, w.pitch(), padding);
          continue;
        }
        read(s.batch, s.channel, depth, at, (w.SORTS ? line.get() : to) + first);
        if (w.SORTS) w.sort(line.get(), to);
      }
    }
    each(s, [&](int64_t of_line, int64_t depth_tap, int64_t line_tap, int64_t column_tap) DECOMPS_LAMBDA {
      const int64_t row = depth_tap * held + w.lines.pixel(of_line, line_tap) - top;
      return &sorted[row * w.pitch() + w.start_of(column_tap * w.columns.dilation)];
    });
  }
}

// Each strip reads again the lines that it shares with its neighbours, so it must be a few windows high.
template <class W> DECOMPS_INLINE Strips strips_of_windows(const W& w) {
  const int64_t fewest = ceil_div(4 * std::max<int64_t>(w.lines.span() - w.lines.stride, 0) + 1, w.lines.stride);
  const int64_t height = strip_height(w.lines.windows, w.depths.kernel * w.lines.stride * w.pitch(), fewest);
  return {w.batches, w.channels, w.depths.windows, w.lines.windows, height};
}

template <class T, class Sizes, class Read, class Write> void unfold(Sizes sizes, int threads, Read read, Write write) {
  parallel(strips_of_windows(sizes()).count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto w = sizes();
    over_windows<false>(sizes, tasks, strips_of_windows(w), T(0), read, [&, write](Strip s, auto taps) DECOMPS_LAMBDA {
      UNROLLED_BY(1, z, w.depths.kernel)
        UNROLLED_BY(1, y, w.lines.kernel)
          UNROLLED_BY(1, x, w.columns.kernel)
            for (int64_t line = s.top; line < s.bottom; line++)
              write(s.batch, s.channel, s.depth, line, z, y, x, taps(line, z, y, x));
    });
  });
}

// `index` is nullptr if nothing needs the winners' positions.
template <class Sizes, class Read, class Write, class Index>
void max_pool(Sizes sizes, int threads, Read read, Write write, Index index) {
  constexpr int L = WIDEST_LANES<float>;
  constexpr float LOWEST = -std::numeric_limits<float>::infinity();
  parallel(strips_of_windows(sizes()).count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto w = sizes();
    const auto flat = [&](int64_t z, int64_t y, int64_t x) {
      return int32_t((z * w.lines.size + y) * w.columns.size + x);
    };
    Scratch<float> values(w.width() + L);
    Scratch<int32_t> origins(w.width() + L), first_taps(w.width() + L), winners(w.width() + L);
    for (int64_t i = 0; std::is_pointer_v<Index> && i < w.width() + L; i++)
      origins[i] = w.columns.pixel(i / w.inner, 0), first_taps[i] = w.columns.first_tap(i / w.inner);
    over_windows<true>(sizes, tasks, strips_of_windows(w), LOWEST, read, [&, write](Strip s, auto taps) DECOMPS_LAMBDA {
      for (int64_t line = s.top; line < s.bottom; line++) {
        const int32_t origin = flat(w.depths.pixel(s.depth, 0), w.lines.pixel(line, 0), 0);
        const int32_t first_tap = flat(w.depths.first_tap(s.depth), w.lines.first_tap(line), 0);
        const int64_t front = w.depths.begin(s.depth), top = w.lines.begin(line);
        const auto pool = [&](int64_t i, int64_t from) DECOMPS_LAMBDA {
          Maxima found{LOWEST - Widest<float>{}, {}, decomps::read<Widest<int32_t>>(&first_taps[i]) + first_tap, {}};
          UNROLLED_BY(1, plane, w.depths.end(s.depth) - front)
            UNROLLED_BY(3, row, w.lines.end(line) - top)
              UNROLLED_BY(3, x, w.columns.kernel) {
                const int64_t z = front + plane, y = top + row;
                const int32_t offset = flat(z * w.depths.dilation, y * w.lines.dilation, x * w.columns.dilation);
                found.take(taps(line, z, y, x) + from, offset);
              }
          const auto best = found.values();
          const auto winner = found.positions() + decomps::read<Widest<int32_t>>(&origins[i]) + origin;
          std::memcpy(&values[i], &best, sizeof best);
          if constexpr (std::is_pointer_v<Index>) std::memcpy(&winners[i], &winner, sizeof winner);
        };
        if (w.SORTS || w.columns.stride == 1) {
          for (int64_t i = 0; i < w.width(); i += L) pool(i, i);
        } else {  // a pixel's channels fill the vectors
          for (int64_t window = 0; window < w.columns.windows; window++)
            for (int64_t c = 0; c < w.inner; c += L)
              pool(window * w.inner + c, window * w.columns.stride * w.inner + c);
        }
        write(s.batch, s.channel, s.depth, line, values.get());
        if constexpr (std::is_pointer_v<Index>)
          copy(index + strips_of_windows(w).number(s, line) * w.width(), winners.get(), w.width());
      }
    });
  });
}

// A task owns some lines of the image. It adds up their taps one after another, so its sums are repeatable.
template <class T, class Sizes, class Add, class Write> void fold(Sizes sizes, int threads, Add add, Write write) {
  const auto strips = [=]() DECOMPS_LAMBDA {
    const auto w = sizes();
    return Strips{w.batches, w.channels, w.depths.size, w.lines.size,
                  strip_height(w.lines.size, w.pitch(), w.inner == 1 ? 4 * w.lines.stride : 1)};
  };
  parallel(strips().count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto w = sizes();
    const auto add_tap = add;  // copies, so that their captures stay in registers
    const auto write_line = write;
    const Strips all = strips();
    Scratch<T> sums(all.height * w.pitch()), unsorted(w.pitch() + LANES);
    for (int64_t task; tasks.next(task);) {
      const Strip s = all[task];
      fill(sums.get(), (s.bottom - s.top) * w.pitch(), T(0));
      UNROLLED_BY(1, z, w.depths.kernel) {
        const int64_t depth = w.depths.window_from(s.depth, z);
        if (depth == w.depths.window_from(s.depth + 1, z)) continue;
        UNROLLED_BY(1, y, w.lines.kernel) {
          const int64_t first = w.lines.window_from(s.top, y), end = w.lines.window_from(s.bottom, y);
          UNROLLED_BY(1, x, w.columns.kernel)
            for (int64_t line = first; line < end; line++) {
              const int64_t at = (w.lines.pixel(line, y) - s.top) * w.pitch() + w.start_of(x * w.columns.dilation);
              add_tap(s.batch, s.channel, depth, line, z, y, x, &sums[at]);
            }
        }
      }
      for (int64_t line = s.top; line < s.bottom; line++) {
        const T* pixels = &sums[(line - s.top) * w.pitch()];
        if (w.SORTS) w.unsort(pixels, unsorted.get()), pixels = unsorted.get();
        write_line(s.batch, s.channel, s.depth, line, pixels + w.columns.padding * w.inner);
      }
    }
  });
}

}  // namespace decomps::window
