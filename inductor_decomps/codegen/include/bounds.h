#include "codegen/include/simd.h"
#include <string>

namespace decomps {

[[gnu::cold, gnu::noinline]] inline std::string out_of_bounds(int64_t index, int64_t size) {
  return "index " + std::to_string(index) + " is out of bounds for a dimension with size " + std::to_string(size) +
         ": index out of range";
}

// The position of the first index that is not in [low, high), or `count` if all are.
DECOMPS_INLINE int64_t first_outside(const int64_t* indices, int64_t count, int64_t low, int64_t high) {
  // Either difference is negative for a bad index.
  constexpr int L = WIDEST_LANES<uint64_t>;
  Widest<uint64_t> signs = {};
  int64_t i = 0;
  for (; i + L <= count; i += L) {
    const auto some = read<Widest<uint64_t>>(indices + i);
    signs |= (some - uint64_t(low)) | (uint64_t(high - 1) - some);
  }
  UNROLLED(l, L) i = signs[l] >> 63 ? 0 : i;
  while (i < count && indices[i] >= low && indices[i] < high) i++;
  return i;
}

}  // namespace decomps
