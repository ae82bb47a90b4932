// Max pooling that visits one window after another, and reads only their taps. It stages no lines, so it suits windows
// that are few, far apart or mostly padding.
#include "window/cpu/windows.h"

namespace decomps::window {

// The pixels of one window along an axis, without its padding.
struct Taps {
  int64_t first, end, step;

  template <class Axis>
  DECOMPS_INLINE Taps(const Axis& axis, int64_t window)
      : first(std::max<int64_t>(axis.pixel(window, 0), 0)),
        end(std::min(axis.pixel(window, 0) + axis.span(), axis.size)),
        step(axis.dilation) {}
};

// Among this many taps, a new maximum is so rare that a branch past the others is mostly predicted.
constexpr int64_t MANY_TAPS = 64;

// One channel of a window. Masks take the place of branches, which would be mispredicted at each new maximum.
template <class T> struct Largest {
  T best = -std::numeric_limits<T>::infinity();
  int32_t winner, last_nan = -1;

  DECOMPS_INLINE void take(T next, int32_t position) {
    winner += (position - winner) & -int32_t(next > best);
    best = next > best ? next : best;
    if (__builtin_expect(next != next, false)) last_nan = position, best = next;
  }
};

// `read(batch, channel, depth, line, column, to)` gives one element, or a whole pixel if `ByPixel`.
template <class T, bool ByPixel, class Sizes, class Read, class Write>
void scan_windows(Sizes sizes, int threads, Read read, Write write, int32_t* index) {
  constexpr int L = WIDEST_LANES<float>;
  constexpr T LOWEST = -std::numeric_limits<T>::infinity();
  const auto strips = [=]() DECOMPS_LAMBDA {
    const auto w = sizes();
    return Strips{w.batches, w.channels, w.depths.windows, w.lines.windows,
                  strip_height(w.lines.windows, w.width() * w.lines.kernel * w.columns.kernel)};
  };
  parallel(strips().count(), sizes().threads(threads), [&](Tasks tasks) {
    const auto w = sizes();
    const bool has_many_taps = w.depths.kernel * w.lines.kernel * w.columns.kernel >= MANY_TAPS;
    const auto own_read = read;  // a copy, so that its captures stay in registers
    Scratch<T> values(strips().height * w.width() + L), pixel(round_up(w.inner, L));
    Scratch<int32_t> winners(w.inner + L);
    fill(pixel.get(), round_up(w.inner, L), LOWEST);
    for (int64_t task; tasks.next(task);) {
      const Strip s = strips()[task];
      const Taps zs(w.depths, s.depth);
      T* value = values.get();
      int32_t* position = index + strips().number(s, s.top) * w.width();
      for (int64_t line = s.top; line < s.bottom; line++)
        for (int64_t window = 0; window < w.columns.windows; window++, value += w.inner, position += w.inner) {
          const Taps ys(w.lines, line), xs(w.columns, window);
          const auto flat = [&](int64_t z, int64_t y, int64_t x)
                                DECOMPS_LAMBDA { return int32_t((z * w.lines.size + y) * w.columns.size + x); };
          const auto over_taps = [&](auto visit) DECOMPS_LAMBDA {
            for (int64_t z = zs.first; z < zs.end; z += zs.step)
              for (int64_t y = ys.first; y < ys.end; y += ys.step)
                for (int64_t x = xs.first; x < xs.end; x += xs.step) visit(z, y, x);
          };
          const int32_t first = flat(zs.first, ys.first, xs.first);
          if constexpr (ByPixel) {
            fill(value, round_up(w.inner, L), LOWEST), fill(winners.get(), round_up(w.inner, L), first);
            over_taps([&](int64_t z, int64_t y, int64_t x) DECOMPS_LAMBDA {
              own_read(s.batch, 0, z, y, x, pixel.get());
              for (int64_t c = 0; c < w.inner; c += L) {
                auto best = decomps::read<Widest<float>>(value + c);
                auto winner = decomps::read<Widest<int32_t>>(&winners[c]);
                keep_larger(best, winner, &pixel[c], flat(z, y, x));
                std::memcpy(value + c, &best, sizeof best), std::memcpy(&winners[c], &winner, sizeof winner);
              }
            });
            copy(position, winners.get(), w.inner);
          } else {
            for (int64_t c = 0; c < w.inner; c++) {
              Largest<T> found{LOWEST, first};
              over_taps([&](int64_t z, int64_t y, int64_t x) DECOMPS_LAMBDA {
                T next;
                own_read(s.batch, s.channel + c, z, y, x, &next);
                if (!has_many_taps || __builtin_expect(!(next <= found.best), false)) found.take(next, flat(z, y, x));
              });
              value[c] = found.best, position[c] = found.last_nan < 0 ? found.winner : found.last_nan;
            }
          }
        }
      write(s.batch, s.channel, s.depth, s.top, s.bottom - s.top, values.get());
    }
  });
}

}  // namespace decomps::window
