// Padding that repeats an image's own pixels, and its gradient. See codegen/boundaries.py.
// `read(batch, channel, depth, line, to)` computes a line of the operand, and `write` takes one of the result.
// The steps capture those two by value, so that the sizes which they hold stay in registers.
#include "window/cpu/lines.h"

namespace decomps::window {

enum class Mode { reflect, symmetric, replicate, circular };

template <Mode M> struct Padding {
  struct Axis {
    int64_t size, before, after;

    DECOMPS_INLINE int64_t padded() const { return before + size + after; }
    // The padded positions that lie in a margin, numbered from 0 to before + after.
    DECOMPS_INLINE int64_t in_margin(int64_t n) const { return n < before ? n : n + size; }
    // The pixel that a padded position repeats.
    DECOMPS_INLINE int64_t source(int64_t position) const {
      int64_t at = position - before;
      if (M == Mode::replicate || size == 1) return std::clamp<int64_t>(at, 0, size - 1);
      while (at < 0 || at >= size) {
        if (M == Mode::circular) at += at < 0 ? size : -size;
        else at = at < 0 ? -at - (M == Mode::symmetric) : 2 * size - 2 + (M == Mode::symmetric) - at;
      }
      return at;
    }
    // Calls `each` on the padded positions that repeat a pixel, its own first.
    template <class Each> DECOMPS_INLINE void copies(int64_t pixel, Each each) const {
      const int64_t widest = std::max(before, after),
                    others = pixel > widest && pixel + 1 + widest < size ? 0 : before + after;
      for (int64_t n = -1; n < others; n++)
        if (n < 0 || source(in_margin(n)) == pixel) each(n < 0 ? before + pixel : in_margin(n));
    }
  };
  int64_t batches, channels, inner;
  Axis depths, lines, columns;

  DECOMPS_INLINE int64_t width() const { return columns.padded() * inner; }
  DECOMPS_INLINE Strips strips(int64_t depth, int64_t height) const {
    return {batches, channels, depth, height, strip_height(height, width())};
  }
  // Calls `each` on parts of a strip. A short line that had only just been stored in pieces would stall its load, so
  // each step takes several. With many more, reading memory would no longer overlap with writing it.
  DECOMPS_INLINE int64_t lines_at_once() const { return ceil_div(384, width()); }
  template <class Each> DECOMPS_INLINE void in_parts(Strip whole, Each each) const {
    for (int64_t top = whole.top; top < whole.bottom; top += lines_at_once())
      each(Strip{whole.batch, whole.channel, whole.depth, top, std::min(top + lines_at_once(), whole.bottom)});
  }
  int threads(int most) const { return threads_for(batches * channels * depths.size * lines.size * width() / 2, most); }
};

// A line is put together at `place(batch, channel, depth, line, scratch)`, which may be its place in the result.
template <class T, class Sizes, class Read, class Place, class Write>
void pad(Sizes sizes, int threads, Read read, Place place, Write write) {
  const auto strips = [=]() DECOMPS_LAMBDA { return sizes().strips(sizes().depths.padded(), sizes().lines.padded()); };
  parallel(strips().count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto p = sizes();
    const int64_t margin = p.columns.before * p.inner;
    Scratch<T> buffer(p.lines_at_once() * p.width());
    const auto step = [&, read, place, write](Strip s) DECOMPS_LAMBDA {
      const auto held = [&](int64_t line) DECOMPS_LAMBDA {
        return place(s.batch, s.channel, s.depth, line, &buffer[(line - s.top) * p.width()]);
      };
      for (int64_t line = s.top; line < s.bottom; line++)
        read(s.batch, s.channel, p.depths.source(s.depth), p.lines.source(line), held(line) + margin);
      UNROLLED_BY(8, n, p.columns.before + p.columns.after) {
        const int64_t to = p.columns.in_margin(n) * p.inner, from = p.columns.source(p.columns.in_margin(n)) * p.inner;
        for (int64_t line = s.top; line < s.bottom; line++) copy(held(line) + to, held(line) + margin + from, p.inner);
      }
      for (int64_t line = s.top; line < s.bottom; line++) write(s.batch, s.channel, s.depth, line, held(line));
    };
    const Strips all = strips();
    for (int64_t task; tasks.next(task);) p.in_parts(all[task], step);
  });
}

template <class T, class Sizes, class Read, class Write>
void pad_transposed(Sizes sizes, int threads, Read read, Write write) {
  const auto strips = [=]() DECOMPS_LAMBDA { return sizes().strips(sizes().depths.size, sizes().lines.size); };
  parallel(strips().count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto p = sizes();
    const int64_t margin = p.columns.before * p.inner;
    Scratch<T> sums(p.lines_at_once() * p.width()), more(p.width());
    const auto step = [&, read, write](Strip s) DECOMPS_LAMBDA {
      const auto held = [&](int64_t line) DECOMPS_LAMBDA { return &sums[(line - s.top) * p.width()]; };
      for (int64_t line = s.top; line < s.bottom; line++) {
        T* to = held(line);
        p.depths.copies(s.depth, [&](int64_t from_depth) DECOMPS_LAMBDA {
          p.lines.copies(line, [&](int64_t from_line) DECOMPS_LAMBDA {
            read(s.batch, s.channel, from_depth, from_line, to);
            if (to == more.get()) add(held(line), to, p.width());
            to = more.get();
          });
        });
      }
      UNROLLED_BY(8, n, p.columns.before + p.columns.after) {
        const int64_t from = p.columns.in_margin(n) * p.inner, to = p.columns.source(p.columns.in_margin(n)) * p.inner;
        for (int64_t line = s.top; line < s.bottom; line++) add(held(line) + margin + to, held(line) + from, p.inner);
      }
      for (int64_t line = s.top; line < s.bottom; line++) write(s.batch, s.channel, s.depth, line, held(line) + margin);
    };
    const Strips all = strips();
    for (int64_t task; tasks.next(task);) p.in_parts(all[task], step);
  });
}

}  // namespace decomps::window
