// Eight 64-bit lanes as two native vectors. Given one vector of that size, compilers keep it in memory and compare
// it a lane at a time.
#include <cstdint>

#define DECOMPS_INLINE inline __attribute__((always_inline))

namespace decomps {

template <class T> struct Halves {
  typedef T Half __attribute__((vector_size(32)));
  Half low, high;

  Halves() = default;
  DECOMPS_INLINE Halves(Half low, Half high) : low(low), high(high) {}
  DECOMPS_INLINE Halves(T x) : low{x, x, x, x}, high{x, x, x, x} {}
  DECOMPS_INLINE T& operator[](int lane) { return ((T*)this)[lane]; }
  DECOMPS_INLINE T operator[](int lane) const { return ((const T*)this)[lane]; }
  DECOMPS_INLINE Halves operator-() const { return {-low, -high}; }
  DECOMPS_INLINE Halves operator~() const { return {~low, ~high}; }

#define DECOMPS_ARITHMETIC(op)                                                                                \
  friend DECOMPS_INLINE Halves operator op(Halves a, Halves b) { return {a.low op b.low, a.high op b.high}; } \
  DECOMPS_INLINE Halves& operator op## = (Halves b) { return *this = *this op b; }
#define DECOMPS_COMPARISON(op)                                            \
  friend DECOMPS_INLINE Halves<int64_t> operator op(Halves a, Halves b) { \
    using Bits = typename Halves<int64_t>::Half;                          \
    return {(Bits)(a.low op b.low), (Bits)(a.high op b.high)};            \
  }
  // clang-format off
  DECOMPS_ARITHMETIC(+) DECOMPS_ARITHMETIC(-) DECOMPS_ARITHMETIC(*) DECOMPS_ARITHMETIC(/)
  DECOMPS_ARITHMETIC(&) DECOMPS_ARITHMETIC(|) DECOMPS_ARITHMETIC(^)
  DECOMPS_COMPARISON(<) DECOMPS_COMPARISON(<=) DECOMPS_COMPARISON(>) DECOMPS_COMPARISON(>=)
  DECOMPS_COMPARISON(==) DECOMPS_COMPARISON(!=)
  // clang-format on
#undef DECOMPS_ARITHMETIC
#undef DECOMPS_COMPARISON
};

}  // namespace decomps
