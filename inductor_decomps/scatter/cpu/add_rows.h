// Adds each edge straight to its row of the result.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"
#include <vector>

namespace decomps::scatter {

// `add(edge, near, row)` adds an edge to its row, and prefetches what `near` needs.
template <class Key, class Add> struct Term {
  const Key* index;
  Add add;
};
template <class Key, class Add> Term(const Key*, Add) -> Term<Key, Add>;

// With `SumsApart`, a row takes only this many edges straight. Each is rounded to the row's own magnitude.
constexpr uint8_t MOST_STRAIGHT_EDGES = 16;

// The sums of the further edges of crowded rows. Each term has its own, as if it had been scattered by itself.
template <class T> struct Overflows {
  int64_t terms, width;
  Scratch<int64_t> starts;  // of each crowded row's sums. The other entries are never touched.
  std::vector<int64_t> rows;
  std::vector<T> sums;

  Overflows(int64_t terms, int64_t width, int64_t all_rows) : terms(terms), width(width), starts(all_rows) {}

  // Where the next edge of a row goes. `count` stops at one past the most.
  DECOMPS_INLINE T* place(T* straight, int64_t row, uint8_t& count, int term) {
    if (__builtin_expect(count < MOST_STRAIGHT_EDGES, true)) return count++, straight;
    if (count == MOST_STRAIGHT_EDGES) count++, open(row);
    return &sums[starts[row] + term * width];
  }
  __attribute__((noinline)) void open(int64_t row) {
    rows.push_back(row);
    starts[row] = sums.size();
    sums.resize(sums.size() + terms * width);
  }
  void add_to(T* result) const {
    const T* sum = sums.data();
    for (const int64_t row : rows)
      for (int64_t term = 0; term < terms; term++)
        for (int64_t i = 0; i < width; i++) result[row * width + i] += *sum++;
  }
};

// Every thread reads the whole index, and takes the rows that are its own, so the result does not depend on the
// threads.
template <bool SumsApart, bool IsNarrow, class T, class... Terms>
void add_rows(int64_t edges, int64_t rows, int64_t width, T* result, int threads, Terms... terms) {
  // Nothing prefetches a block's first edges, so a block is many times longer than the distance.
  constexpr int64_t BLOCK = IsNarrow ? 2048 : 256, RUNS_FOR_A_PART = 32;
  constexpr int64_t AHEAD = IsNarrow ? 48 : 4, PREFETCHED_BYTES = IsNarrow ? 1 : 256;
  const uint64_t parts = threads_for(edges * width * sizeof...(terms), int(std::min<int64_t>(threads, width)));
  // Rows are shared out in runs, because the neighbouring edges of a splat go to neighbouring rows.
  const int run_bits = 63 - __builtin_clzll(edges / (RUNS_FOR_A_PART * parts) | 1);
  parallel(parts, parts, [&](Tasks tasks) {
    for (int64_t part; tasks.next(part);) {
      std::vector<uint8_t> taken(SumsApart ? rows : 0);
      Overflows<T> overflows(sizeof...(terms), width, taken.size());
      const auto add_block = [=, counts = taken.data(), &overflows](const auto term, int number,
                                                                    int64_t first) DECOMPS_LAMBDA {
        int64_t mine[BLOCK], count = 0;
        for (int64_t edge = first; edge < std::min(first + BLOCK, edges); edge++) {
          const uint32_t hash = uint32_t(term.index[edge] >> run_bits) * 2654435769u;  // for evenly spaced rows
          mine[count] = edge, count += int64_t(hash * parts >> 32) == part;
        }
        for (int64_t i = 0; i < count; i++) {
          const int64_t near = mine[std::min(i + AHEAD, count - 1)], row = term.index[mine[i]];
          prefetch<PREFETCHED_BYTES>(result + term.index[near] * width);
          if constexpr (SumsApart) prefetch<1>(counts + term.index[near]);
          T* to = result + row * width;
          term.add(mine[i], near, SumsApart ? overflows.place(to, row, counts[row], number) : to);
        }
      };
      for (int64_t first = 0; first < edges; first += BLOCK) {
        int number = 0;
        (add_block(terms, number++, first), ...);
      }
      overflows.add_to(result);
    }
  });
}

}  // namespace decomps::scatter
