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
  else return b != b ? b : R == Reduce::amax ? (b > a ? b : a) : (b < a ? b : a);
}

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
