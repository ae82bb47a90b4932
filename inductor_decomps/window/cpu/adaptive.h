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

// The best value so far and its position, in each lane. As in eager, the first of equals wins, but the last NaN.
struct Winners {
  Floats value;
  Ints position;

  // In any order.
  DECOMPS_INLINE void offer(Winners other) {
    const Ints is_later = other.position > position, is_nan = other.value != other.value;
    const Ints wins =
        (other.value > value) | ((other.value == value) & ~is_later) | (is_nan & ((value == value) | is_later));
    value = choose(wins, other.value, value), position = choose(wins, other.position, position);
  }
};

constexpr float LOWEST = -std::numeric_limits<float>::infinity();
// Each offer waits for the one before. In a window this wide it pays to find the maximum first, and offer only that.
constexpr int LONG_WINDOW = 16 * LANES;

// Of all but the last few values, and NaNs aside.
DECOMPS_INLINE float largest_of(const float* values, int64_t count) {
  constexpr int N = 4;
  Floats best[N];
  UNROLLED(n, N) best[n] = all(LOWEST);
  for (int64_t i = 0; i + N * LANES <= count; i += N * LANES)
    UNROLLED(n, N) {
      const Floats next = load<float>(values + i + n * LANES);
      best[n] = choose(next > best[n], next, best[n]);
    }
  float largest = LOWEST;
  UNROLLED(n, N)
    UNROLLED(l, LANES) largest = std::max(largest, best[n][l]);
  return largest;
}

// `index` is nullptr if nothing needs the winners' positions.
template <class Sizes, class Read, class Write, class Index>
void adaptive_max_pool(Sizes sizes, int most_threads, Read read, Write write, Index index) {
  const auto strips = [=]() DECOMPS_LAMBDA {
    const Adaptive a = sizes();
    const int64_t elements = a.columns.size * a.inner * ceil_div(a.lines.size, a.lines.windows);
    return Strips{a.batches, a.channels, a.depths.windows, a.lines.windows, strip_height(a.lines.windows, elements)};
  };
  const int64_t work = strips().count() * strips().height * sizes().columns.size * sizes().inner * sizes().lines.end(0);
  parallel(strips().count(), threads_for(work, most_threads), [&](Tasks tasks) {
    const Adaptive a = sizes();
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
        if (has_one_line) read(s.batch, s.channel, front, top, best.get());
        for (int64_t z = front; !has_one_line && z < a.depths.end(s.depth); z++) {
          for (int64_t y = top; y < bottom; y += at_once) {
            const int64_t count = std::min(at_once, bottom - y);
            const int32_t first = (z * a.lines.size + y) * a.columns.size;
            UNROLLED_BY(1, k, count) read(s.batch, s.channel, z, y + k, &lines[k * pitch]);
            for (int64_t i = 0; i < width; i += WIDEST_LANES<float>) {
              const bool starts = z == front && y == top;
              auto value = decomps::read<Widest<float>>(starts ? &lines[i] : &best[i]);
              auto origin = starts ? first - Widest<int32_t>{} : decomps::read<Widest<int32_t>>(&origins[i]);
              for (int32_t k = starts; k < count; k++)
                keep_larger(value, origin, &lines[k * pitch + i], first + k * int32_t(a.columns.size));
              std::memcpy(&best[i], &value, sizeof value), std::memcpy(&origins[i], &origin, sizeof origin);
            }
          }
        }
        const auto column = [&](int32_t x, int64_t c, Ints lanes) DECOMPS_LAMBDA {
          const Ints origin = has_one_line ? all(origin_of_line) : load<int32_t>(&origins[x * a.inner + c]);
          return Winners{load<float>(&best[x * a.inner + c]), origin + x + lanes};
        };
        for (int64_t window = 0; window < a.columns.windows; window++) {
          const int32_t left = a.columns.start(window), right = a.columns.end(window);
          for (int64_t c = 0; c < a.inner; c += LANES) {
            Winners found = column(left, c, Ints{});
            if (a.inner > 1) {
              for (int32_t x = left + 1; x < right; x++) found.offer(column(x, c, Ints{}));
            } else {  // the lanes take the window's columns, and those beyond it repeat the first
              const Ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
              const Winners head = {all(found.value[0]), all(found.position[0])};
              const Floats largest = all(right - left >= LONG_WINDOW ? largest_of(&best[left], right - left) : LOWEST);
              found = head;  // in case the first columns are skipped
              for (int32_t x = left; x < right; x += LANES) {
                if (right - left >= LONG_WINDOW && !lanes_set(~(load<float>(&best[x]) < largest))) continue;
                const Winners next = column(x, 0, lanes);
                const Ints inside = lanes < right - x;
                const Winners kept = {choose(inside, next.value, head.value),
                                      choose(inside, next.position, head.position)};
                if (x == left) found = kept;
                else found.offer(kept);
              }
              UNROLLED(step, 3)
                found.offer({permute(found.value, lanes ^ (1 << step)), permute(found.position, lanes ^ (1 << step))});
            }
            store(&values[window * a.inner + c], found.value), store(&winners[window * a.inner + c], found.position);
          }
        }
        write(s.batch, s.channel, s.depth, line, values.get());
        if constexpr (std::is_pointer_v<Index>)
          copy(index + strips().number(s, line) * outputs, winners.get(), outputs);
      }
    }
  });
}

}  // namespace decomps::window
