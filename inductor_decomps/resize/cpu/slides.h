// The table of a filter, whose rows repeat between the edges. It is stored as that of a short axis with the same edges.
// With a stride of one, filtering along a line is then a mixing of shifted copies of it.
#include "resize/cpu/fill.h"
#include "resize/cpu/tile.h"
#include <vector>

namespace decomps::resize {

// These follow slides.py.
enum class Mode { constant, reflect, symmetric, replicate };
enum class Divisor { none, padded, inside };
struct Slide {
  int64_t source, windows, kernel, stride, before, after;
  Mode mode;
  Divisor divisor;

  int64_t first(int64_t window) const { return window * stride - before; }

  // The pixel that padding repeats at a position.
  int64_t pixel(int64_t position) const {
    if (mode == Mode::replicate) return std::clamp<int64_t>(position, 0, source - 1);
    const int64_t period = mode == Mode::symmetric ? 2 * source : std::max<int64_t>(2 * source - 2, 1);
    const int64_t phase = (position % period + period) % period;
    return std::min(phase, period - (mode == Mode::symmetric) - phase);
  }

  int64_t divided_by(int64_t window) const {
    if (divisor == Divisor::none) return 1;
    const int64_t low = divisor == Divisor::padded ? -before : 0, high = source + (divisor == Divisor::padded) * after;
    return std::min(first(window) + kernel, high) - std::max(first(window), low);
  }
};

// It is called, since a line has several runs. A record passed by value would be copied in wide loads, which wait for
// every store before them.
template <class K, class S>
__attribute__((noinline)) void call_filter_line(const Table<typename K::T>& table, int64_t outputs, int64_t inner,
                                                const S* line, typename K::Line* to) {
  filter_line<K>(table, outputs, inner, line, to, Fetcher(), false);
}

// `mix_lines` in the widest vectors. It is called, since all three passes use it. Meanwhile it prefetches what lies
// `ahead` of the last row, unless that is 0.
template <class T, class S>
__attribute__((noinline)) void mix_widely(const Table<T>& table, int64_t i, const Rows<S>& given, int64_t length, T* to,
                                          bool prefetches_result, int64_t ahead = 0) {
  constexpr int L = std::is_same_v<T, float> && std::is_same_v<S, float> ? WIDEST_LANES<float> : LANES;
  if (length < L) return mix_lines</*Taps=*/LANES>(table, i, given, length, to);
  const Rows<S> rows = given;
  const int64_t count = table.count(i), pitch = table.pitch;
  const T* const weights = table.weights + i;
  const auto block = [&](auto constant, int64_t at, auto offset) DECOMPS_LAMBDA {
    if (prefetches_result) walk_ahead(to + at, constant * L * sizeof(T));
    if (ahead) prefetch<constant * L * sizeof(S), /*Distant=*/true>(rows(count - 1) + at + ahead);
    Vec<T, L> sums[constant] = {};
    for (int64_t k = 0; k < count; k++) {
      const S* from = rows(k) + at;
      asm("" : "+r"(from));  // or GCC keeps an address for each vector, and runs out of registers
      UNROLLED(b, constant) sums[b] = mad(load<T, L>(from + offset(b)), all<T, L>(weights[k * pitch]), sums[b]);
    }
    UNROLLED(b, constant) store(to + at + offset(b), sums[b]);
  };
  int64_t at = 0;
  for (; at + 8 * L <= length; at += 8 * L) {
    block(std::integral_constant<int, 8>{}, at, [](int b) DECOMPS_LAMBDA { return b * L; });
  }
  // The last vectors overlap.
  const auto within = [&](int b) DECOMPS_LAMBDA { return std::min<int64_t>(b * L, length - L - at); };
  for (; at + 2 * L < length; at += 4 * L) block(std::integral_constant<int, 4>{}, at, within);
  if (at < length) block(std::integral_constant<int, 2>{}, at, within);
}

// Where the rows of a long axis lie in the stored table. From output `head` on, `period` rows recur `repeats` times
// more than are stored, each time `advance` pixels further on.
struct Repeats {
  const int32_t* stored;
  int64_t head, repeats, period, advance;

