// Groups positions by key: the plan of a scatter, and of a sparse selection.
#include "codegen/include/parallel.h"
#include <utility>

namespace decomps {

// Fills `offsets`, and `order` unless it is null, from keys that never decrease.
template <class Key, class Offset>
void group_sorted(Key key, int64_t count, int64_t rows, Offset* offsets, Offset* order, int threads) {
  parallel(threads, threads, [&](Tasks tasks) {
    for (int64_t part; tasks.next(part);) {
      const int64_t first = count * part / threads, last = count * (part + 1) / threads;
      int64_t row = first ? key(first - 1) : -1;
      for (int64_t i = first; i < last; i++) {
        while (row < key(i)) offsets[++row] = i;
        if (order) order[i] = i;
      }
    }
  });
  std::fill(offsets + (count ? key(count - 1) + 1 : 0), offsets + rows + 1, count);
}

// Row r's positions become order[offsets[r]] up to order[offsets[r + 1]], ascending, on any number of threads.
// `key(i)` is in [0, rows).
template <class Key, class Offset>
void group_by_key(Key key, int64_t count, int64_t rows, Offset* offsets, Offset* order, int threads) {
  int64_t sorted = 1;
  while (sorted < count && key(sorted - 1) <= key(sorted)) sorted++;
  if (sorted >= count) return group_sorted(key, count, rows, offsets, order, threads);

  // Each part has a counter for every row, and together they should not outnumber the keys.
  const int parts = int(std::clamp<int64_t>(count / rows, 1, threads));
  Scratch<Offset> counters(parts * rows);
  auto each_part = [&](auto body) {
    parallel(parts, parts, [&](Tasks tasks) {
      for (int64_t part; tasks.next(part);) body(&counters[part * rows], count * part / parts, count * (part + 1) / parts);
    });
  };
  each_part([=](Offset* own, int64_t first, int64_t last) {
    std::fill_n(own, rows, 0);
    _Pragma("GCC unroll 4") for (int64_t i = first; i < last; i++) own[key(i)]++;
  });
  Offset total = 0;
  for (int64_t row = 0; row < rows; row++) {
    offsets[row] = total;
    for (int part = 0; part < parts; part++) {
      const Offset own = std::exchange(counters[part * rows + row], total);
      total += own;
    }
  }
  offsets[rows] = total;
  each_part([=](Offset* own, int64_t first, int64_t last) {
    _Pragma("GCC unroll 4") for (int64_t i = first; i < last; i++) order[own[key(i)]++] = i;
  });
}

}  // namespace decomps
