// Adaptive max pooling, whose windows differ in size: down each column of a line of windows, and then across.
#include "window/cpu/lines.h"
#include <limits>

namespace decomps::window {

struct Adaptive {
  struct Axis {
    int64_t size, windows;

    DECOMPS_INLINE int64_t start(int64_t window) const { return window * size / windows; }
    DECOMPS_INLINE int64_t end(int64_t window) const { return ceil_div((window + 1) * size, windows); }
  };
  int64_t batches, channels, inner;
  Axis depths, lines, columns;
};

constexpr float LOWEST = -std::numeric_limits<float>::infinity();
constexpr int32_t NOWHERE = std::numeric_limits<int32_t>::max();
// In a window of this many vectors it pays to skip those that do not hold its maximum.
constexpr int LONG_WINDOW = 16;

// Gives every lane the result of all.
template <class V, class Combine> DECOMPS_INLINE V across_lanes(V v, Combine combine) {
  UNROLLED(step, 3) v = combine(v, permute(v, Ints{0, 1, 2, 3, 4, 5, 6, 7} ^ (1 << step)));
  return v;
}

// In each lane, the largest of `values(i)`, or NaN if there is one. If `IsShared`, all lanes hold one window.
template <bool IsShared, class Values> DECOMPS_INLINE Floats largest_of(int64_t count, Values values) {
  Floats even = all(LOWEST), odd = even;  // each maximum waits for the one before
  Ints nans = {};
  for (int64_t i = 0; i < count; i += 2) {
    const Floats a = values(i), b = values(std::min(i + 1, count - 1));
    even = at_least(a, even), odd = at_least(b, odd), nans |= (a != a) | (b != b);
  }
  Floats largest = at_least(even, odd);
  if (IsShared) {
    largest = across_lanes(largest, [](Floats a, Floats b) DECOMPS_LAMBDA { return at_least(a, b); });
    nans = all(-int32_t(lanes_set(nans) != 0));
  }
  return choose(nans, all(std::numeric_limits<float>::quiet_NaN()), largest);
}

// Where that lies. As in eager, the first of equals wins, but the last NaN, whose position is inverted meanwhile.
template <bool IsShared, class Values, class Positions>
DECOMPS_INLINE Ints position_of(Floats largest, int64_t count, Values values, Positions positions) {
  const auto least = [](Ints a, Ints b) DECOMPS_LAMBDA { return at_most(a, b); };
  Ints first = all(NOWHERE);
  for (int64_t i = 0; i < count; i++) {
    const Floats next = values(i);
    if (IsShared && count >= LONG_WINDOW && !lanes_set(~(next < largest))) continue;
    first = least(first, choose(next != next, ~positions(i), choose(next == largest, positions(i), all(NOWHERE))));
  }
  if (IsShared) first = across_lanes(first, least);
  return choose(first < 0, ~first, first);
}

// `index` is nullptr if nothing needs the winners' positions.
template <class Sizes, class Read, class Write, class Index>
void adaptive_max_pool(Sizes sizes, int most_threads, Read read, Write write, Index index) {
  constexpr bool HAS_INDEX = std::is_pointer_v<Index>;
  const auto strips = [=]() DECOMPS_LAMBDA {
    const Adaptive a = sizes();
    const int64_t elements = a.columns.size * a.inner * ceil_div(a.lines.size, a.lines.windows);
    return Strips{a.batches, a.channels, a.depths.windows, a.lines.windows, strip_height(a.lines.windows, elements)};
  };
  const int64_t work = strips().count() * strips().height * sizes().columns.size * sizes().inner * sizes().lines.end(0);
  parallel(strips().count(), threads_for(work, most_threads), [&](Tasks tasks) {
    const Adaptive a = sizes();
    const auto own_read = read;  // a copy, so that its captures stay in registers
    const int64_t width = a.columns.size * a.inner, outputs = a.columns.windows * a.inner;
    const int64_t pitch = round_up(width, 2 * LANES), at_once = std::clamp<int64_t>(STRIP_ELEMENTS / pitch, 1, 32);
    Scratch<float> lines(at_once * pitch), best(pitch + LANES), values(outputs + LANES);
    Scratch<int32_t> origins(pitch + LANES), winners(outputs + LANES);
    fill(lines.get(), at_once * pitch, 0.f), fill(best.get(), pitch + LANES, 0.f),
        fill(origins.get(), pitch + LANES, 0);
    for (int64_t task; tasks.next(task);) {
      const Strip s = strips()[task];
      for (int64_t line = s.top; line < s.bottom; line++) {
        const int64_t front = a.depths.start(s.depth), top = a.lines.start(line), bottom = a.lines.end(line);
        const bool has_one_line = a.depths.end(s.depth) - front == 1 && bottom - top == 1;
        const int32_t origin_of_line = (front * a.lines.size + top) * a.columns.size;
        if (has_one_line) own_read(s.batch, s.channel, front, top, best.get());
        for (int64_t z = front; !has_one_line && z < a.depths.end(s.depth); z++) {
          for (int64_t y = top; y < bottom; y += at_once) {
            const int64_t count = std::min(at_once, bottom - y);
            const int32_t first = (z * a.lines.size + y) * a.columns.size;
            UNROLLED_BY(1, k, count) own_read(s.batch, s.channel, z, y + k, &lines[k * pitch]);
            for (int64_t i = 0; i < width; i += WIDEST_LANES<float>) {
              const bool starts = z == front && y == top;
              auto value = decomps::read<Widest<float>>(starts ? &lines[i] : &best[i]);
              auto origin = starts ? first - Widest<int32_t>{} : decomps::read<Widest<int32_t>>(&origins[i]);
              for (int32_t k = starts; k < count; k++)
                keep_larger(value, origin, &lines[k * pitch + i], first + k * int32_t(a.columns.size));
              std::memcpy(&best[i], &value, sizeof value);
              if (HAS_INDEX) std::memcpy(&origins[i], &origin, sizeof origin);
            }
          }
        }
        const auto origin = [&](int64_t at) DECOMPS_LAMBDA {
          return has_one_line ? all(origin_of_line) : load<int32_t>(&origins[at]);
        };
        const auto pool = [&](auto is_shared, int64_t to, int64_t count, auto taps, auto places) DECOMPS_LAMBDA {
          const Floats largest = largest_of<is_shared>(count, taps);
          store(&values[to], largest);
          if (HAS_INDEX) store(&winners[to], position_of<is_shared>(largest, count, taps, places));
        };
        for (int64_t window = 0; window < a.columns.windows; window++) {
          const int32_t left = a.columns.start(window), length = a.columns.end(window) - left;
          if (a.inner > 1) {  // the lanes take a pixel's channels
            for (int64_t c = 0; c < a.inner; c += LANES) {
              const auto taps = [&](int32_t i) DECOMPS_LAMBDA { return load<float>(&best[(left + i) * a.inner + c]); };
              const auto places = [&](int32_t i) DECOMPS_LAMBDA { return origin((left + i) * a.inner + c) + left + i; };
              pool(std::false_type{}, window * a.inner + c, length, taps, places);
            }
          } else if (const Ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
                     length < LANES) {  // spare lanes repeat the last column
            const Ints own = at_most(lanes, all(length - 1));
            const auto taps = [&](int32_t) DECOMPS_LAMBDA { return permute(load<float>(&best[left]), own); };
            const auto places = [&](int32_t) DECOMPS_LAMBDA { return permute(origin(left), own) + left + own; };
            pool(std::true_type{}, window, 1, taps, places);
          } else {  // the last vector overlaps the one before
            const auto column = [&](int32_t i) DECOMPS_LAMBDA { return left + std::min(i * LANES, length - LANES); };
            const auto taps = [&](int32_t i) DECOMPS_LAMBDA { return load<float>(&best[column(i)]); };
            const auto places = [&](int32_t i) DECOMPS_LAMBDA { return origin(column(i)) + column(i) + lanes; };
            pool(std::true_type{}, window, ceil_div(length, LANES), taps, places);
          }
        }
        write(s.batch, s.channel, s.depth, line, values.get());
        if constexpr (HAS_INDEX) copy(index + strips().number(s, line) * outputs, winners.get(), outputs);
      }
    }
  });
}

}  // namespace decomps::window
