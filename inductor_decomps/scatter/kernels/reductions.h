#include "codegen/include/bounds.h"
#include <limits>
#include <stdexcept>
#include <string>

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
  _Pragma("GCC unroll 8") for (int64_t f = 0; f < width; f += LANES) {
    store(total + f, combine<R>(load<T>(total + f, width - f), load<T>(row + f, width - f)), width - f);
  }
}

// Rows of which only those in [low, high) have been given their starting value.
template <class T, Reduce R> struct RowRange {
  T* data;
  int64_t low = 0, high = 0;

  DECOMPS_INLINE bool has(int64_t row) const { return uint64_t(row - low) < uint64_t(high - low); }
  DECOMPS_INLINE T* reach(int64_t row, int64_t width) {
    if (__builtin_expect(!has(row), false)) {
      if (low == high) low = high = row;
      const int64_t first = std::min(row, high), last = row < low ? low : row + 1;
      fill(data + first * width, (last - first) * width, identity<T, R>());
      low = std::min(low, row), high = std::max(high, row + 1);
    }
    return data + row * width;
  }
};

// Makes negative indices count from the end if they may, and throws unless all are then in [0, size).
template <bool Wraps> DECOMPS_INLINE void check(int64_t* indices, int64_t count, int64_t size) {
  int64_t i = first_outside(indices, count, Wraps ? -size : 0, size);
  if (i < count) {
    throw std::out_of_range("index " + std::to_string(indices[i]) + " is out of bounds for a dimension with size " + std::to_string(size) + ": index out of range");
  }
  if constexpr (Wraps) {
    typedef uint64_t Four __attribute__((vector_size(32)));
    for (i = 0; i + 4 <= count; i += 4) {
      const Four wrapped = read<Four>(indices + i) + (uint64_t(size) & -(read<Four>(indices + i) >> 63));
      std::memcpy(indices + i, &wrapped, sizeof wrapped);
    }
    for (; i < count; i++) indices[i] += indices[i] < 0 ? size : 0;
  }
}

}  // namespace decomps::scatter
