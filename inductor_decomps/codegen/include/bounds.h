#include "codegen/include/simd.h"

namespace decomps {

// The position of the first index that is not in [low, high), or `count` if all are.
DECOMPS_INLINE int64_t first_outside(const int64_t* indices, int64_t count, int64_t low, int64_t high) {
  // Either difference is negative for a bad index.
  typedef uint64_t Four __attribute__((vector_size(32)));
  Four signs = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    signs |= (read<Four>(indices + i) - uint64_t(low)) | (uint64_t(high - 1) - read<Four>(indices + i));
  if ((signs[0] | signs[1] | signs[2] | signs[3]) >> 63) i = 0;
  while (i < count && indices[i] >= low && indices[i] < high) i++;
  return i;
}

}  // namespace decomps
