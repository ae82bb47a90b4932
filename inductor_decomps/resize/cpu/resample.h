// A separable resize. A task is a strip of lines of one tile of columns. Volumes are first mixed along their depth.
#include "codegen/include/parallel.h"
#include "resize/cpu/passes.h"

namespace decomps::resize {

enum Passes { FILTER_FIRST, MIX_FIRST, EITHER, MIX_ONLY, BOXES };  // see schedule.py

template <class T> struct Resize {
  Table<T> depths, lines, columns;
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

struct Strips {
  int threads;
  int64_t height, count, tasks;

  // A strip starts by filtering lines that the strip above has filtered too, unless its thread has just done that one.
  template <class T> DECOMPS_INLINE Strips(const Resize<T>& r, int available) {
    threads = threads_for(r.sources() / 2 + r.outputs(), available);
    const int64_t others = r.batch * r.planes * r.depths.outputs * r.tiles();
    const int64_t wanted = threads > 1 ? (r.tiles() > 1 ? 8 : TASKS_PER_THREAD) * threads : 1;
    const int64_t lowest = std::clamp<int64_t>(others * r.lines.outputs / (2 * threads), 2, 16);
    height = std::max(lowest, ceil_div(r.lines.outputs, ceil_div(wanted, std::max<int64_t>(others, 1))));
    count = ceil_div(r.lines.outputs, height), tasks = others * count;
  }
};

// Where a run of pixels begins.
struct Place {
  int64_t batch, channel, depth, line, column;
};

// Goes through the source lines that the output lines from `line` on need, each once. Shrinking may skip others.
struct NeededLines {
  int64_t line = 0, source = -1;
  int64_t taken = 0, reached = 0;  // how many have been given out, and how many the outputs so far have needed

  // After the last one, it repeats that.
  template <class T> DECOMPS_INLINE int64_t take(const Table<T>& lines) {
    while (line < lines.outputs && source + 1 >= lines.end(line)) line++;
    if (line < lines.outputs) source = std::max<int64_t>(source + 1, lines.start[line]);
    return taken++, source;
  }
};

// `K` has what is known when a kernel is compiled: resample.cpp.jinja lists it.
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

// A kernel that has both orders of the passes calls them, so that each is compiled once. A record passed by value
// would be copied in wide loads, which wait for every store before them.
template <class K, class S>
__attribute__((noinline)) void call_filter_line(const Table<typename K::T>& table, int64_t outputs, int64_t inner,
                                                const S* line, typename K::Line* to, const Fetcher& fetch) {
  filter_line<K>(table, outputs, inner, line, to, fetch, false);
}
template <int Taps, class T, class S, class Out>
__attribute__((noinline)) void call_mix_lines(const Table<T>& table, int64_t i, const Rows<S>& rows, int64_t length,
                                              Out* to, bool prefetches) {
  mix_lines<Taps>(table, i, rows, length, to, prefetches);
}

template <class K> DECOMPS_INLINE bool mixes_first(const Resize<typename K::T>& r) {
  if (int(K::PASSES) != EITHER) return int(K::PASSES) != FILTER_FIRST;
  auto step = [](const auto& table)
                  DECOMPS_LAMBDA { return float(table.end(table.outputs - 1) - table.start[0]) / table.outputs; };
  const float line_taps = r.lines.taps, along = r.columns.taps * K::SHUFFLE_COST;
  return line_taps * step(r.columns) + along < std::min(step(r.lines), line_taps) * along + line_taps;
}

// Whether to request the next source lines while filtering. That pays where the source is most of the traffic, unless
// the pixels that are read lie more than a cache line apart.
template <class K> DECOMPS_INLINE bool prefetches_source(const Resize<typename K::T>& r) {
  if (!K::DIRECT || K::RANK != 2 || r.sources() < r.prefetched_from) return false;
  const int64_t span = r.columns.end(r.columns.outputs - 1) - r.columns.start[0];
  const int64_t skipped = (span / r.columns.outputs - r.columns.taps) * r.inner * int64_t(sizeof(typename K::Source));
  return r.lines.end(r.lines.outputs - 1) - r.lines.start[0] > r.lines.outputs + r.lines.taps && skipped <= 64;
}

// One thread's share. `read(place, length, buffer)` gives a run of source pixels, in place or in `buffer`. The result
// goes straight to `target(place)`, or else through `finish(place, width, line)`.
template <class K, class Read, class Target, class Finish>
DECOMPS_INLINE void resample(const Resize<typename K::T> r, const Strips strips, Tasks tasks, Read read, Target target,
                             Finish finish) {
  using T = typename K::T;
  using Source = typename K::Source;
  using Line = typename K::Line;                                 // what a pass leaves
  using Plane = std::conditional_t<K::RANK == 3, Line, Source>;  // what the first pass in a plane reads
  constexpr Passes PASSES = Passes(K::PASSES);
  constexpr bool IN_PLACE = K::DIRECT && K::RANK < 3;
  const Table<T> depths = r.depths, lines = r.lines, columns = r.columns;
  const int64_t inner = r.inner, tiles = r.tiles();
  const bool mix_first = mixes_first<K>(r), fetches = prefetches_source<K>(r);
  const bool walks =
      lines.sources == 1 && r.sources() >= 4 * r.prefetched_from && columns.sources <= 64 * columns.outputs;
  const bool in_order = K::STRAIGHT && tiles == 1 && r.outputs() >= r.prefetched_from;

  int64_t widest = 0;
  for (int64_t column = 0; column < columns.outputs; column += r.tile) {
    widest = std::max<int64_t>(widest,
                               columns.start[std::min(column + r.tile, columns.outputs) - 1] - columns.start[column]);
  }
  const bool stacks = K::BYTE_CHANNELS != 0 && (K::INNER != 0 || inner == K::BYTE_CHANNELS);
  const int64_t at_once = stacks ? STACK : 1;  // lines that are filtered
  const int64_t tile = round_up(std::min(r.tile, columns.outputs), LANES),
                ring_mask = power_of_two_from(lines.taps + at_once - 1) - 1;
  const int64_t source_pitch = round_up((widest + columns.taps) * inner + SPARE, 2 * LANES),
                pitch = round_up(tile * inner + SPARE, 2 * LANES);
  Scratch<Plane> unfiltered(mix_first ? 0 : at_once * source_pitch),
      source_ring(mix_first && !IN_PLACE ? (ring_mask + 1) * source_pitch : 0);
  Scratch<Line> mixed(mix_first ? source_pitch : 0), ring(mix_first ? 0 : (ring_mask + 1) * pitch);
  Scratch<Line> result(pitch), split(K::SPLITS ? tile : 0);
  Scratch<Source> layers(K::RANK == 3 && !K::DIRECT ? depths.taps * source_pitch : 0);
  const auto filter_of_bytes = [&]() DECOMPS_LAMBDA {
    if constexpr (K::BYTE_CHANNELS != 0)
      return ByteFilter<K::BYTE_CHANNELS, K::COLUMN_TAPS>(stacks ? tile : 0, columns.taps);
    else return nullptr;
  };
  [[maybe_unused]] auto filter_stack = filter_of_bytes();
  NeededLines needed;
  if (mix_first) std::fill_n(mixed.get(), source_pitch, 0);  // a stray NaN would only cost time
  else std::fill_n(unfiltered.get(), source_pitch, 0);

  auto mix = [&](auto taps, const Table<T>& table, int64_t i, auto rows, int64_t length, Line* to, bool prefetches)
                 DECOMPS_LAMBDA {
                   if constexpr (PASSES == EITHER)
                     call_mix_lines<decltype(taps)::value>(table, i, rows, length, to, prefetches);
                   else mix_lines<decltype(taps)::value>(table, i, rows, length, to, prefetches);
                 };
  const std::integral_constant<int, K::LINE_TAPS> line_taps;

  for (int64_t task, previous = -1, held = 0, packed_column = -1; tasks.next(task); previous = task) {
    const int64_t column = task % tiles * r.tile, top = task / tiles % strips.count * strips.height;
    const int64_t depth = task / tiles / strips.count % depths.outputs,
                  plane = task / tiles / strips.count / depths.outputs;
    const int64_t batch = plane / r.planes, channel = plane % r.planes;
    const int64_t width = K::ONE_TILE ? columns.outputs : std::min(r.tile, columns.outputs - column);
    const int64_t left = columns.start[column], reach = columns.start[column + width - 1] + columns.taps;
    const int64_t length = std::min(reach, columns.sources) - left;
    if constexpr (K::BYTE_CHANNELS != 0) {
      if (stacks && packed_column != column) filter_stack.start_tile(columns.from(packed_column = column), width);
    }

    // The part of a source line that this tile reads.
    auto source_line = [&](int64_t from_depth, int64_t from_line, Source* buffer) DECOMPS_LAMBDA {
      return read(Place{batch, channel, from_depth, from_line, left}, length, buffer);
    };
    auto plane_line = [&](int64_t from_line, Plane* to) DECOMPS_LAMBDA -> const Plane* {
      if constexpr (K::RANK < 3) {
        return source_line(0, from_line, to);
      } else {
        Rows<Source> rows = {layers.get(), source_pitch};
        if constexpr (K::DIRECT) rows = {source_line(depths.start[depth], from_line, nullptr), r.depth_stride};
        else
          for (int k = 0; k < depths.count(depth); k++)
            source_line(depths.start[depth] + k, from_line, &layers[k * source_pitch]);
        mix(std::integral_constant<int, K::DEPTH_TAPS>{}, depths, depth, rows, length * inner, to, false);
        return to;
      }
    };
    // Filters a line, and meanwhile requests the source lines from `next` to `end`.
    auto filter = [&](const auto* from, Line* to, int64_t next, int64_t end, bool prefetches) DECOMPS_LAMBDA {
      Fetcher fetch;
      if constexpr (IN_PLACE) {
        if (walks)  // the next tile, or the next plane's first
          fetch = Fetcher(source_line(0, 0, nullptr) + length * inner, 1, 0, length * inner, ceil_div(width, LANES));
        else if (fetches)
          fetch =
              Fetcher(source_line(0, next, nullptr), end - next, r.line_stride, length * inner, ceil_div(width, LANES));
      }
      if constexpr (PASSES == EITHER)
        call_filter_line<K>(columns.from(column), width, inner, from - left * inner, to, fetch);
      else filter_line<K>(columns.from(column), width, inner, from - left * inner, to, fetch, prefetches);
    };
    // Filters read a little too far, which the image's own memory allows except near its end.
    auto padded_line = [&](int64_t from_line, Plane* buffer) DECOMPS_LAMBDA -> const Plane* {
      const Plane* from = plane_line(from_line, buffer);
      if constexpr (IN_PLACE) {
        const int64_t rest =
            (r.planes - 1 - channel) * r.plane_stride + (lines.sources - 1 - from_line) * r.line_stride;
        if (rest + columns.sources * inner < reach * inner + SPARE)
          return std::copy_n(from, length * inner, buffer) - length * inner;
      }
      return from;
    };
    // The source lines of an output line, not yet filtered.
    auto source_rows = [&](int64_t line) DECOMPS_LAMBDA -> Rows<Plane> {
      if constexpr (IN_PLACE) return {source_line(0, lines.start[line], nullptr), r.line_stride};
      for (int64_t fresh = std::max<int64_t>(held, lines.start[line]); fresh < lines.end(line); fresh++) {
        plane_line(fresh, &source_ring[(fresh & ring_mask) * source_pitch]);
      }
      return {source_ring.get(), source_pitch, lines.start[line], ring_mask};
    };

    if (tiles > 1 || top == 0 || task != previous + 1) held = 0, needed = {top};
    for (int64_t line = top, bottom = std::min(top + strips.height, lines.outputs); line < bottom; line++) {
      const Place place = {batch, channel, depth, line, column};
      const int64_t first = lines.start[line], end = lines.end(line);
      const int64_t upcoming = std::max<int64_t>(end, lines.start[line + 1]);  // shrinking may skip lines
      const bool filters_last = K::RANK == 1 || PASSES == MIX_FIRST || (PASSES == EITHER && mix_first);
      const bool overruns = filters_last && (K::INNER == 1 ? width : inner) % LANES != 0;
      Line* const to = K::STRAIGHT && !overruns ? target(place) : result.get();

      if constexpr (K::RANK == 1) {
        filter(padded_line(0, unfiltered.get()), to, 0, 0, false);
      } else if constexpr (PASSES == BOXES) {
        const Rows<Plane> rows = source_rows(line);
        blend_boxes(
            lines, line, [&](int k) DECOMPS_LAMBDA { return rows(k) - left * inner; }, columns.from(column), width,
            inner, to);
      } else if constexpr (PASSES == MIX_ONLY) {
        mix(line_taps, lines, line, source_rows(line), width * inner, to, false);
      } else if (mix_first) {
        if constexpr (PASSES != FILTER_FIRST) {
          mix(line_taps, lines, line, source_rows(line), length * inner, mixed.get(), false);
          filter(mixed.get(), to, upcoming, lines.end(line + 1), in_order && inner % LANES == 0 && inner > LANES);
        }
      } else if constexpr (PASSES != MIX_FIRST) {
        int64_t first_in_ring = first;
        if (stacks) {
          if constexpr (K::BYTE_CHANNELS != 0) {
            for (needed.reached += std::max(held, end) - std::max(held, first); needed.taken < needed.reached;) {
              const uint8_t* stack[STACK];
              Line* const filtered = &ring[(needed.taken & ring_mask) * pitch];
              UNROLLED_BY(1, l, STACK) stack[l] = padded_line(needed.take(lines), &unfiltered[l * source_pitch]);
              filter_stack(stack, filtered, pitch);
            }
            first_in_ring = needed.reached - (std::max(held, end) - first);
          }
        } else {
          for (int64_t fresh = std::max(held, first); fresh < end; fresh++) {
            const int64_t next = fresh + 1 < end ? fresh + 1 : upcoming;
            filter(padded_line(fresh, unfiltered.get()), &ring[(fresh & ring_mask) * pitch], next, next + 1, false);
          }
        }
        mix(line_taps, lines, line, Rows<Line>{ring.get(), pitch, first_in_ring, ring_mask}, width * inner, to,
            in_order);
      }
      held = std::max(held, end);

      if constexpr (K::SPLITS) {
        for (int64_t c = 0; c < inner; c++) {
          pick_channel(to, inner, c, width, split.get());
          finish(Place{batch, c, depth, line, column}, width, split.get());
        }
      } else if constexpr (!K::STRAIGHT) {
        finish(place, width, to);
      } else if (overruns) {
        std::copy_n(to, width * inner, target(place));
      }
    }
  }
}

}  // namespace decomps::resize
