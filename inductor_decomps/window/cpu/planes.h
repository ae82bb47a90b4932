// Gradients that are added up a plane at a time, each term where it falls. A plane of interleaved channels is an image.
#include "window/cpu/lines.h"

namespace decomps::window {

struct Planes {
  int64_t batches, channels;
  int64_t elements;  // of one plane's sums
  int64_t terms;     // that are added to them
};

// `add(batch, channel, sums)` adds a plane's terms, and `write` takes the sums. If they need no writing, `result` is
// where they go, and otherwise nullptr. A task owns its plane, so the sums are repeatable.
template <class T, class Result, class Add, class Write>
DECOMPS_INLINE void sum_planes(Planes p, Tasks tasks, Result result, Add add, Write write) {
  constexpr bool IS_DIRECT = std::is_pointer_v<Result>;
  Scratch<T> own(IS_DIRECT ? 0 : p.elements);
  for (int64_t plane; tasks.next(plane);) {
    T* sums = own.get();
    if constexpr (IS_DIRECT) sums = result + plane * p.elements;
    fill(sums, p.elements, T(0));
    add(plane / p.channels, plane % p.channels, sums);
    if constexpr (!IS_DIRECT) write(plane / p.channels, plane % p.channels, sums);
  }
}

template <class Body> void over_planes(Planes p, int threads, Body body) {
  const int64_t planes = p.batches * p.channels;
  parallel(planes, threads_for(planes * (p.elements / 4 + p.terms), threads), body);
}

template <class T, class Sizes, class Result, class Add, class Write>
void fold_planes(Sizes sizes, int threads, Result result, Add add, Write write) {
  over_planes(sizes(), threads, [&](Tasks tasks) { sum_planes<T>(sizes(), tasks, result, add, write); });
}

struct Winners {
  int64_t batches, channels, inner;
  int64_t pixels;                  // of a plane of the result
  int64_t depths, lines, columns;  // of windows

  DECOMPS_INLINE int64_t width() const { return columns * inner; }
  DECOMPS_INLINE Planes planes() const { return {batches, channels, pixels * inner, depths * lines * width()}; }
};

// The gradient of max pooling. `read(batch, channel, depth, line, values, positions)` gives a line of windows.
template <class T, class Sizes, class Result, class Read, class Write>
void unpool(Sizes sizes, int threads, Result result, Read read, Write write) {
  over_planes(sizes().planes(), threads, [&](Tasks tasks) {
    const Winners w = sizes();
    // A short line that had only just been stored would stall its loads, so several are read at once.
    const int64_t at_once = std::min(ceil_div(256, w.width()), w.lines);
    Scratch<T> values(at_once * w.width());
    Scratch<int32_t> positions(at_once * w.width());
    const auto add = [&, read](int64_t batch, int64_t channel, T* __restrict__ sums) DECOMPS_LAMBDA {
      for (int64_t depth = 0; depth < w.depths; depth++)
        for (int64_t top = 0; top < w.lines; top += at_once) {
          const int64_t count = std::min(at_once, w.lines - top);
          for (int64_t k = 0; k < count; k++)
            read(batch, channel, depth, top + k, &values[k * w.width()], &positions[k * w.width()]);
          for (int64_t i = 0; i < count * w.width(); i += w.inner)
            for (int64_t c = 0; c < w.inner; c++) {
              const uint64_t pixel = int64_t(positions[i + c]);  // a caller of ATen's op may pass any
              if (pixel < uint64_t(w.pixels)) sums[pixel * w.inner + c] += values[i + c];
            }
        }
    };
    sum_planes<T>(w.planes(), tasks, result, add, write);
  });
}

}  // namespace decomps::window
