// Filters along a line of bytes, with 16-bit weights that are packed so that two taps share a multiply.
#include "resize/cpu/tables.h"

namespace decomps::resize {

DECOMPS_INLINE int32_t weight_pair(const Table<int32_t>& table, int64_t i, int64_t k) {
  const uint32_t low = k < table.taps ? table.weight(i, k) : 0, high = k + 1 < table.taps ? table.weight(i, k + 1) : 0;
  return (low & 0xffff) | high << 16;
}

// For two to four channels. Outputs i and i + 4 share a vector.
template <int Channels> struct BytePairs {
  static constexpr int64_t size(int64_t outputs, int64_t taps) {
    return ceil_div(outputs, LANES) * 4 * ceil_div(taps, 2);
  }

  static void pack(const Table<int32_t>& table, int64_t outputs, Ints* pairs) {
    for (int64_t first = 0; first < outputs; first += LANES) {
      for (int64_t k = 0; k < table.taps; k += 2) {
        for (int64_t i = first; i < first + 4; i++) {
          const int32_t a = weight_pair(table, i, k), b = weight_pair(table, i + 4, k);
          *pairs++ = Ints{a, a, a, a, b, b, b, b};
        }
      }
    }
  }

  // Word c of each half becomes channel c of the pixels `first` and `first + 1`.
  static DECOMPS_INLINE Ints pattern(int first) {
    Ints words;
    UNROLLED(l, LANES) {
      const int byte = first * Channels + l % 4;
      words[l] = l % 4 < Channels ? 0x80008000 | byte | (byte + Channels) << 16 : 0x80808080;
    }
    return words;
  }

  // Closes the gaps between each half's four pixels.
  static DECOMPS_INLINE Ints packed(Ints pixels) {
    uint8_t from[32];
    UNROLLED_BY(32, i, 32) from[i] = (i % 16 / Channels * 4 + i % 16 % Channels) % 16;
    return pick_bytes(pixels, read<Ints>(from));
  }

  template <int Taps>
  static DECOMPS_INLINE void filter(const Table<int32_t> table, const Ints* pairs, int64_t outputs, const uint8_t* line,
                                    uint8_t* to, Fetcher fetch) {
    const int64_t taps = Taps ? Taps : table.taps;
    for (int64_t first = 0; first < outputs; first += LANES, to += LANES * Channels) {
      fetch();
      Ints sums[4];
      const uint8_t* from[LANES];
      UNROLLED(i, 4) sums[i] = all(1 << (table.bits - 1));
      UNROLLED(i, LANES) from[i] = line + int64_t(table.start[first + i]) * Channels;
      for (int64_t k = 0; k < taps; k += 4, pairs += Taps == 0 || Taps > 2 ? 8 : 4)
        UNROLLED(i, 4) {
          const Ints bytes = load_halves(from[i] + k * Channels, from[i + 4] + k * Channels);
          sums[i] += dot_pairs(pick_bytes(bytes, pattern(0)), pairs[i]);
          if (Taps == 0 || Taps > 2) sums[i] += dot_pairs(pick_bytes(bytes, pattern(2)), pairs[i + 4]);
        }
      UNROLLED(i, 4) sums[i] >>= table.bits;
      const Ints bytes = packed(saturated_halves(sums));
      std::memcpy(to, &bytes, 16), std::memcpy(to + 4 * Channels, (const char*)&bytes + 16, 16);
    }
  }
};

// For a plane. Outputs i and i + 4 share a vector, which has eight taps of each.
template <> struct BytePairs<1> {
  static constexpr int64_t size(int64_t outputs, int64_t taps) {
    return ceil_div(outputs, LANES) * 4 * ceil_div(taps, 8);
  }

  static void pack(const Table<int32_t>& table, int64_t outputs, Ints* pairs) {
    for (int64_t first = 0; first < outputs; first += LANES) {
      for (int64_t k = 0; k < table.taps; k += 8) {
        for (int64_t i = first; i < first + 4; i++, pairs++) {
          for (int l = 0; l < LANES; l++) (*pairs)[l] = weight_pair(table, i + l / 4 * 4, k + l % 4 * 2);
        }
      }
    }
  }

  template <int Taps>
  static DECOMPS_INLINE void filter(const Table<int32_t> table, const Ints* pairs, int64_t outputs, const uint8_t* line,
                                    uint8_t* to, Fetcher fetch) {
    const int64_t taps = Taps ? Taps : table.taps;
    const Ints widen = Ints{0, 1, 2, 3, 0, 1, 2, 3} * 0x00020002 + int32_t(0x80018000);
    for (int64_t first = 0; first < outputs; first += LANES) {
      fetch();
      Ints sums[4] = {};
      const uint8_t* from[LANES];
      UNROLLED(i, LANES) from[i] = line + table.start[first + i];
      for (int64_t k = 0; k < taps; k += 8, pairs += 4) {
        UNROLLED(i, 4) sums[i] += dot_pairs(pick_bytes(load_halves(from[i] + k, from[i + 4] + k), widen), pairs[i]);
      }
      table.put(to + first, add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3])));
    }
  }
};

}  // namespace decomps::resize
