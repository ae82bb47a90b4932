// Both passes over bytes, with 16-bit weights that are packed so that two taps share a multiply.
#include "codegen/include/parallel.h"
#include "resize/cpu/tables.h"

namespace decomps::resize {

using Words = Widest<int32_t>;
// Lines are filtered in stacks, with one in each lane.
constexpr int STACK = WIDEST_LANES<int32_t>;

// `pick_bytes` with byte b of every block taken from byte `from(b)`.
template <class From> DECOMPS_INLINE Words shuffled(Words v, From from) {
  return pick_bytes(v, from_lanes<int32_t, STACK>([&](int l) DECOMPS_LAMBDA {
                      return from(l % 4 * 4) | from(l % 4 * 4 + 1) << 8 | from(l % 4 * 4 + 2) << 16 |
                             from(l % 4 * 4 + 3) << 24;
                    }));
}

// Transposes the words of each block of four vectors.
DECOMPS_INLINE void transpose_blocks(Words* v) {
  UNROLLED(round, 2) {
    const Words a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = zip<4, 0>(a, c), v[1] = zip<4, 1>(a, c), v[2] = zip<4, 0>(b, d), v[3] = zip<4, 1>(b, d);
  }
}

// As `mix_lines`, for at least a vector of bytes.
template <int Taps, class Line>
DECOMPS_INLINE void mix_bytes(const Table<int32_t>& table, int64_t i, Line line, int64_t length, uint8_t* to,
                              bool prefetches) {
  const int count = table.count(i), pairs = Taps == 1 || Taps == 2 ? 1 : ceil_div(count, 2), bits = table.bits;
  struct Pair {
    const uint8_t *first, *second;
    int32_t weights;
  };
  Scratch<Pair> taps(pairs);
  for (int k = 0; k < 2 * pairs; k += 2) {
    const uint32_t low = table.weight(i, k), high = k + 1 < count ? table.weight(i, k + 1) : 0;
    taps[k / 2] = {line(k), line(k + (k + 1 < count)), int32_t((low & 0xffff) | high << 16)};
  }
  const Pair top = taps[0];
  for (int64_t done = 0; done < length; done += WIDEST_BYTES) {
    const int64_t at = std::min(done, length - WIDEST_BYTES);
    Words sums[4];
    auto add = [&](const Pair pair) DECOMPS_LAMBDA {
      const Words a = read<Words>(pair.first + at), b = read<Words>(pair.second + at);
      const Words both[] = {zip<1, 0>(a, b), zip<1, 1>(a, b)}, weights = pair.weights + Words{};
      UNROLLED(half, 2) {
        sums[2 * half] += dot_pairs(zip<1, 0>(both[half], Words{}), weights);
        sums[2 * half + 1] += dot_pairs(zip<1, 1>(both[half], Words{}), weights);
      }
    };
    UNROLLED(n, 4) sums[n] = (1 << (bits - 1)) + Words{};
    add(top);
    UNROLLED_BY(1, k, pairs - 1) add(taps[k + 1]);
    UNROLLED(n, 4) sums[n] >>= bits + Words{};
    if (prefetches && done % WALK_STEP == 0) walk_ahead(to + done);
    const Words bytes = saturated_blocks(sums);
    std::memcpy(to + at, &bytes, sizeof bytes);
  }
}

// Filters a tile of a stack of lines, of up to four interleaved channels. The lines are transposed, so that each
// source pixel is shuffled once, and a vector holds one channel of two pixels that begin an even number into the tile.
template <int Channels, int Taps> class ByteFilter {
  static constexpr int BLOCK = 16 / Channels / 4 * 4;            // the pixels that are transposed at once
  static constexpr int AT_ONCE = 4 * Channels <= STACK ? 4 : 2;  // outputs, whose sums take half of the registers
  static constexpr int64_t CACHED = 12288 / sizeof(Words) / Channels * 2;  // transposed pixels, in the L1 cache

  const int64_t capacity;  // in pixels
  Scratch<Words> transposed;
  Scratch<int16_t> weights;
  Table<int32_t> table;
  int64_t outputs, most_pairs;

  DECOMPS_INLINE int64_t pairs() const { return Taps && Taps <= 4 ? Taps / 2 + 1 : most_pairs; }

  static DECOMPS_INLINE void transpose_pixels(const uint8_t* const* lines, int64_t pixel, Words* to) {
    // Each word gets one channel of four pixels: the first two in its even bytes, and the others in its odd bytes.
    const auto from = [](int b) DECOMPS_LAMBDA {
      return ((b / 4 / Channels * 4 + b % 2 * 2 + b % 4 / 2) * Channels + b / 4 % Channels) % 16;
    };
    Words v[4];
    UNROLLED(n, 4) {
      load_blocks(v[n], [&](int block) DECOMPS_LAMBDA { return lines[4 * block + n] + pixel * Channels; });
      v[n] = shuffled(v[n], from);
    }
    transpose_blocks(v);
    UNROLLED(n, BLOCK * Channels / 4) {
      Words* const pair = to + n / Channels * 2 * Channels + n % Channels;
      pair[0] = v[n] & 0x00ff00ff, pair[Channels] = (Words)((Widest<uint16_t>)v[n] >> 8);
    }
  }
  static __attribute__((noinline)) void transpose_run(const uint8_t* const* lines, int64_t first, int64_t end,
                                                      Words* to) {
    for (; first < end; first += BLOCK, to += BLOCK / 2 * Channels) transpose_pixels(lines, first, to);
  }

 public:
  ByteFilter(int64_t tile, int64_t taps)
      : capacity(tile ? std::max(CACHED, AT_ONCE * round_up(taps + 2, BLOCK)) : 0),
        transposed((capacity + BLOCK) / 2 * Channels),
        weights(tile * (taps + 2)) {}

  // `columns` begins at the tile's first output.
  void start_tile(const Table<int32_t>& columns, int64_t width) {
    table = columns, outputs = width, most_pairs = 1;
    auto is_odd = [&](int64_t i) { return (columns.start[i] - columns.start[0]) & 1; };
    for (int64_t i = 0; i < width; i++) most_pairs = std::max(most_pairs, ceil_div(is_odd(i) + columns.count(i), 2));
    const int64_t taps = 2 * pairs();
    std::fill_n(weights.get(), round_up(width, 4) * taps, 0);
    for (int64_t i = 0; i < width; i++) {
      int16_t* const own = &weights[i / AT_ONCE * AT_ONCE * taps + i % AT_ONCE * 2];
      for (int k = 0, at = is_odd(i), count = columns.count(i); k < count; k++, at++)
        own[(at & -2) * AT_ONCE + (at & 1)] = columns.weight(i, k);
    }
  }

  // `lines` begin at the tile's first source pixel. The hardware follows them better than prefetches do.
  __attribute__((noinline)) void operator()(const uint8_t* const* lines, uint8_t* to, int64_t pitch) {
    const int32_t* const starts = table.start;
    const int64_t width = outputs, count = pairs(), left = starts[0];
    const int64_t reach = ((starts[width - 1] - left) & -2) + 2 * count;
    const int64_t slot = round_up(2 * count, BLOCK);  // the room for one output's pixels
    const Words bits = table.bits + Words{}, half = 1 << (bits - 1);
    const int16_t* weight = weights.get();
    Words *const pixels = transposed.get(), bytes[4 * Channels] = {};
    for (int64_t i = 0, begin = 0, end = 0; i < width; i += 4) {
      Words sums[4 * Channels];
      UNROLLED_BY(1, group, 4 / AT_ONCE) {
        int64_t first[AT_ONCE];
        UNROLLED(o, AT_ONCE) first[o] = (starts[std::min(i + group * AT_ONCE + o, width - 1)] - left) & -2;
        if (const int64_t needed = first[AT_ONCE - 1] + 2 * count; needed > end) {
          begin = first[0];
          if (needed - begin <= AT_ONCE * slot) {
            end = std::min(begin + capacity, reach);
            transpose_run(lines, begin, end, pixels);
          } else {  // the pixels between these outputs' are skipped
            UNROLLED(o, AT_ONCE) {
              transpose_run(lines, first[o], first[o] + 2 * count, pixels + o * slot / 2 * Channels);
              first[o] = begin + o * slot;
            }
            end = 0;
          }
        }
        Words sum[AT_ONCE * Channels];
        UNROLLED(n, AT_ONCE * Channels) sum[n] = half;
        UNROLLED_BY(1, k, count)
          UNROLLED(o, AT_ONCE) {
            const Words* from = pixels + (uint64_t(first[o] - begin) / 2 + k) * Channels;
            const Words pair = read<int32_t>(weight + 2 * (k * AT_ONCE + o)) + Words{};
            UNROLLED(c, Channels) sum[o * Channels + c] += dot_pairs(pair, from[c]);
          }
        UNROLLED(n, AT_ONCE * Channels) sums[group * AT_ONCE * Channels + n] = sum[n] >> bits;
        weight += 2 * count * AT_ONCE;
      }
      // Each word gets four bytes of a line. Those of sixteen pixels fill whole blocks.
      UNROLLED(n, Channels)
        bytes[i % 16 / 4 * Channels + n] =
            shuffled(saturated_blocks(sums + 4 * n), [](int b) DECOMPS_LAMBDA { return b % 4 * 4 + b / 4; });
      if (i % 16 != 12 && i + 4 < width) continue;
      UNROLLED_BY(1, n, Channels) {
        Words v[4];
        UNROLLED(l, 4) v[l] = bytes[4 * n + l];
        transpose_blocks(v);
        UNROLLED(l, STACK) store_block(to + l * pitch + (i & -16) * Channels + 16 * n, v[l % 4], l / 4);
      }
    }
  }
};

}  // namespace decomps::resize
