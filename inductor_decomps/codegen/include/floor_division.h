// Inductor divides a changing size again wherever it uses the quotient. torch's function branches on the signs, which
// keeps the compiler from moving it out of a loop. This overload gives the same quotients with no branch.
#include "codegen/include/lanes.h"
#include <c10/util/generic_math.h>

namespace c10 {

DECOMPS_INLINE int64_t div_floor_integer(int64_t dividend, int64_t divisor) {
  if (!__builtin_constant_p(divisor) || divisor <= 0) return div_floor_integer<int64_t>(dividend, divisor);
  const int64_t sign = dividend >> 63;
  return ((dividend ^ sign) / divisor) ^ sign;
}

}  // namespace c10
