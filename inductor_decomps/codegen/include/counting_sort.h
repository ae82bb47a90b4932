// Groups positions by key: the plan of a scatter, and of a sparse selection.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"
#include <utility>

namespace decomps {

template <class Key> bool never_decreases(const Key* keys, int64_t count) {
  constexpr int64_t BLOCK = 64, STEP = 32 / sizeof(Key);
  typedef Key Keys __attribute__((vector_size(32)));
  int64_t i = 0;
  for (; i + BLOCK < count; i += BLOCK) {
    Keys falls = {};
    UNROLLED(v, BLOCK / STEP) falls |= read<Keys>(keys + i + v * STEP + 1) - read<Keys>(keys + i + v * STEP);
    if (lanes_set((Ints)(falls < 0))) return false;
  }
  return std::is_sorted(keys + i, keys + count);
}

// Fills `offsets` from keys that never decrease, and calls `each` on every position.
template <class Key, class Offset, class Each>
void group_sorted(const Key* keys, int64_t count, int64_t rows, Offset* offsets, int threads, Each each) {
  offsets[0] = 0;
  parallel(threads, threads, [=](Tasks tasks) {
    for (int64_t part; tasks.next(part);) {
      // Parts meet where a row begins, and then no branch depends on the keys.
      auto row_at = [&](int64_t p) -> int64_t { return p == 0 || count == 0 ? 0 : keys[count * p / threads]; };
      const int64_t low = row_at(part), high = part + 1 == threads ? rows : row_at(part + 1);
      const int64_t first = std::lower_bound(keys, keys + count, low) - keys,
                    last = std::lower_bound(keys, keys + count, high) - keys;
      std::fill(offsets + low + 1, offsets + high + 1, 0);
      _Pragma("GCC unroll 8") for (int64_t i = first; i < last; i++) offsets[int64_t(keys[i]) + 1] = i + 1, each(i);
      Offset end = first;
      for (int64_t row = low; row < high; row++) offsets[row + 1] = end = std::max(end, offsets[row + 1]);
    }
  });
}

// Row r gets the records offsets[r] up to offsets[r + 1], of `Pitch` words each, for its positions in ascending order
// on any number of threads. `write(record, position)` fills one. The keys are in [0, rows).
template <int64_t Pitch, class Key, class Offset, class Word, class Write>
void group_by_key(const Key* keys, int64_t count, int64_t rows, Offset* offsets, Word* records, int threads,
                  Write write) {
  if (never_decreases(keys, count)) {
    return group_sorted(keys, count, rows, offsets, threads,
                        [=](int64_t i) DECOMPS_LAMBDA { write(records + i * Pitch, i); });
  }

  // Each part has a counter for every row, and together they should not outnumber the keys.
  const int parts = int(std::clamp<int64_t>(count / rows, 1, threads));
  Scratch<Offset> counters(parts * rows);
  auto each_part = [&](auto body) {
    parallel(parts, parts, [&](Tasks tasks) {
      for (int64_t part; tasks.next(part);)
        body(&counters[part * rows], count * part / parts, count * (part + 1) / parts);
    });
  };
  each_part([=](Offset* own, int64_t first, int64_t last) {
    std::fill_n(own, rows, 0);
    _Pragma("GCC unroll 4") for (int64_t i = first; i < last; i++) own[keys[i]]++;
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
    constexpr int64_t AHEAD = 24;  // the parts' runs share cache lines, which must come over from other cores
    _Pragma("GCC unroll 4") for (int64_t i = first; i < last - AHEAD; i++) {
      __builtin_prefetch(records + own[keys[i + AHEAD]] * Pitch, 1);
      write(records + own[keys[i]]++ * Pitch, i);
    }
    for (int64_t i = std::max(first, last - AHEAD); i < last; i++) write(records + own[keys[i]]++ * Pitch, i);
  });
}

}  // namespace decomps
