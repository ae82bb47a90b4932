// Each row reduces its own edges, in order. So that threads can share a long row, its share of each chunk of sorted
// edges is reduced first. Chunks are fixed, so the result does not depend on the threads.
#include "scatter/cpu/reductions.h"

namespace decomps::scatter {

// The order of edges that are sorted already.
struct InOrder {
  int64_t operator[](int64_t position) const { return position; }
};

// A row stays in registers only if every loop takes it in whole vectors.
template <class T> constexpr int64_t padded(int64_t width) { return round_up(width, WIDEST_LANES<T>); }

// `fold(outer, row, edge, near, far, in_order, total)` folds in one edge, and prefetches what two later ones need.
// `finish(outer, row, total)` takes a row's result.
template <class T, Reduce R, int64_t Width, class Offset, class Order, class Fold, class Finish>
void reduce_segments(Shape shape, const Offset* offsets, Order order, int threads, Fold fold, Finish finish) {
  constexpr int64_t CHUNK = 1024, AHEAD = 16;
  const int64_t outers = shape.outers, edges = shape.edges, rows = shape.rows;
  const int64_t chunks = ceil_div(edges, CHUNK);
  threads = threads_for(outers * (edges + rows) * (shape.width + 4), threads);
  const auto fold_edges = [=](int64_t outer, int64_t row, int64_t first, int64_t last, T* total) DECOMPS_LAMBDA {
    const int64_t ahead = last + 2 * AHEAD <= edges ? AHEAD : 0;
    for (int64_t at = first; at < last; at++) {
      fold(outer, row, order[at], order[at + ahead], order[at + 2 * ahead], order[at + ahead] == order[at] + AHEAD,
           total);
    }
  };

  // Most runs of rows are too short to be long even together.
  bool has_long_row = false;
  const int64_t step = CHUNK * rows / (2 * edges + CHUNK) + 1;
  for (int64_t row = 0; row < rows && !has_long_row; row += step) {
    const int64_t end = std::min(row + step, rows);
    if (offsets[end] - offsets[row] < CHUNK) continue;
    for (int64_t each = row; each < end; each++) has_long_row |= offsets[each + 1] - offsets[each] >= CHUNK;
  }
  // A chunk meets at most two long rows: one that has its first edge, and one that begins later and has its last.
  Scratch<T> partials(has_long_row * outers * chunks * 2 * padded<T>(shape.width));
  parallel(has_long_row * outers * chunks * 2, threads, [&](Tasks tasks) {
    with_row<T, Width>(shape.width, [&, fold_edges](T* total, int64_t width) DECOMPS_LAMBDA {
      const int64_t room = padded<T>(width);
      for (int64_t task; tasks.next(task);) {
        const int64_t first = task / 2 % chunks * CHUNK, last = std::min(first + CHUNK, edges), is_later = task % 2;
        const int64_t row = std::upper_bound(offsets, offsets + rows, is_later ? last - 1 : first) - offsets - 1;
        const int64_t begin = offsets[row], end = offsets[row + 1];
        if (end - begin < CHUNK || is_later != (begin > first)) continue;
        fill(total, room, identity<T, R>());
        fold_edges(task / 2 / chunks, row, std::max(first, begin), std::min(last, end), total);
        std::copy_n(total, room, &partials[task * room]);
      }
    });
  });

  // Blocks of rows that have about the same number of rows plus edges.
  const int64_t repaid =
      (edges + rows) * (shape.width + 4) / (32 * WORK_PER_THREAD) + 2 * threads;  // each is searched for
  const int64_t blocks = threads > 1 ? std::min({rows, TASKS_PER_THREAD * threads, repaid}) : 1;
  auto first_row = [&](int64_t block) {
    auto before = [&](const auto& offset) { return (offset + (&offset - offsets)) * blocks < (edges + rows) * block; };
    return std::partition_point(offsets, offsets + rows, before) - offsets;
  };
  // A task is one of a block's equal runs of rows, so that threads finish together without more searches.
  const int64_t runs = threads > 1 && outers * blocks < TASKS_PER_THREAD * threads ? 8 : 1;
  parallel(outers * blocks * runs, threads, [&](Tasks tasks) {
    with_row<T, Width>(shape.width, [&, fold_edges, finish](T* total, int64_t width) DECOMPS_LAMBDA {
      const int64_t room = padded<T>(width);
      int64_t block = -1, start = 0, count = 0;
      for (int64_t task; tasks.next(task);) {
        if (const int64_t now = task / runs % blocks; now != block) {
          start = now == block + 1 ? start + count : first_row(now);
          count = first_row(now + 1) - start, block = now;
        }
        const int64_t outer = task / runs / blocks, run = task % runs;
        const int64_t top = start + count * run / runs, bottom = start + count * (run + 1) / runs;
        for (int64_t row = top; row < bottom; row++) {
          fill(total, room, identity<T, R>());
          const int64_t first = offsets[row], last = offsets[row + 1];
          if (__builtin_expect(last - first < CHUNK, true)) {
            fold_edges(outer, row, first, last, total);
          } else {
            for (int64_t chunk = first / CHUNK; chunk * CHUNK < last; chunk++)
              fold_row<R>(total, &partials[((outer * chunks + chunk) * 2 + (first > chunk * CHUNK)) * room], room);
          }
          finish(outer, row, total);
        }
      }
    });
  });
}

}  // namespace decomps::scatter
