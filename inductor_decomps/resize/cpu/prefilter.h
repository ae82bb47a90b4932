// One pole of a spline's prefilter along one axis, in place: a recursion forwards, and one backwards.
// See ndimage/splines.py.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"

namespace decomps::resize {

// Lines are filtered side by side: up to this many of them, and this many if they must be transposed for that.
constexpr int64_t MOST_LINES = 512, TRANSPOSED_LINES = 4 * LANES, LONGEST_TRANSPOSED_LINE = 1 << 16;

// to = a * x + b * y
template <class T> DECOMPS_INLINE void combine(T* to, double a, const T* x, double b, const T* y, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) store(to + i, mad(all(T(b)), load<T>(y + i), T(a) * load<T>(x + i)));
  for (; i < count; i++) to[i] = T(a) * x[i] + T(b) * y[i];
}

// Element i of `count` adjacent lines is at first + i * step.
template <class Pole, int Reach, class T>
DECOMPS_INLINE void prefilter_lines(T* first, int64_t length, int64_t step, int64_t count, const int64_t* outside) {
  constexpr double POLE = Pole::value(), GAIN = (1 - POLE) / (1 + POLE);
  T beyond[2][MOST_LINES];  // what each recursion has summed by the time that it reaches the line
  UNROLLED_BY(1, end, 2) {
    std::fill_n(beyond[end], count, T(0));
    for (int k = Reach - 1; k >= 0; k--)
      combine(beyond[end], 1, first + outside[end * Reach + k] * step, POLE, beyond[end], count);
  }
  T* const last = first + (length - 1) * step;
  combine(first, 1, first, POLE, beyond[0], count);
  for (T* at = first + step; at <= last; at += step) combine(at, 1, at, POLE, at - step, count);
  combine(last, GAIN, last, GAIN * POLE, beyond[1], count);
  for (T* at = last; at > first; at -= step) combine(at - step, (1 - POLE) * (1 - POLE), at - step, POLE, at, count);
}

// Writes the transpose of a matrix whose rows and columns both number at least LANES. The last blocks overlap.
template <class T> void transpose_matrix(const T* from, int64_t rows, int64_t columns, T* to) {
  for (int64_t r = 0; r < rows; r += LANES) {
    for (int64_t c = 0; c < columns; c += LANES) {
      const int64_t row = std::min(r, rows - LANES), column = std::min(c, columns - LANES);
      Vec<T> block[LANES];
      UNROLLED(l, LANES) block[l] = load<T>(from + (row + l) * columns + column);
      transpose(block);
      UNROLLED(l, LANES) store(to + (column + l) * rows + row, block[l]);
    }
  }
}

// `values` is (outer, length, inner).
template <class Pole, int Reach, class T>
void prefilter(T* values, int64_t outer, int64_t length, int64_t inner, const int64_t* outside, int most_threads) {
  const int threads = threads_for(outer * length * inner, most_threads);
  if (inner == 1 && outer >= LANES && length >= LANES && length <= LONGEST_TRANSPOSED_LINE) {
    const int64_t groups = ceil_div(outer / LANES * LANES, TRANSPOSED_LINES);
    return parallel(groups, threads, [=](Tasks tasks) {
      Scratch<T> columns(length * (TRANSPOSED_LINES + LANES));
      for (int64_t task; tasks.next(task);) {
        T* const lines = values + task * TRANSPOSED_LINES * length;
        const int64_t count = task + 1 < groups ? TRANSPOSED_LINES : outer - task * TRANSPOSED_LINES;
        transpose_matrix(lines, count, length, columns.get());
        prefilter_lines<Pole, Reach>(columns.get(), length, count, count, outside);
        transpose_matrix(columns.get(), length, count, lines);
      }
    });
  }
  const int64_t blocks = ceil_div(inner, MOST_LINES);
  parallel(outer * blocks, threads, [=](Tasks tasks) {
    for (int64_t task; tasks.next(task);) {
      const int64_t first = task % blocks * MOST_LINES, count = std::min(MOST_LINES, inner - first);
      prefilter_lines<Pole, Reach>(values + task / blocks * length * inner + first, length, inner, count, outside);
    }
  });
}

}  // namespace decomps::resize
