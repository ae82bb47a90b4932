// Streaming for wide rows. Each part of the edges is folded straight into rows of its own, and these are then merged.
// A part holds only the range of rows that it has met, so edges that are in order cost no more memory than one part.
#include "scatter/cpu/reductions.h"

namespace decomps::scatter {

// The least and the greatest of at least one.
template <class Key> DECOMPS_INLINE std::pair<int64_t, int64_t> extremes(const Key* keys, int64_t count) {
  Widest<Key> least = keys[0] - Widest<Key>{}, most = least;
  int64_t i = 0, low = keys[0], high = keys[0];
  for (; i + WIDEST_LANES<Key> <= count; i += WIDEST_LANES<Key>) {
    const auto v = read<Widest<Key>>(keys + i);
    least = choose(v < least, v, least), most = choose(v > most, v, most);
  }
  UNROLLED(l, WIDEST_LANES<Key>) low = std::min<int64_t>(low, least[l]), high = std::max<int64_t>(high, most[l]);
  for (; i < count; i++) low = std::min<int64_t>(low, keys[i]), high = std::max<int64_t>(high, keys[i]);
  return {low, high};
}

// Rows of which only those in [low, high) have been given their starting value.
template <class T, Reduce R> struct RowRange {
  T* data;
  int64_t low = 0, high = 0;

  DECOMPS_INLINE bool has(int64_t row) const { return uint64_t(row - low) < uint64_t(high - low); }
  // Takes in the rows of a block of edges, which is not empty.
  template <class Key> DECOMPS_INLINE void reach(const Key* rows, int64_t count, int64_t width) {
    const auto [least, most] = extremes(rows, count);
    if (low == high) low = high = least;
    if (least < low) fill(data + least * width, (low - least) * width, identity<T, R>()), low = least;
    if (most >= high) fill(data + high * width, (most + 1 - high) * width, identity<T, R>()), high = most + 1;
  }
};

// `locate(outer, first, count, to)` gives a block's rows, and `fold(outer, edge, near, row)` folds in one edge.
// The first part uses `result` if there is one. `IsFinal` says that `finish(outer, row, total)` only copies there.
template <class T, Reduce R, int64_t Width, class Key, int RowBytes, bool IsFinal, class Locate, class Fold,
          class Finish>
void stream_rows(Shape shape, int64_t per_part, T* result, int threads, Locate locate, Fold fold, Finish finish) {
  constexpr int64_t BLOCK = 256, AHEAD = 8;
  const int64_t outers = shape.outers, edges = shape.edges, rows = shape.rows, plane = rows * shape.width;
  threads = threads_for(outers * (edges + rows) * shape.width, threads);
  const int64_t parts = std::clamp<int64_t>(edges / (per_part * rows + 1), 1, ceil_div(threads, outers + !outers));
  const int64_t in_result = result ? outers : 0;
  Scratch<T> memory((parts * outers - in_result) * plane);
  Scratch<RowRange<T, R>> ranges(parts * outers);

  parallel(parts * outers, threads, [&](Tasks tasks) {
    const int64_t width = Width ? Width : shape.width;
    const auto fold_edge = fold;  // so that its captures stay in registers
    alignas(64) Key block[BLOCK + AHEAD];
    for (int64_t task; tasks.next(task);) {
      const int64_t outer = task % outers, part = task / outers, last = edges * (part + 1) / parts;
      RowRange<T, R> own{task < in_result ? result + task * plane : &memory[(task - in_result) * plane]};
      for (int64_t first = edges * part / parts; first < last; first += BLOCK) {
        const int64_t count = std::min(BLOCK, last - first);
        locate(outer, first, count, block);
        if (own.high - own.low < rows) own.reach(block, count, width);
        std::fill_n(block + count, AHEAD, block[count - 1]);
        for (int64_t i = 0; i < count; i++) {
          prefetch<RowBytes>(own.data + block[i + AHEAD] * width);
          fold_edge(outer, first + i, std::min(first + i + AHEAD, last - 1), own.data + block[i] * width);
        }
      }
      ranges[task] = own;
    }
  });

  const int64_t at_once = ceil_div(BLOCK, shape.width + !shape.width), blocks = ceil_div(rows, at_once);
  parallel(outers * blocks, threads, [&](Tasks tasks) {
    with_row<T, Width>(shape.width, [&, finish](T* total, int64_t width) DECOMPS_LAMBDA {
      for (int64_t task; tasks.next(task);) {
        const int64_t outer = task / blocks, first = task % blocks * at_once;
        const int64_t last = std::min(first + at_once, rows) - 1;
        if (IsFinal && parts == 1 && ranges[outer].has(first) && ranges[outer].has(last)) continue;
        for (int64_t row = first; row <= last; row++) {
          bool is_done = IsFinal && ranges[outer].has(row);
          for (int64_t part = 1; part < parts; part++) is_done &= !ranges[part * outers + outer].has(row);
          if (is_done) continue;
          fill(total, width, identity<T, R>());
          for (int64_t part = outer; part < parts * outers; part += outers) {
            if (ranges[part].has(row)) fold_row<R>(total, ranges[part].data + row * width, width);
          }
          finish(outer, row, total);
        }
      }
    });
  });
}

}  // namespace decomps::scatter
