// A resize that hands all channels of a few pixels at a time to their consumers, and takes their gradient back.
#include <optional>

#include "resize/cpu/tile.h"

namespace decomps::resize {

// For each element, the channel in which the weighted sum of `count` lines is largest. As in eager, the first NaN wins.
// A line's channels are `pitch` apart.
template <class Line, class Weight, class T>
DECOMPS_INLINE void find_largest(int count, Line line, Weight weight, int64_t channels, int64_t pitch, int64_t length,
                                 T* where) {
  constexpr int N = SPARE / LANES;  // comparisons in flight
  auto compare = [&](int count) DECOMPS_LAMBDA {
    for (int64_t i = 0; i < length; i += N * LANES) {
      Vec<T> best[N], found[N] = {}, number = {};
      UNROLLED(b, N) best[b] = all(-std::numeric_limits<T>::infinity());
      for (int64_t channel = 0, at = i; channel < channels; channel++, at += pitch, number += 1)
        UNROLLED(b, N) {
          Vec<T> value = load<T>(line(0) + at + b * LANES) * weight(0);
          for (int k = 1; k < count; k++) value = mad(load<T>(line(k) + at + b * LANES), all(weight(k)), value);
          const Mask<T> better = ~(value <= best[b]) & (best[b] == best[b]);
          best[b] = choose(better, value, best[b]), found[b] = choose(better, number, found[b]);
        }
      UNROLLED(b, N) store(where + i + b * LANES, found[b]);
    }
  };
  count == 2 ? compare(2) : compare(count);
}

struct Range {
  int64_t begin, end;

  DECOMPS_INLINE int64_t size() const { return end - begin; }
};

struct Box {
  int64_t batch;
  Range depths, lines, columns;
};

// Cuts each image into boxes of these sizes.
struct Boxes {
  int64_t sizes[3], steps[3];

