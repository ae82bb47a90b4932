// What the algorithms of resample.h share: the sizes, the tasks, and one thread's access to the source.
// A task is a strip of lines of one tile of columns. `K` has what is known when a kernel is compiled, as
// resample.cpp.jinja lists it. To "filter" is to resize along a line, and to "mix" is to blend whole lines.
#include "codegen/include/parallel.h"
#include "resize/cpu/passes.h"

namespace decomps::resize {

template <class T, class Axis = Table<T>> struct Resize {
  Axis depths, lines, columns;
  int64_t batch, planes, inner;  // each image has `planes` planes, whose pixels have `inner` elements
  int64_t tile, prefetched_from;
  int64_t plane_stride, depth_stride, line_stride;  // of a source that is read in place

  DECOMPS_INLINE int64_t tiles() const { return ceil_div(columns.outputs, tile); }
  DECOMPS_INLINE int64_t sources() const {
    return batch * planes * inner * depths.sources * lines.sources * columns.sources;
  }
  DECOMPS_INLINE int64_t outputs() const {
    return batch * planes * inner * depths.outputs * lines.outputs * columns.outputs;
  }
};

// What surely stays in a core's second-level cache.
constexpr int64_t CACHED_BYTES = 1 << 20;

struct Strips {
  int threads;
  int64_t height, count, tasks;
  bool goes_deep = false;  // whether a strip is taken at every depth before the next strip is

