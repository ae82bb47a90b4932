// Fills the table of an axis whose sizes are dynamic, as tables.py does for the others.
#include "codegen/include/parallel.h"
#include "resize/cpu/tables.h"
#include <memory>
#include <stdexcept>

namespace decomps::resize {

// These follow `Tap` and `Axis` in placements.py.
template <class Real> struct Tap {
  int64_t start, count;
  Real weight, peak;
};
struct Axis {
  int64_t source, target, general_kernel, excess, first, length, stride;
};

// A thread keeps each table of a kernel between calls, so sizes that repeat cost nothing.
template <class T> struct FilledTable {
  static constexpr int64_t MOST_KEPT_WEIGHTS = 1 << 18;
  static constexpr int MOST_FRACTION_BITS = 22;

  Axis axis = {};
  int64_t taps = 0;
  int bits = 0;
  std::unique_ptr<int32_t[]> windows;
  std::unique_ptr<T[]> weights;

  void release_if_large() {
    if (taps * axis.length > MOST_KEPT_WEIGHTS) *this = {};
  }

  // The table gets `fixed_taps` taps, or if that is 0 the least multiple of `group` that is enough.
  template <bool Transposed, bool Normalised, class Place>
  __attribute__((noinline)) void fill(const Axis wanted, int64_t fixed_taps, int64_t group, Place place) {
    if (windows && !std::memcmp(&wanted, &axis, sizeof axis)) return;
    const auto [source, target, general_kernel, excess, first, length, stride] = wanted;
    if (source < 1 || target < 1) throw std::runtime_error("Input and output sizes should be greater than 0");
    if (std::max(source, target) > INT32_MAX - 1000) throw std::runtime_error("an axis is too long to resize");
    using Real = decltype(place(wanted, 0, 0).weight);
    constexpr bool FIXED_POINT = std::is_integral_v<T>, WHOLE = Transposed || FIXED_POINT;

    // The forward resize, an output at a time.
    const int64_t outputs = WHOLE ? target : length;
    const auto output = [&](int64_t i) { return WHOLE ? i : wanted.first + i * wanted.stride; };
    // Which of those outputs an entry of the table is, or which source pixel if it is transposed.
    const auto entry = [&](int64_t i) {
      const int64_t own = std::min(i, wanted.length - 1);
      return WHOLE ? wanted.first + own * wanted.stride : own;
    };
    Scratch<int32_t> starts(outputs), counts(outputs);
    int64_t most = 1;
    for (int64_t i = 0; i < outputs; i++) {
      const auto tap = place(wanted, output(i), 0);
      starts[i] = tap.start, counts[i] = tap.count, most = std::max(most, tap.count);
    }
    Scratch<Real> forward(outputs * most);
    Real largest = 0;
    for (int64_t i = 0; i < outputs; i++) {
      Real *own = &forward[i * most], total = 0, peak = 0;
      for (int64_t k = 0; k < counts[i]; k++) {
        const auto tap = place(wanted, output(i), k);
        own[k] = tap.weight, total += tap.weight, peak = std::max(peak, tap.peak);
      }
      for (int64_t k = 0; Normalised && k < counts[i]; k++) own[k] /= total;
      largest = std::max(largest, Normalised ? peak / total : peak);
    }

    *this = {};
    const int64_t pitch = length + LANES;
    windows.reset(new int32_t[2 * pitch]);
    for (int64_t i = 0, begin = 0, end = 0; i < pitch; i++) {
      const int64_t at = entry(i);
      while (Transposed && begin < target && starts[begin] + counts[begin] <= at) begin++;
      while (Transposed && end < target && starts[end] <= at) end++;
      windows[i] = Transposed ? std::min(begin, target - 1) : starts[at];
      windows[pitch + i] = Transposed ? end - begin : counts[at];
      taps = std::max<int64_t>(taps, windows[pitch + i]);
    }
    taps = fixed_taps ? fixed_taps : round_up(std::max<int64_t>(taps, 1), group);
    while (FIXED_POINT && bits < MOST_FRACTION_BITS && largest * (2 << bits) + 0.5 < 32768) bits++;
    weights.reset(new T[taps * pitch]());
    for (int64_t i = 0; i < pitch; i++) {
      const int64_t at = entry(i), start = windows[i], count = windows[pitch + i];
      for (int64_t k = 0; k < count; k++) {
        const Real weight = Transposed ? forward[(start + k) * most + at - starts[start + k]] : forward[at * most + k];
        weights[k * pitch + i] = FIXED_POINT ? T(weight * (1 << bits) + (weight < 0 ? -0.5 : 0.5)) : T(weight);
      }
    }
    axis = wanted;
  }
};

}  // namespace decomps::resize