  DECOMPS_INLINE int64_t count(int axis) const { return ceil_div(sizes[axis], steps[axis]); }
  DECOMPS_INLINE int64_t per_image() const { return count(0) * count(1) * count(2); }
  DECOMPS_INLINE Box operator[](int64_t task) const {
    Range ranges[3];
    for (int axis = 2; axis >= 0; task /= count(axis--)) {
      const int64_t begin = task % count(axis) * steps[axis];
      ranges[axis] = {begin, std::min(begin + steps[axis], sizes[axis])};
    }
    return {task, ranges[0], ranges[1], ranges[2]};
  }
};

// All channels of `width` columns of one line. The first `repeated` columns were in the chunk before too.
template <class K> struct Chunk {
  using T = typename K::T;
  Place place;
  int64_t width, repeated, channels, pitch;
  Table<T> lines;
  Rows<T> filtered;  // of the first channel; the others follow `pitch` apart

  // Channels come `K::CHUNK_PITCH` apart.
  DECOMPS_INLINE void resize(T* to) const {
    Rows<T> rows = filtered;
    for (int64_t c = 0; c < channels; c++, rows.base += pitch) {
      mix_lines<K::LINE_TAPS>(lines, place.line, rows, round_up(width, LANES), to + c * K::CHUNK_PITCH);
    }
  }
  DECOMPS_INLINE void argmax(T* where) const {
    find_largest(
        lines.count(place.line), filtered, [&](int k) DECOMPS_LAMBDA { return lines.weight(place.line, k); }, channels,
        pitch, width, where);
  }
  DECOMPS_INLINE void argmax(const T* values, T* where) const {
    find_largest(1, [&](int) { return values; }, [](int) { return T(1); }, channels, K::CHUNK_PITCH, width, where);
  }
  DECOMPS_INLINE Vec<T> sum(const T* row) const {
    Vec<T> sums = {};
    for (int64_t i = repeated; i < width; i += LANES) sums += load<T>(row + i, width - i);
    return sums;
  }
};

// The source lines that a line of a box mixes, in all channels and filtered along their length. Every chunk has `width`
// columns, so that the consumers' loops can have a constant length: the last may begin left of the box.
template <class K> class FilteredLines {
  using T = typename K::T;
  const Table<T> depths, lines, columns;
  const int64_t batch, channels, width, begin, span, left, reach, source_pitch, pitch, ring_mask;
  Scratch<T> unfiltered, layers, ring;
  int64_t held_depth = -1, held = 0;  // the ring has this depth's lines before `held`

  template <class Read> DECOMPS_INLINE void filter(int64_t depth, int64_t line, Read read) {
    const int64_t length = std::min(reach, columns.sources - left);
    for (int64_t channel = 0; channel < channels; channel++) {
      if constexpr (K::RANK == 3) {
        for (int k = 0; k < depths.count(depth); k++) {
          read(Place{batch, channel, depths.start[depth] + k, line, left}, length, &layers[k * source_pitch]);
        }
        mix_lines<K::DEPTH_TAPS>(depths, depth, Rows<T>{layers.get(), source_pitch}, length, unfiltered.get());
      } else {
        read(Place{batch, channel, 0, line, left}, length, unfiltered.get());
      }
      T* const to = &ring[((line & ring_mask) * channels + channel) * pitch];
      filter_plane<K::COLUMN_TAPS, true>(columns.from(begin), span, unfiltered.get() - left, to, {});
    }
  }

 public:
  DECOMPS_INLINE FilteredLines(const Resize<T>& r, const Box box, int64_t width)
      : depths(r.depths),
        lines(r.lines),
        columns(r.columns),
        batch(box.batch),
        channels(r.planes),
        width(width),
        begin(std::min(box.columns.begin, box.columns.end - width)),
        span(box.columns.end - begin),
        left(columns.start[begin]),
        reach(columns.start[std::min(begin + round_up(span, LANES), columns.outputs) - 1] + columns.taps - left),
        source_pitch(round_up(reach + SPARE, 2 * LANES)),
        pitch(round_up(span + SPARE, 2 * LANES)),
        ring_mask(power_of_two_from(lines.taps) - 1),
        unfiltered(source_pitch),
        layers(K::RANK == 3 ? depths.taps * source_pitch : 0),
        ring((ring_mask + 1) * channels * pitch) {
    std::fill_n(unfiltered.get(), source_pitch, 0);  // a stray NaN would only cost time
  }

  // Lines must be asked for in order. `read(place, length, buffer)` copies a run of source pixels.
  template <class Read> DECOMPS_INLINE Chunk<K> chunk(int64_t depth, int64_t line, int64_t column, Read read) {
    if (depth != held_depth) held_depth = depth, held = 0;
    for (held = std::max<int64_t>(held, lines.start[line]); held < lines.end(line); held++) filter(depth, held, read);
    const Rows<T> filtered = {&ring[column - begin], channels * pitch, lines.start[line], ring_mask};
    return {{batch, 0, depth, line, column}, width, 0, channels, pitch, lines, filtered};
  }
};

// Calls `consume(chunk)` along each line of a box of the result, and then `finish(depth, line)`.
template <class K, class Read, class Consume, class Finish>
DECOMPS_INLINE void sweep(const Resize<typename K::T>& r, const Box box, int64_t width, Read read, Consume consume,
                          Finish finish) {
  FilteredLines<K> lines(r, box, width);
  for (int64_t depth = box.depths.begin; depth < box.depths.end; depth++) {
    for (int64_t line = box.lines.begin; line < box.lines.end; line++) {
      for (int64_t next = box.columns.begin; next < box.columns.end; next += width) {
        Chunk<K> chunk = lines.chunk(depth, line, std::min(next, box.columns.end - width), read);
        chunk.repeated = next - chunk.place.column;
        consume(chunk);
      }
      finish(depth, line);
    }
  }
}

// Each channel's sum over a box.
template <class T> class Totals {
  Scratch<Vec<T>> sums;
  int64_t channels;

 public:
  explicit Totals(int64_t channels) : sums(channels), channels(channels) {
    std::fill_n(sums.get(), channels, Vec<T>{});
  }
  DECOMPS_INLINE void add(int64_t channel, Vec<T> more) { sums[channel] += more; }
  void move_to(T* to, int64_t stride) {
    for (int64_t c = 0; c < channels; sums[c++] = Vec<T>{}) {
      to[c * stride] = 0;
      for (int l = 0; l < LANES; l++) to[c * stride] += sums[c][l];
    }
  }
};

// Boxes of the source for its gradient. Outputs that lie between two are computed for both, so there are only as many
// as the threads need. Their number does not change any sum's order.
template <class T> Boxes gradient_boxes(const Resize<T>& r, int threads) {
  const int64_t tile = round_up(ceil_div(r.tile * r.columns.sources, r.columns.outputs), LANES);
  Boxes boxes = {{r.depths.sources, r.lines.sources, r.columns.sources}, {r.depths.sources, r.lines.sources, tile}};
  for (int axis = 0; axis < 2 && threads > 1; axis++) {
    const int64_t pieces = ceil_div(2 * threads, std::max<int64_t>(r.batch, 1) * boxes.per_image());
    boxes.steps[axis] = std::max<int64_t>(ceil_div(boxes.sizes[axis], pieces), 4);
  }
  return boxes;
}

// The outputs whose windows meet `pixels`.
template <class T> Range readers(const Table<T>& table, Range pixels) {
  Range found = {0, std::lower_bound(table.start, table.start + table.outputs, pixels.end) - table.start};
  for (found.begin = found.end; found.begin > 0 && table.end(found.begin - 1) > pixels.begin;) found.begin--;
  return found;
}

// Fills a box of the source's dense `gradient`. `consume(chunk, to, pitch)` gives the gradient of a chunk. Each line of
// that is filtered by the `transposed` table of columns, and is added to the few source lines that it came from.
template <class K, class Read, class Consume>
DECOMPS_INLINE void pull_back(const Resize<typename K::T>& r, const Table<typename K::T> transposed, const Box own,
                              int64_t width, Read read, Consume consume, typename K::T* gradient) {
  using T = typename K::T;
  const int64_t length = own.columns.size(), last = own.columns.end - 1;
  const int64_t end = std::max<int64_t>(transposed.start[last] + std::max(transposed.count(last), 1), width);
  const int64_t begin = std::min<int64_t>(transposed.start[own.columns.begin], end - width);
  const int64_t pitch = round_up(end - begin + transposed.taps + SPARE, 2 * LANES);
  Scratch<T> large(r.planes * pitch), filtered(length + SPARE);
  std::fill_n(large.get(), r.planes * pitch, 0);
  auto row = [&](int64_t channel, int64_t depth, int64_t line) DECOMPS_LAMBDA {
    const int64_t plane = (own.batch * r.planes + channel) * r.depths.sources + depth;
    return gradient + (plane * r.lines.sources + line) * r.columns.sources + own.columns.begin;
  };
  for (int64_t channel = 0; channel < r.planes; channel++) {
    for (int64_t depth = own.depths.begin; depth < own.depths.end; depth++) {
      for (int64_t line = own.lines.begin; line < own.lines.end; line++)
        std::fill_n(row(channel, depth, line), length, 0);
    }
  }
  auto each_chunk = [&](const Chunk<K>& chunk)
                        DECOMPS_LAMBDA { consume(chunk, &large[chunk.place.column - begin], pitch); };
  auto each_line = [&](int64_t depth, int64_t line) DECOMPS_LAMBDA {
    const Range depths = {std::max<int64_t>(r.depths.start[depth], own.depths.begin),
                          std::min(r.depths.end(depth), own.depths.end)};
    const Range lines = {std::max<int64_t>(r.lines.start[line], own.lines.begin),
                         std::min(r.lines.end(line), own.lines.end)};
    for (int64_t channel = 0; channel < r.planes; channel++) {
      filter_plane<K::GRADIENT_TAPS, false>(transposed.from(own.columns.begin), length, &large[channel * pitch] - begin,
                                            filtered.get(), {});
      for (int64_t z = depths.begin; z < depths.end; z++)
        for (int64_t y = lines.begin; y < lines.end; y++) {
          const T weight =
              r.depths.weight(depth, z - r.depths.start[depth]) * r.lines.weight(line, y - r.lines.start[line]);
          T* const to = row(channel, z, y);
          int64_t i = 0;
          for (; i + LANES <= length; i += LANES)
            store(to + i, mad(load<T>(&filtered[i]), all(weight), load<T>(to + i)));
          for (; i < length; i++) to[i] = mad(filtered[i], weight, to[i]);
        }
    }
  };
  const Box box = {own.batch, readers(r.depths, own.depths), readers(r.lines, own.lines), {begin, end}};
  sweep<K>(r, box, width, read, each_chunk, each_line);
}

}  // namespace decomps::resize