  // A strip starts by filtering lines that the strip above has filtered too, unless its thread has just done that one.
  template <class T, class Axis> DECOMPS_INLINE Strips(const Resize<T, Axis>& r, int available) {
    threads = threads_for(r.sources() / 2 + r.outputs(), available);
    const int64_t others = r.batch * r.planes * r.depths.outputs * r.tiles();
    const int64_t wanted = threads > 1 ? (r.tiles() > 1 ? 8 : TASKS_PER_THREAD) * threads : 1;
    const int64_t lowest = std::clamp<int64_t>(others * r.lines.outputs / (2 * threads), 2, 16);
    height = std::max(lowest, ceil_div(r.lines.outputs, ceil_div(wanted, std::max<int64_t>(others, 1))));
    // A filter reads each source plane for many depths, so the parts that it reads must stay in the cache.
    const int64_t line_bytes = r.depths.taps * std::min(r.tile, r.columns.sources) * r.inner * sizeof(T);
    const int64_t cached = std::max(CACHED_BYTES / line_bytes - r.lines.taps, 2 * r.lines.taps);
    goes_deep = !std::is_same_v<Axis, Table<T>> && r.depths.taps > 2 && cached < r.lines.outputs;
    if (goes_deep) height = ceil_div(r.lines.outputs, ceil_div(r.lines.outputs, cached));
    count = ceil_div(r.lines.outputs, height), tasks = others * count;
  }
};

// Where a run of pixels begins.
struct Place {
  int64_t batch, channel, depth, line, column;
};

template <class K, class S>
DECOMPS_INLINE void filter_line(const Table<typename K::T> table, int64_t outputs, int64_t inner, const S* line,
                                typename K::Line* to, Fetcher fetch, bool prefetches) {
  if (K::INNER != 0) inner = K::INNER;
  if constexpr (K::INNER == 1 && K::AVERAGES) {
    if (table.taps >= SHORTEST_AVERAGE) return average_plane(table, outputs, line, to);
  }
  if constexpr (K::INNER == 1) filter_plane<K::COLUMN_TAPS, K::ENLARGES != 0>(table, outputs, line, to, fetch);
  else filter_pixels<K::COLUMN_TAPS>(table, outputs, inner, line, to, fetch, prefetches);
}

// Whether to prefetch the next source lines while filtering. That pays where the source is most of the traffic, unless
// the pixels that are read lie more than a cache line apart.
template <class K> DECOMPS_INLINE bool prefetches_source(const Resize<typename K::T, typename K::Axis>& r) {
  if (!K::DIRECT || K::RANK != 2 || r.sources() < r.prefetched_from) return false;
  const int64_t span = r.columns.end(r.columns.outputs - 1) - r.columns.start[0];
  const int64_t skipped = (span / r.columns.outputs - r.columns.taps) * r.inner * int64_t(sizeof(typename K::Source));
  return r.lines.end(r.lines.outputs - 1) - r.lines.start[0] > r.lines.outputs + r.lines.taps && skipped <= 64;
}

// `read(place, length, buffer)` gives a run of source pixels, in place or in `buffer`. A volume is mixed along its
// depth here, so the algorithms see only planes. This holds no array, so that its members can stay in registers.
template <class K, class Read> struct Tile {
  using T = typename K::T;
  using Source = typename K::Source;
  using Line = typename K::Line;                                 // what a pass leaves
  using Plane = std::conditional_t<K::RANK == 3, Line, Source>;  // what the first pass in a plane reads
  static constexpr bool IN_PLACE = K::DIRECT && K::RANK < 3;

  static constexpr bool SLIDES = !std::is_same_v<typename K::Axis, Table<T>>;  // see slides.h

  const Resize<T, typename K::Axis> r;
  const Read read;
  const bool prefetches_lines = prefetches_source<K>(r);
  const bool prefetches_tiles =
      r.lines.sources == 1 && r.sources() >= 4 * r.prefetched_from && r.columns.sources <= 64 * r.columns.outputs;
  const bool prefetches_result = K::STRAIGHT && r.tiles() == 1 && r.outputs() >= r.prefetched_from;
  // From a source line that a filter reads in place to the one that it prefetches.
  const int64_t ahead = r.sources() >= r.prefetched_from ? 2 * r.line_stride : 0;
  // The room for a line of the result, and for one of the source.
  const int64_t room = round_up(std::min(r.tile, r.columns.outputs), LANES);
  const int64_t pitch = round_up(room * r.inner + SPARE, 2 * LANES);
  const int64_t source_pitch = round_up((widest() + r.columns.taps) * r.inner + SPARE, 2 * LANES);
  Source* layers = nullptr;  // room for a volume's lines, unless they are read in place

  // The current task, and the source lines up to `held`, which its earlier lines have dealt with.
  int64_t batch = 0, channel = 0, depth = 0, column = 0, width = 0, held = 0;
  int64_t left = 0, reach = 0, length = 0;  // the source columns that it reads

  DECOMPS_INLINE int64_t widest() const {
    int64_t most = 0;
    for (int64_t first = 0; first < r.columns.outputs; first += r.tile) {
      const int64_t last = std::min(first + r.tile, r.columns.outputs) - 1;
      most = std::max<int64_t>(most, r.columns.start[last] - r.columns.start[first]);
    }
    return most;
  }

  DECOMPS_INLINE void start(int64_t plane, int64_t new_depth, int64_t new_column) {
    batch = plane / r.planes, channel = plane % r.planes, depth = new_depth, column = new_column;
    width = K::ONE_TILE ? r.columns.outputs : std::min(r.tile, r.columns.outputs - column);
    left = r.columns.start[column], reach = r.columns.start[column + width - 1] + r.columns.taps;
    length = std::min(reach, r.columns.sources) - left;
  }

  // The first source line after those of `line`. Shrinking may skip some.
  DECOMPS_INLINE int64_t upcoming(int64_t line) const {
    return std::max<int64_t>(r.lines.end(line), r.lines.start[line + 1]);
  }

  DECOMPS_INLINE const Source* source_line(int64_t from_depth, int64_t from_line, Source* buffer) const {
    return read(Place{batch, channel, from_depth, from_line, left}, length, buffer);
  }

  DECOMPS_INLINE const Plane* plane_line(int64_t from_line, Plane* to) const {
    if constexpr (K::RANK < 3) {
      return source_line(0, from_line, to);
    } else {
      Rows<Source> rows = {layers, source_pitch};
      if constexpr (K::DIRECT) rows = {source_line(r.depths.start[depth], from_line, nullptr), r.depth_stride};
      else
        for (int k = 0; k < r.depths.count(depth); k++)
          source_line(r.depths.start[depth] + k, from_line, &layers[k * source_pitch]);
      mix<K::DEPTH_TAPS>(r.depths, depth, rows, length * r.inner, to, false);
      return to;
    }
  }

  // Filters read a little too far, which the image's own memory allows except near its end.
  DECOMPS_INLINE const Plane* padded_line(int64_t from_line, Plane* buffer) const {
    const Plane* from = plane_line(from_line, buffer);
    if constexpr (IN_PLACE) {
      const int64_t rest =
          (r.planes - 1 - channel) * r.plane_stride + (r.lines.sources - 1 - from_line) * r.line_stride;
      if (rest + r.columns.sources * r.inner < reach * r.inner + SPARE)
        return std::copy_n(from, length * r.inner, buffer) - length * r.inner;
    }
    return from;
  }

  // The source lines of an output line, not yet filtered. Unless they are read in place, they pass through `ring`.
  DECOMPS_INLINE int64_t ring_mask() const { return power_of_two_from(r.lines.taps) - 1; }
  DECOMPS_INLINE int64_t ring_size() const { return IN_PLACE ? 0 : (ring_mask() + 1) * source_pitch; }
  DECOMPS_INLINE Rows<Plane> source_rows(int64_t line, Plane* ring) const {
    if constexpr (IN_PLACE) return {source_line(0, r.lines.start[line], nullptr), r.line_stride};
    for (int64_t fresh = std::max<int64_t>(held, r.lines.start[line]); fresh < r.lines.end(line); fresh++)
      plane_line(fresh, &ring[(fresh & ring_mask()) * source_pitch]);
    return {ring, source_pitch, r.lines.start[line], ring_mask()};
  }

  template <int Taps, class S>
  DECOMPS_INLINE void mix(const typename K::Axis table, int64_t i, Rows<S> rows, int64_t count, Line* to,
                          bool prefetches) const {
    if constexpr (SLIDES) table.mix(channel, i, rows, count, to, prefetches, rows.mask < 0 ? ahead : 0);
    else mix_lines<Taps>(table, i, rows, count, to, prefetches);
  }

  // Filters a line, and meanwhile prefetches the source lines from `next` to `end`.
  template <class S>
  DECOMPS_INLINE void filter(const S* from, Line* to, int64_t next, int64_t end, bool prefetches) const {
    const int64_t run = length * r.inner, steps = ceil_div(width, LANES);
    Fetcher fetch;
    if constexpr (IN_PLACE) {
      if (prefetches_tiles) fetch = Fetcher(source_line(0, 0, nullptr) + run, 1, 0, run, steps);
      else if (prefetches_lines) fetch = Fetcher(source_line(0, next, nullptr), end - next, r.line_stride, run, steps);
    }
    if constexpr (SLIDES)
      r.columns.template filter<K>(channel, column, width, r.inner, from - left * r.inner, to, IN_PLACE ? ahead : 0);
    else filter_line<K>(r.columns.from(column), width, r.inner, from - left * r.inner, to, fetch, prefetches);
  }
};

}  // namespace decomps::resize
