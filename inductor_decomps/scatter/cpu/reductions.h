// What the scatter kernels share.
#include "codegen/include/bounds.h"
#include "codegen/include/parallel.h"
#include <limits>
#include <stdexcept>

namespace decomps::scatter {

enum class Reduce { sum, prod, amax, amin };

template <class T, Reduce R> constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if (R == Reduce::amax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (R == Reduce::amin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return R == Reduce::prod;
}

// For scalars and vectors. A NaN wins a maximum or a minimum.
template <Reduce R, class V> DECOMPS_INLINE V combine(V a, V b) {
  if constexpr (R == Reduce::sum) return a + b;
  else if constexpr (R == Reduce::prod) return a * b;
  else return choose(b != b, b, R == Reduce::amax ? at_least(b, a) : at_most(b, a));
}

template <Reduce R, class T> DECOMPS_INLINE void fold_row(T* total, const T* row, int64_t width) {
  int64_t f = 0;
  DECOMPS_PRAGMA(GCC unroll 8)
  for (; f + WIDEST_LANES<T> <= width; f += WIDEST_LANES<T>) {
    const Widest<T> folded = combine<R>(read<Widest<T>>(total + f), read<Widest<T>>(row + f));
    std::memcpy(total + f, &folded, sizeof folded);
  }
  for (; f < width; f += LANES) {
    store(total + f, combine<R>(load<T>(total + f, width - f), load<T>(row + f, width - f)), width - f);
  }
}

struct Shape {
  int64_t outers, edges, rows, width;
};

// Calls `use` on room for one row, padded to whole vectors. `Width` is its length, or 0 if that is dynamic.
// A short row can stay in registers.
template <class T, int64_t Width, class Use> DECOMPS_INLINE void with_row(int64_t width, Use use) {
  constexpr int64_t PADDING = 64;  // the most lanes that a loop of Inductor's takes at once
  if constexpr (0 < Width && Width <= 1024) {
    alignas(64) T row[round_up(Width, PADDING)] = {};
    use(row, Width);
  } else {
    Scratch<T> row(round_up(width, PADDING));
    fill(row.get(), round_up(width, PADDING), T(0));
    use(row.get(), Width ? Width : width);
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_out_of_range(int64_t index, int64_t size) {
  throw std::out_of_range(out_of_bounds(index, size));
}

// Makes negative indices count from the end if they may, and throws unless all are then in [0, size).
DECOMPS_INLINE void check(int64_t* indices, int64_t count, int64_t size, bool wraps) {
  int64_t i = first_outside(indices, count, wraps ? -size : 0, size);
  if (i < count) throw_out_of_range(indices[i], size);
  if (wraps) {
    typedef uint64_t Four __attribute__((vector_size(32)));
    for (i = 0; i + 4 <= count; i += 4) {
      const Four wrapped = read<Four>(indices + i) + (uint64_t(size) & -(read<Four>(indices + i) >> 63));
      std::memcpy(indices + i, &wrapped, sizeof wrapped);
    }
    for (; i < count; i++) indices[i] += indices[i] < 0 ? size : 0;
  }
}

}  // namespace decomps::scatter
