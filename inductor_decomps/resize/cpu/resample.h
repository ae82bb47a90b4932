// A separable resize, by one of five algorithms. schedule.py chooses among them.
// Each sets up its own memory, and then calls `run(compute)`, where `compute(line, to)` makes one line of a tile.
#include "resize/cpu/tile.h"

namespace decomps::resize {

// For a 1-D resize, or a filter that keeps the lines.
template <class K, class Read, class Run> DECOMPS_INLINE void filter_only(const Tile<K, Read>& t, Run run) {
  Scratch<typename Tile<K, Read>::Plane> unfiltered(t.source_pitch);
  std::fill_n(unfiltered.get(), t.source_pitch, 0);  // a stray NaN would only cost time
  run([&](int64_t line, auto* to) DECOMPS_LAMBDA { t.filter(t.padded_line(line, unfiltered.get()), to, 0, 0, false); });
}

// For a resize that keeps the width.
template <class K, class Read, class Run> DECOMPS_INLINE void mix_only(const Tile<K, Read>& t, Run run) {
  Scratch<typename Tile<K, Read>::Plane> ring(t.ring_size());
  run([&](int64_t line, auto* to) DECOMPS_LAMBDA {
    t.template mix<K::LINE_TAPS>(t.r.lines, line, t.source_rows(line, ring.get()), t.width * t.r.inner, to, false);
  });
}

// Blends each output's four source pixels in one pass. They are read in place.
template <class K, class Read, class Run> DECOMPS_INLINE void boxes(const Tile<K, Read>& t, Run run) {
  run([&](int64_t line, auto* to) DECOMPS_LAMBDA {
    const auto rows = t.source_rows(line, nullptr);
    const auto row = [&](int k) DECOMPS_LAMBDA { return rows(k) - t.left * t.r.inner; };
    blend_boxes(t.r.lines, line, row, t.r.columns.from(t.column), t.width, t.r.inner, to);
  });
}

// Mixes an output line's source lines, and filters their blend.
template <class K, class Read, class Run>
DECOMPS_INLINE void mix_first(const Tile<K, Read>& t, Run run, bool is_used = true) {
  Scratch<typename Tile<K, Read>::Plane> ring(is_used * t.ring_size());
  Scratch<typename K::Line> mixed(is_used * t.source_pitch);
  std::fill_n(mixed.get(), is_used * t.source_pitch, 0);
  const int64_t inner = t.r.inner;
  run([&](int64_t line, auto* to) DECOMPS_LAMBDA {
    t.template mix<K::LINE_TAPS>(t.r.lines, line, t.source_rows(line, ring.get()), t.length * inner, mixed.get(),
                                 false);
    const bool prefetches = t.prefetches_result && inner % LANES == 0 && inner > LANES;
    t.filter(mixed.get(), to, t.upcoming(line), t.r.lines.end(line + 1), prefetches);
  });
}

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

// Filters each source line once into a ring, and mixes each output line from that. Narrow pixels of bytes are filtered
// a stack of lines at a time, with a line in each lane.
template <class K, class Read, class Run>
DECOMPS_INLINE void filter_first(const Tile<K, Read>& t, Run run, bool is_used = true) {
  using Line = typename K::Line;
  const auto& lines = t.r.lines;
  const bool stacks = K::BYTE_CHANNELS != 0 && (K::INNER != 0 || t.r.inner == K::BYTE_CHANNELS);
  const int64_t at_once = stacks ? STACK : 1, mask = power_of_two_from(lines.taps + at_once - 1) - 1;
  Scratch<typename Tile<K, Read>::Plane> unfiltered(is_used * at_once * t.source_pitch);
  Scratch<Line> ring(is_used * (mask + 1) * t.pitch);
  std::fill_n(unfiltered.get(), is_used * t.source_pitch, 0);
  [[maybe_unused]] auto filter_stack = [&]() DECOMPS_LAMBDA {
    if constexpr (K::BYTE_CHANNELS != 0)
      return ByteFilter<K::BYTE_CHANNELS, K::COLUMN_TAPS>(stacks ? t.room : 0, t.r.columns.taps);
    else return nullptr;
  }();
  NeededLines needed;
  int64_t packed_column = -1;

  run([&](int64_t line, Line* to) DECOMPS_LAMBDA {
    const int64_t first = lines.start[line], end = lines.end(line), held = t.held;
    int64_t first_in_ring = first;
    if (!stacks) {
      for (int64_t fresh = std::max(held, first); fresh < end; fresh++) {
        const int64_t next = fresh + 1 < end ? fresh + 1 : t.upcoming(line);
        t.filter(t.padded_line(fresh, unfiltered.get()), &ring[(fresh & mask) * t.pitch], next, next + 1, false);
      }
    } else if constexpr (K::BYTE_CHANNELS != 0) {
      if (held == 0) needed = {line};
      if (packed_column != t.column) filter_stack.start_tile(t.r.columns.from(packed_column = t.column), t.width);
      for (needed.reached += std::max(held, end) - std::max(held, first); needed.taken < needed.reached;) {
        const uint8_t* stack[STACK];
        Line* const filtered = &ring[(needed.taken & mask) * t.pitch];
        UNROLLED_BY(1, l, STACK) stack[l] = t.padded_line(needed.take(lines), &unfiltered[l * t.source_pitch]);
        filter_stack(stack, filtered, t.pitch);
      }
      first_in_ring = needed.reached - (std::max(held, end) - first);
    }
    const Rows<Line> rows{ring.get(), t.pitch, first_in_ring, mask};
    t.template mix<K::LINE_TAPS>(lines, line, rows, t.width * t.r.inner, to, t.prefetches_result);
  });
}

// Either of the last two, for sizes that are known only when the kernel is called. Each has its own copy of the passes:
// sharing them by calls would save half a second of compiling, and take up to six times as long on short lines.
template <class Tile, class Run> DECOMPS_INLINE void either_order(const Tile& t, Run run, bool mixes_first) {
  const auto with_mixing = [&](auto mixing) DECOMPS_LAMBDA {
    const auto with_both = [&](auto filtering) DECOMPS_LAMBDA {
      run([&](int64_t line, auto* to) DECOMPS_LAMBDA { mixes_first ? mixing(line, to) : filtering(line, to); });
    };
    filter_first(t, with_both, !mixes_first);
  };
  mix_first(t, with_mixing, mixes_first);
}

// One thread's share, by `algorithm(tile, run)`. The result goes straight to `target(place)`, or else through
// `finish(place, width, line)`. A filter writes whole vectors, so if it `filters_last` it may overrun a line.
template <class K, class Algorithm, class Read, class Target, class Finish>
DECOMPS_INLINE void resample(const Resize<typename K::T, typename K::Axis> r, const Strips strips, Tasks tasks,
                             Algorithm algorithm, bool filters_last, Read read, Target target, Finish finish) {
  Tile<K, Read> t{r, read};
  Scratch<typename K::Source> layers(K::RANK == 3 && !K::DIRECT ? r.depths.taps * t.source_pitch : 0);
  Scratch<typename K::Line> result(t.pitch), split(K::SPLITS ? t.room : 0);
  t.layers = layers.get();
  algorithm(t, [&](auto compute) DECOMPS_LAMBDA {
    for (int64_t task, previous = -1; tasks.next(task); previous = task) {
      const int64_t depths = r.depths.outputs, across = strips.count * r.tiles();
      const int64_t depth = strips.goes_deep ? task % depths : task / across % depths;
      const int64_t part = strips.goes_deep ? task / depths % across : task % across,
                    top = part / r.tiles() * strips.height;
      t.start(task / across / depths, depth, part % r.tiles() * r.tile);
      if (r.tiles() > 1 || strips.goes_deep || top == 0 || task != previous + 1) t.held = 0;
      const bool overruns = filters_last && (K::INNER == 1 ? t.width : r.inner) % LANES != 0;
      for (int64_t line = top, bottom = std::min(top + strips.height, r.lines.outputs); line < bottom; line++) {
        const Place place = {t.batch, t.channel, t.depth, line, t.column};
        typename K::Line* const to = K::STRAIGHT && !overruns ? target(place) : result.get();
        // Most lines of a shrinking's gradient have no source.
        if (r.lines.count(line) && r.depths.count(t.depth)) compute(line, to);
        else std::fill_n(to, t.width * r.inner, 0);
        t.held = std::max<int64_t>(t.held, r.lines.end(line));
        if constexpr (K::SPLITS) {
          for (int64_t c = 0; c < r.inner; c++) {
            pick_channel(to, r.inner, c, t.width, split.get());
            finish(Place{t.batch, c, t.depth, line, t.column}, t.width, split.get());
          }
        } else if constexpr (!K::STRAIGHT) {
          finish(place, t.width, to);
        } else if (overruns) {
          std::copy_n(to, t.width * r.inner, target(place));
        }
      }
    }
  });
}

}  // namespace decomps::resize
