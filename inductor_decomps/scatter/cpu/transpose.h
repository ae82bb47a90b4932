// Between planes and rows. A tile is computed along its lines, and leaves the cache along its columns.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"

namespace decomps::scatter {

// `evaluate(outer, line, lines, column, columns, to)` gives a tile of an (outers, height, width) tensor, densely.
template <int64_t Lines, int64_t Columns, class T, class Evaluate>
void transpose_tiles(int64_t outers, int64_t height, int64_t width, T* result, int threads, Evaluate evaluate) {
  const int64_t down = ceil_div(height, Lines), across = ceil_div(width, Columns);
  parallel(outers * down * across, threads_for(outers * height * width, threads), [&](Tasks tasks) {
    const Evaluate own = evaluate;  // so that its captures stay in registers
    alignas(64) T tile[round_up(Lines, LANES) * Columns + LANES] = {};
    for (int64_t task; tasks.next(task);) {
      // The tiles of a row's channels follow each other, so that each of its cache lines is visited once.
      const int64_t outer = task / (down * across), number = task % (down * across);
      const int64_t line = Lines * (Lines > Columns ? number / across : number % down);
      const int64_t column = Columns * (Lines > Columns ? number % across : number / down);
      const int64_t lines = std::min(Lines, height - line), columns = std::min(Columns, width - column);
      own(outer, line, lines, column, columns, tile);
      for (int64_t x = 0; x < columns; x += LANES) {
        T* const to = result + (outer * width + column + x) * height + line;
        for (int64_t y = 0; y < lines; y += LANES) {
          Vec<T> block[LANES];
          UNROLLED(l, LANES) block[l] = load<T>(tile + (y + l) * columns + x);
          transpose(block);
          UNROLLED(l, LANES) {
            if (x + l >= columns) break;
            if (Lines > Columns) __builtin_prefetch(to + l * height + y + Lines, 0, 2);  // too many streams otherwise
            store(to + l * height + y, block[l], lines - y);
          }
        }
      }
    }
  });
}

}  // namespace decomps::scatter
