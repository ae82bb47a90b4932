// Visits the edges in their own order. A task owns some features of one part's result, so it needs no atomics.
#include "scatter/cpu/reductions.h"

namespace decomps::scatter {

// Follows the sizes alone, so that the result does not depend on the threads. There are never more rows in all the
// parts than there are edges, or in the result.
inline int64_t count_parts(Shape shape, int64_t tasks, int64_t width, int64_t per_part) {
  constexpr int64_t MOST_TASKS = 32, FEWEST_ELEMENTS = 1 << 15;
  // A larger result is not in the core's own cache. An edge then costs so much that one for each row repays a part.
  constexpr int64_t CACHED_ELEMENTS = 1 << 18;
  const int64_t needed = std::max<int64_t>(shape.rows * (shape.rows * width <= CACHED_ELEMENTS ? per_part : 1), 1);
  const int64_t most = std::min({MOST_TASKS / tasks, shape.edges / needed, shape.edges * width / FEWEST_ELEMENTS});
  return int64_t(1) << (63 - __builtin_clzll(most | 1));
}

// Folds the later parts into the first, in their order.
template <Reduce R, class T> void merge_parts(T* first, const T* later, int64_t parts, int64_t size, int threads) {
  constexpr int64_t BLOCK = 2048;
  parallel(parts > 1 ? ceil_div(size, BLOCK) : 0, threads_for(parts * size / LANES, threads), [=](Tasks tasks) {
    for (int64_t task; tasks.next(task);) {
      const int64_t at = task * BLOCK, count = std::min(BLOCK, size - at);
      for (int64_t part = 1; part < parts; part++) fold_row<R>(first + at, later + (part - 1) * size + at, count);
    }
  });
}

template <Reduce R, int N, class T> DECOMPS_INLINE void fold_some(T* total, const T* values) {
  typedef T Some __attribute__((vector_size(N * sizeof(T))));
  const Some folded = combine<R>(read<Some>(total), read<Some>(values));
  std::memcpy(total, &folded, sizeof folded);
}

// A block is `Edges` by `Width`; `IsWhole` says that rows are no wider. With `ByRows` an edge has one index, and
// otherwise one for each feature. `evaluate(outer, first, count, feature, width, keys, values)` fills a block, and
// returns a function that prefetches the next. `counts` is `nullptr`, or takes the number of values for each index.
template <Reduce R, int64_t Edges, int64_t Width, bool IsWhole, bool ByRows, class Key, class T, class Count, class F>
void stream_blocks(Shape shape, int64_t per_part, T* result, Count counts, int threads, F evaluate) {
  constexpr int COPIES = 4, FEW_ROWS = 16;
  constexpr bool COUNTS = std::is_pointer_v<Count>;
  using Tally = std::conditional_t<COUNTS, std::remove_pointer_t<Count>, int>;
  const int64_t outers = shape.outers, edges = shape.edges, rows = shape.rows, groups = ceil_div(shape.width, Width);
  if (outers * groups == 0) return;
  const int64_t parts = count_parts(shape, outers * groups, Width, per_part);
  const int64_t size = outers * rows * shape.width, tallies = COUNTS * (ByRows ? outers * rows : size);
  Scratch<T> later((parts - 1) * size);
  Scratch<Tally> later_counts((parts - 1) * tallies);
  parallel(parts * outers * groups, threads_for(outers * (edges + rows) * shape.width, threads), [&](Tasks tasks) {
    alignas(64) T values[Edges * Width], spare[(COPIES - 1) * FEW_ROWS * Width];
    alignas(64) Key keys[ByRows ? Edges : Edges * Width];
    for (int64_t task; tasks.next(task);) {
      const int64_t pitch = IsWhole ? Width : shape.width, feature = task % groups * Width;
      const int64_t outer = task / groups % outers, part = task / groups / outers;
      const int64_t width = IsWhole ? Width : std::min(Width, pitch - feature), last = edges * (part + 1) / parts;
      T* const own = (part ? &later[(part - 1) * size] : result) + outer * rows * pitch + feature;
      if (width == pitch) fill(own, rows * pitch, identity<T, R>());
      for (int64_t row = 0; width < pitch && row < rows; row++) fill(own + row * pitch, width, identity<T, R>());
      const int64_t tallied = !COUNTS ? 0 : ByRows ? feature == 0 : width, tally_pitch = ByRows ? 1 : pitch;
      Tally* __restrict__ tally = nullptr;
      if constexpr (COUNTS) {
        tally = (part ? &later_counts[(part - 1) * tallies] : counts) + outer * rows * tally_pitch + !ByRows * feature;
        for (int64_t row = 0; row < rows; row++) std::fill_n(tally + row * tally_pitch, tallied, 0);
      }
      // With few rows, each fold would wait for one just before it. So edges take turns among copies of the result.
      // Doubles are asked for to get eager's last bits, and keep its order.
      const int64_t held = rows * pitch, copies = IsWhole && ByRows && sizeof(T) == 4 && rows <= FEW_ROWS ? COPIES : 1;
      T* tables[COPIES];
      UNROLLED(n, COPIES) tables[n] = n && copies > 1 ? spare + (n - 1) * held : own;
      fill(spare, (copies - 1) * held, identity<T, R>());
      for (int64_t first = edges * part / parts; first < last; first += Edges) {
        const int64_t count = std::min(Edges, last - first);
        const auto fetch = evaluate(outer, first, count, feature, width, keys, values);
        auto fold = [&](int64_t i, T* table) DECOMPS_LAMBDA {
          for (int64_t f = 0; f < tallied; f++) tally[keys[i * tallied + f] * tally_pitch + f]++;
          T* const row = table + keys[i] * pitch;
          int64_t f = 0;
          for (; ByRows && f + 4 <= width; f += 4) fold_some<R, 4>(row + f, values + i * width + f);
          if (ByRows && f + 2 <= width) fold_some<R, 2>(row + f, values + i * width + f), f += 2;
          for (; f < width; f++) {
            T& target = ByRows ? row[f] : table[keys[i * width + f] * pitch + f];
            target = combine<R>(target, values[i * width + f]);
          }
        };
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES) {
          fetch(i);  // the next block arrives while this one is folded
          UNROLLED(l, LANES) fold(i + l, tables[l % COPIES]);
        }
        for (; i < count; i++) fold(i, own);
      }
      for (int64_t n = 1; n < copies; n++) fold_row<R>(own, tables[n], held);
    }
  });
  merge_parts<R>(result, later.get(), parts, size, threads);
  if constexpr (COUNTS) merge_parts<Reduce::sum>(counts, later_counts.get(), parts, tallies, threads);
}

}  // namespace decomps::scatter