  DECOMPS_INLINE int64_t before(int64_t i) const {
    return std::clamp<int64_t>(period == 1 ? i - head : (i - head) / period, 0, repeats);
  }
  DECOMPS_INLINE int64_t row(int64_t i) const { return i - before(i) * period; }
  DECOMPS_INLINE int64_t moved(int64_t i) const { return before(i) * advance; }
  // The first source pixel of output i.
  DECOMPS_INLINE int64_t operator[](int64_t i) const { return stored[row(i)] + moved(i); }
};

// With a stride, this many outputs at a time take the stored rows.
constexpr int64_t LONGEST_STORED_RUN = 256;

// At a stride up to this, with this many taps for each step of it, it is less work to filter at every pixel and to
// drop the outputs between.
constexpr int64_t LONGEST_DROPPED_STRIDE = 4, TAPS_FOR_A_STEP = 4;

// What tile.h asks of a `Table`.
template <class T> struct SlidingTable {
  Repeats start;
  int64_t pitch, taps, sources, outputs;
  const FilledTable<T>* filled;  // for each channel, or for all
  bool is_shared;
  int64_t alike_from, alike_to;  // the outputs whose rows are the same, `start.advance` pixels apart

  static DECOMPS_INLINE SlidingTable none() {
    return {{Table<T>::none().start, 0, 0, 1, 1}, Table<T>::none().pitch, 1, 1, 1, nullptr, true, 0, 0};
  }

  DECOMPS_INLINE int count(int64_t i) const { return start.stored[pitch + start.row(i)]; }
  DECOMPS_INLINE int64_t end(int64_t i) const { return start[i] + count(i); }
  DECOMPS_INLINE Table<T> stored(int64_t channel) const {
    return {start.stored, filled[is_shared ? 0 : channel].weights.get(), pitch, taps, 0, pitch - LANES, 0};
  }

  template <class S>
  DECOMPS_INLINE void mix(int64_t channel, int64_t i, Rows<S> rows, int64_t length, T* to, bool prefetches,
                          int64_t ahead) const {
    mix_widely(stored(channel), start.row(i), rows, length, to, prefetches, ahead);
  }

  // The outputs from `first` on. `line` is addressed as if it began at pixel 0. For `ahead`, see `mix_widely`.
  template <class K, class S>
  DECOMPS_INLINE void filter(int64_t channel, int64_t first, int64_t width, int64_t inner, const S* line, T* to,
                             int64_t ahead) const {
    const Table<T> table = stored(channel);
    const auto by_rows = [&](int64_t from, int64_t until) DECOMPS_LAMBDA {
      for (int64_t i = from; i < until; i += LONGEST_STORED_RUN)
        call_filter_line<K>(table.from(start.row(i)), std::min(LONGEST_STORED_RUN, until - i), inner,
                            line + start.moved(i) * inner, to + (i - first) * inner);
    };
    const int64_t last = first + width, from = std::clamp(alike_from, first, last);
    const int64_t until = std::clamp(alike_to, from, last);
    const int64_t stride = start.advance;
    const bool drops = inner == 1 && stride <= LONGEST_DROPPED_STRIDE && taps >= TAPS_FOR_A_STEP * stride;
    if (until - from < LANES || (stride > 1 && !drops)) return by_rows(first, last);
    by_rows(first, from);  // first, since it may write too far
    if (stride == 1) {
      mix_widely(table, start.row(from), Rows<S>{line + start[from] * inner, inner}, (until - from) * inner,
                 to + (from - first) * inner, false, ahead);
    }
    for (int64_t i = from; stride > 1 && i < until; i += LONGEST_STORED_RUN) {
      T every[LONGEST_STORED_RUN * LONGEST_DROPPED_STRIDE];
      const int64_t count = std::min(LONGEST_STORED_RUN, until - i);
      mix_widely(table, start.row(from), Rows<S>{line + start[i], 1}, (count - 1) * stride + 1, every, false, ahead);
      UNROLLED_BY(4, n, count) to[i - first + n] = every[n * stride];
    }
    if (until < last) by_rows(until / LANES * LANES, last);
  }
};

// Fills the stored table from the taps, on each call.
template <class T, bool Transposed> class FilledSlide {
  Slide whole;
  std::vector<FilledTable<T>> filled;
  int64_t head, repeats, rows, alike_from = 0, alike_to = 0;

  void fill(FilledTable<T>& table, const Slide slide, const T* taps, int64_t fixed_taps, int64_t group) const {
    Scratch<T> weights(slide.kernel);
    int64_t folded = -1;
    const auto place = [&](Axis, int64_t window, int64_t slot) {
      const int64_t first = slide.first(window), start = std::clamp<int64_t>(first, 0, slide.source);
      const int64_t count = std::clamp<int64_t>(first + slide.kernel, 0, slide.source) - start;
      if (folded != window) {
        const T divisor = slide.divided_by(folded = window);
        for (int64_t k = 0; k < count; k++) weights[k] = taps[start - first + k];
        for (int64_t k = 0; slide.mode != Mode::constant && count < slide.kernel && k < slide.kernel; k++)
          if (first + k < 0 || first + k >= slide.source) weights[slide.pixel(first + k) - start] += taps[k];
        for (int64_t k = 0; slide.divisor != Divisor::none && k < count; k++) weights[k] /= divisor;
      }
      // A window beyond the image has no taps. It must point at a pixel, but count as no reader of that.
      return Tap<T>{std::min(start, slide.source - !Transposed), count, slot < count ? weights[slot] : 0, 0};
    };
    table.template fill<Transposed, false>({slide.source, slide.windows, 0, 0, 0, rows, 1}, fixed_taps, group, place);
  }

  bool is_like_the_next(int64_t row) const {
    const int32_t* const start = filled[0].windows.get();
    const int64_t pitch = rows + LANES, count = start[pitch + row];
    if (start[row + 1] != start[row] + 1 || start[pitch + row + 1] != count) return false;
    for (const auto& table : filled)
      for (int64_t k = 0; k < count; k++) {
        const T* const weight = &table.weights[k * pitch + row];
        if (std::memcmp(weight, weight + 1, sizeof(T))) return false;
      }
    return true;
  }

 public:
  __attribute__((noinline)) FilledSlide(const Slide slide, const T* taps, int64_t channels, int64_t fixed_taps,
                                        int64_t group)
      : whole(slide), filled(channels) {
    // The windows that lie in the image, but for the first few, whose pixels have other readers too.
    const int64_t stride = slide.stride, inside = ceil_div(std::max<int64_t>(slide.before, 0), stride);
    const int64_t first = inside + Transposed * ceil_div(slide.kernel, stride);
    const int64_t last = std::min(slide.windows, (slide.source + slide.before - slide.kernel) / stride + 1);
    const int64_t kept =
        stride == 1 ? LANES : (Transposed ? ceil_div(LONGEST_STORED_RUN, stride) : LONGEST_STORED_RUN) + 1;
    head = Transposed ? slide.first(first) : first;
    repeats = std::max<int64_t>(last - first - kept, 0);

    Slide shortened = slide;
    shortened.source -= repeats * stride, shortened.windows -= repeats;
    rows = Transposed ? shortened.source : shortened.windows;
    for (int64_t c = 0; c < channels; c++) fill(filled[c], shortened, taps + c * slide.kernel, fixed_taps, group);
    if (stride > 1) {
      if (!Transposed && slide.source + slide.before >= slide.kernel) alike_from = first, alike_to = last;
      return;
    }
    alike_from = alike_to = repeats ? head : rows / 2;
    while (alike_from > 0 && is_like_the_next(alike_from - 1)) alike_from--;
    while (alike_to + 1 < rows && is_like_the_next(alike_to)) alike_to++;
    alike_to += 1 + repeats;
  }

  // It takes the stride again, as a constant to divide by.
  DECOMPS_INLINE SlidingTable<T> table(int64_t stride) const {
    const Repeats start = {filled[0].windows.get(), head, repeats, Transposed ? stride : 1, Transposed ? 1 : stride};
    const int64_t sources = Transposed ? whole.windows : whole.source,
                  outputs = Transposed ? whole.source : whole.windows;
    return {start,         rows + LANES,       filled[0].taps, sources, outputs,
            filled.data(), filled.size() == 1, alike_from,     alike_to};
  }
};

// `read`, for an image of `size` that repeats along every axis, and begins at `origin`.
template <class Read> DECOMPS_INLINE auto wrapping(Read read, Place size, Place origin, int64_t inner) {
  return [=](Place place, int64_t length, auto* buffer) DECOMPS_LAMBDA {
    const auto wrapped = [](int64_t at, int64_t period) { return (at % period + period) % period; };
    place.depth = wrapped(place.depth - origin.depth, size.depth);
    place.line = wrapped(place.line - origin.line, size.line);
    place.column = wrapped(place.column - origin.column, size.column);
    for (int64_t done = 0, run; done < length; done += run, place.column = 0)
      read(place, run = std::min(length - done, size.column - place.column), buffer + done * inner);
    return buffer;
  };
}

}  // namespace decomps::resize
