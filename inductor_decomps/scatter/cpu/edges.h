// Kernels that take one edge after another, with no plan and no parts.
#include "scatter/cpu/reductions.h"

namespace decomps::scatter {

// Calls `each(first, count)` on blocks of edges.
template <int64_t Block, class Each> void for_blocks(int64_t edges, int threads, Each each) {
  parallel(ceil_div(edges, Block), threads, [&](Tasks tasks) {
    const Each own = each;  // so that its captures stay in registers
    for (int64_t task; tasks.next(task);) own(task * Block, std::min(Block, edges - task * Block));
  });
}

// Copies the indices, and says whether all are in [0, size).
template <class Given, class Checked>
DECOMPS_INLINE bool copy_if_inside(const Given* from, int64_t count, int64_t size, Checked* to) {
  const Vec<Given> highest = all(Given(std::min<int64_t>(size - 1, std::numeric_limits<Given>::max())));
  Vec<Given> signs = {};  // either term is negative for a bad index
  int64_t i = 0;
  if constexpr (WIDEST_LANES<Given> == LANES && sizeof(Checked) < sizeof(Given)) {  // narrowing is one instruction
    Widest<uint64_t> most = {};
    for (; i + LANES <= count; i += LANES) {
      const auto some = read<Widest<uint64_t>>(from + i);
      most = choose(some > most, some, most), store(to + i, __builtin_convertvector(some, Vec<Checked>));
    }
    UNROLLED(l, LANES)
      if (i > 0 && most[l] >= uint64_t(size)) return false;
  }
  for (; i + LANES <= count; i += LANES) {
    signs |= load<Given>(from + i) | (highest - (load<Given>(from + i) & all(std::numeric_limits<Given>::max())));
    if constexpr (sizeof(Checked) < sizeof(Given)) store(to + i, load_narrowed(from + i));
    else store(to + i, load<Checked>(from + i));
  }
  bool is_inside = !lanes_set(signs < Vec<Given>{});
  for (; i < count; i++) is_inside &= from[i] >= 0 && from[i] < size, to[i] = Checked(from[i]);
  return is_inside;
}

// `evaluate(first, count, room)` returns a block of the index, in place or in `room`.
template <class Checked, class Evaluate>
void check_index(int64_t edges, int64_t size, bool wraps, Checked* result, int threads, Evaluate evaluate) {
  constexpr int64_t BLOCK = 1024;
  for_blocks<BLOCK>(edges, threads_for(edges / 4, threads), [=](int64_t first, int64_t count) DECOMPS_LAMBDA {
    alignas(64) int64_t block[BLOCK];
    const auto* given = evaluate(first, count, block);
    if (copy_if_inside(given, count, size, result + first)) return;
    if ((const void*)given != block) std::copy_n(given, count, block);
    check(block, count, size, wraps);
    std::copy_n(block, count, result + first);
  });
}

// Copies `given` to `offsets`, and gives each edge its row. Throws unless they rise from 0 to `edges`.
template <class Given, class Offset>
void split_edges(const Given* given, int64_t rows, int64_t edges, Offset* offsets, Offset* index, int threads) {
  if (given[0] != 0 || given[rows] != edges || !std::is_sorted(given, given + rows + 1)) {
    throw std::out_of_range(
        "offsets, or the running sum of lengths, must start at 0, never decrease, and stay within the " +
        std::to_string(edges) + " values");
  }
  std::copy_n(given, rows + 1, offsets);
  for_blocks<256>(rows, threads_for(edges / LANES + rows, threads), [=](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; row++)
      fill(index + given[row], given[row + 1] - given[row], Offset(row));
  });
}

// Sums the features of each edge and head. `evaluate(edge, near, to)` gives an edge's terms, and prefetches `near`'s.
template <int64_t Heads, int64_t Features, class T, class Evaluate>
void sum_features(int64_t edges, int64_t any_heads, int64_t any_features, T* result, int threads, Evaluate evaluate) {
  constexpr int64_t AHEAD = 8;
  parallel(ceil_div(edges, LANES), threads_for(edges * any_heads * any_features, threads), [&](Tasks tasks) {
    const int64_t heads = Heads ? Heads : any_heads, features = Features ? Features : any_features;
    const Evaluate own = evaluate;
    Scratch<Vec<T>> partial(LANES * heads);
    std::fill_n(partial.get(), LANES * heads, Vec<T>{});
    with_row<T, Heads * Features>(heads * features, [&](T* terms, int64_t) DECOMPS_LAMBDA {
      for (int64_t task; tasks.next(task);) {
        const int64_t first = task * LANES, count = std::min<int64_t>(LANES, edges - first);
        for (int64_t edge = first; edge < first + count; edge++) {
          own(edge, std::min(edge + AHEAD, edges - 1), terms);
          UNROLLED_BY(8, head, heads) {
            const T* row = terms + head * features;
            Vec<T> sum = load<T>(row, features);
            for (int64_t f = LANES; f < features; f += LANES) sum += load<T>(row + f, features - f);
            partial[(edge - first) * heads + head] = sum;
          }
        }
        T* to = result + first * heads;
        for (int64_t i = 0; i < count * heads; i += LANES) store(to + i, sum_each(&partial[i]), count * heads - i);
      }
    });
  });
}

}  // namespace decomps::scatter
