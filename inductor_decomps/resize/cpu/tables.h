// One axis's table, as the kernels read it.
#include "codegen/include/simd.h"

namespace decomps::resize {

// Output i sums weight(i, k) * source[start[i] + k] for k < count(i). A vector's worth of spare entries repeat the
// last.
template <class T> struct Table {
  const int32_t* start;
  const T* weights;
  int64_t pitch, taps, sources, outputs;
  int bits;  // of a fixed-point weight's fraction

  // An axis that the image does not have.
  static DECOMPS_INLINE Table none() {
    static constexpr int32_t WINDOWS[] = {0, 0, 1, 1};
    static constexpr T WEIGHTS[] = {1, 1};
    return {WINDOWS, WEIGHTS, 2, 1, 1, 1, 0};
  }

  DECOMPS_INLINE int count(int64_t i) const { return start[pitch + i]; }
  DECOMPS_INLINE int64_t end(int64_t i) const { return start[i] + count(i); }
  // Source pixels for each output.
  DECOMPS_INLINE float step() const { return float(end(outputs - 1) - start[0]) / outputs; }
  DECOMPS_INLINE T weight(int64_t i, int64_t k) const { return weights[k * pitch + i]; }
  DECOMPS_INLINE Table from(int64_t i) const {
    return {start + i, weights + i, pitch, taps, sources, outputs - i, bits};
  }

  template <class Out> DECOMPS_INLINE void put(Out* to, Vec<T> sums, int64_t lanes = LANES) const {
    if constexpr (std::is_integral_v<T>) {
      const uint64_t bytes = saturated((sums + (1 << (bits - 1))) >> bits);
      std::memcpy(to, &bytes, lanes);
    } else {
      store(to, sums, lanes);
    }
  }
};

}  // namespace decomps::resize
