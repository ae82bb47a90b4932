// RoI pooling. A bin's samples form a grid, so its mean is separable: each axis has a list of pixels and weights.
// Channels lie across the lanes, N vectors at a time.
#include "codegen/include/parallel.h"
#include "codegen/include/simd.h"
#include <stdexcept>
#include <string>
#include <vector>

namespace decomps::warp {

// The pixels that each bin of one box mixes along one axis. A pixel that several samples share is listed once.
template <class T> struct BinTaps {
  struct Tap {
    int32_t pixel;
    T weight;
  };
  std::vector<Tap> taps;
  std::vector<int64_t> starts;

  const Tap* begin(int64_t bin) const { return taps.data() + starts[bin]; }
  const Tap* end(int64_t bin) const { return taps.data() + starts[bin + 1]; }

  // With `samples` of 0 or less, a bin has one for each pixel that it spans.
  void fill(T start, T extent, int64_t bins, int64_t samples, int64_t size) {
    const T step = extent / T(bins), count = samples > 0 ? T(samples) : std::ceil(step);
    taps.clear();
    starts.assign(bins + 1, 0);
    if (!(count >= 1) || std::isinf(count)) return;
    for (int64_t bin = 0; bin < bins; bin++) {
      const T origin = start + T(bin) * step;
      // Such samples are over half a pixel apart, so a huge box has no more than `most` in the image.
      const T first = samples > 0 ? 0 : std::max<T>(std::floor((-1 - origin) * count / step) - 1, 0);
      const T most = samples > 0 ? count : std::min<T>(count - first, 2 * size + 8);
      for (int64_t i = 0; T(i) < most; i++) {
        const T at = origin + (first + T(i) + T(0.5)) * step / count;
        if (at < -1 || at > T(size)) continue;
        const T inside = at > 0 ? std::min(at, T(size - 1)) : 0;
        const int32_t low = int32_t(inside);
        const T part = at == at ? inside - T(low) : at;
        add(starts[bin], low, (1 - part) / count);
        add(starts[bin], std::min<int32_t>(low + 1, size - 1), part / count);
      }
      starts[bin + 1] = taps.size();
    }
  }

 private:
  void add(int64_t first, int32_t pixel, T weight) {
    for (int64_t i = taps.size(), oldest = std::max(first, i - 3); i-- > oldest;) {
      if (taps[i].pixel == pixel) return void(taps[i].weight += weight);
    }
    taps.push_back({pixel, weight});
  }
};

// Packing a pixel's channels together costs about a third of gathering them from their planes once.
constexpr double PACKED_PIXELS_PER_TAP = 3;
// The sums of a slab of the gradient stay in the second-level cache.
constexpr int64_t SLAB_BYTES = 1 << 19;

template <class T, int N, bool Aligned> struct Boxes {
  static constexpr int64_t BLOCK = N * LANES;

  struct Shape {
    int64_t boxes, items, channels, height, width, bins_down, bins_across, samples;
    T scale;
    int64_t channel_stride, line_stride, pixel_stride;

    DECOMPS_INLINE int64_t bins() const { return bins_down * bins_across; }
    DECOMPS_INLINE int64_t blocks() const { return ceil_div(channels, BLOCK); }
    // Axis 0 is x.
    DECOMPS_INLINE T start(const T* box, int axis) const { return box[1 + axis] * scale - T(Aligned ? 0.5 : 0); }
    DECOMPS_INLINE T extent(const T* box, int axis) const {
      const T length = start(box, axis + 2) - start(box, axis);
      return !Aligned && length < 1 ? 1 : length;
    }
    // Roughly how many pixels a box's bins read along an axis.
    DECOMPS_INLINE double reads(const T* box, int axis) const {
      const double bins = axis ? bins_down : bins_across, span = std::abs(extent(box, axis)) + 2 * bins;
      return std::min(samples > 0 ? 2 * samples * bins : (axis ? height : width) + 2 * bins, span);
    }
  };

  // Each item's boxes, in their order. Throws for a box that names no item.
  struct ByItem {
    std::vector<int64_t> starts, order;

    ByItem(const T* boxes, int64_t count, int64_t items) : starts(items + 2), order(count) {
      for (int64_t k = 0; k < count; k++) {
        if (!(boxes[5 * k] > -1 && boxes[5 * k] < T(items))) {
          throw std::out_of_range("roi_align: the batch index of box " + std::to_string(k) +
                                  " is out of range for a batch of " + std::to_string(items));
        }
        starts[int64_t(boxes[5 * k]) + 2]++;
      }
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      for (int64_t k = 0; k < count; k++) order[starts[int64_t(boxes[5 * k]) + 1]++] = k;
    }
  };

  // From `channels` rows of `count` values to `count` pixels of BLOCK channels. The spare channels are zero.
  template <class S> static void pack(const S* rows, int64_t pitch, int64_t channels, int64_t count, T* pixels) {
    for (int64_t i = 0; i < count; i += LANES)
      UNROLLED_BY(1, n, N) {
        Vec<T> block[LANES];
        UNROLLED(c, LANES)
          block[c] = n * LANES + c < channels ? load<T>(rows + (n * LANES + c) * pitch + i, count - i) : Vec<T>{};
        transpose(block);
        UNROLLED(l, LANES)
          if (i + l < count) store(pixels + (i + l) * BLOCK + n * LANES, block[l]);
      }
  }

  // The reverse. `pixels` has room for a last, whole vector of them.
  static void unpack(const T* pixels, int64_t channels, int64_t count, T* rows, int64_t pitch) {
    for (int64_t c = 0; c < channels; c += LANES) {
      for (int64_t i = 0; i < count; i += LANES) {
        Vec<T> block[LANES];
        UNROLLED(l, LANES) block[l] = load<T>(pixels + (i + l) * BLOCK + c);
        transpose(block);
        UNROLLED(j, LANES)
          if (c + j < channels) store(rows + (c + j) * pitch + i, block[j], count - i);
      }
    }
  }

  // `read(line, column, n)` is vector n of a pixel.
  template <class Read>
  static DECOMPS_INLINE void pool_box(const Shape& s, const BinTaps<T>& down, const BinTaps<T>& across, Read read,
                                      T* bins) {
    for (int64_t row = 0; row < s.bins_down; row++) {
      for (int64_t bin = 0; bin < s.bins_across; bin++, bins += BLOCK) {
        Vec<T> sums[N] = {};
        for (auto y = down.begin(row); y < down.end(row); y++) {
          for (auto x = across.begin(bin); x < across.end(bin); x++) {
            const Vec<T> weight = all(y->weight * x->weight);
            UNROLLED(n, N) sums[n] = mad(read(y->pixel, x->pixel, n), weight, sums[n]);
          }
        }
        UNROLLED(n, N) store(bins + n * LANES, sums[n]);
      }
    }
  }

  // A task takes a block of channels of one item, for a share of its boxes. It packs them first if that pays.
  template <class Sizes, class Image>
  static void pool(Sizes sizes, int most_threads, const T* boxes, Image image, T* out) {
    const ByItem grouped(boxes, sizes().boxes, sizes().items);
    const int threads = threads_for(sizes().boxes * sizes().channels * sizes().bins() * 16, most_threads);
    const int64_t planes = sizes().items * sizes().blocks(),
                  parts = planes >= 4 * threads ? 1 : threads / std::gcd<int64_t>(planes, threads);
    parallel(planes * parts, threads, [&](Tasks tasks) {
      const Shape s = sizes();
      BinTaps<T> down, across;
      Scratch<T> bins(round_up(s.bins(), LANES) * BLOCK);
      std::vector<T> packed;
      for (int64_t task; tasks.next(task);) {
        const int64_t item = task / parts / s.blocks(), first = task / parts % s.blocks() * BLOCK, part = task % parts;
        const int64_t taken = s.channels <= BLOCK  ? s.channels
                              : s.channels % BLOCK ? std::min(BLOCK, s.channels - first)
                                                   : BLOCK;
        const int64_t count = grouped.starts[item + 1] - grouped.starts[item];
        const int64_t* own = grouped.order.data() + grouped.starts[item];
        const int64_t *begin = own + count * part / parts, *end = own + count * (part + 1) / parts;
        const auto* from = image(item) + first * s.channel_stride;

        double reads = 0;
        for (const int64_t* k = begin; k < end; k++) reads += s.reads(boxes + 5 * *k, 0) * s.reads(boxes + 5 * *k, 1);
        const bool packs =
            s.channels >= LANES / 2 && s.pixel_stride == 1 && reads * PACKED_PIXELS_PER_TAP > s.height * s.width;
        if (packs) {
          packed.resize(s.height * s.width * BLOCK);
          for (int64_t y = 0; y < s.height; y++)
            pack(from + y * s.line_stride, s.channel_stride, taken, s.width, &packed[y * s.width * BLOCK]);
        }
        const auto read_packed = [&, pixels = packed.data()](int64_t y, int64_t x, int n)
                                     DECOMPS_LAMBDA { return load<T>(pixels + (y * s.width + x) * BLOCK + n * LANES); };
        const auto read_in_place = [&](int64_t y, int64_t x, int n) DECOMPS_LAMBDA {
          const auto* pixel = from + y * s.line_stride + x * s.pixel_stride;
          if (s.channel_stride == 1) return load<T>(pixel + n * LANES, std::max<int64_t>(taken - n * LANES, 0));
          return from_lanes<T>([&](int l) DECOMPS_LAMBDA {
            return T(pixel[std::min<int64_t>(n * LANES + l, taken - 1) * s.channel_stride]);
          });
        };
        for (const int64_t* k = begin; k < end; k++) {
          const T* box = boxes + 5 * *k;
          across.fill(s.start(box, 0), s.extent(box, 0), s.bins_across, s.samples, s.width);
          down.fill(s.start(box, 1), s.extent(box, 1), s.bins_down, s.samples, s.height);
          if (packs) pool_box(s, down, across, read_packed, bins.get());
          else pool_box(s, down, across, read_in_place, bins.get());
          unpack(bins.get(), taken, s.bins(), out + (*k * s.channels + first) * s.bins(), s.bins());
        }
      }
    });
  }

  // The image's gradient. A task owns a block of channels of a slab of one item and visits its boxes in order,
  // so the sums do not depend on the number of threads. `grad(box, first, taken, to)` computes some channels' bins.
  template <class Sizes, class Grad>
  static void spread(Sizes sizes, int most_threads, const T* boxes, Grad grad, T* images) {
    const Shape all_sizes = sizes();
    const ByItem grouped(boxes, all_sizes.boxes, all_sizes.items);
    const int64_t planes = all_sizes.items * all_sizes.blocks(), pixels = all_sizes.height * all_sizes.width;
    const int threads = threads_for(
        all_sizes.channels * (all_sizes.boxes * all_sizes.bins() * 16 + all_sizes.items * pixels), most_threads);
    const int64_t wanted = std::max(ceil_div(threads, planes), ceil_div(pixels * BLOCK * sizeof(T), SLAB_BYTES));
    const int64_t lines = ceil_div(all_sizes.height, wanted), slabs = ceil_div(all_sizes.height, lines);
    parallel(planes * slabs, threads, [&](Tasks tasks) {
      const Shape s = sizes();
      BinTaps<T> down, across;
      Scratch<T> rows(s.bins() * BLOCK), bins(s.bins() * BLOCK), sums(round_up(lines * s.width, LANES) * BLOCK);
      for (int64_t task; tasks.next(task);) {
        const int64_t item = task / slabs / s.blocks(), first = task / slabs % s.blocks() * BLOCK;
        const int64_t taken = std::min(BLOCK, s.channels - first), low = task % slabs * lines,
                      high = std::min(low + lines, s.height);
        const auto is_own = [=](const auto& y) { return y.pixel >= low && y.pixel < high; };
        T* const slab = sums.get();
        std::fill_n(slab, round_up((high - low) * s.width, LANES) * BLOCK, T(0));
        for (int64_t i = grouped.starts[item]; i < grouped.starts[item + 1]; i++) {
          const T* box = boxes + 5 * grouped.order[i];
          const T top = s.start(box, 1), bottom = top + s.extent(box, 1);
          if (std::max(top, bottom) < T(low - 2) || std::min(top, bottom) > T(high + 1)) continue;
          down.fill(top, s.extent(box, 1), s.bins_down, s.samples, s.height);
          across.fill(s.start(box, 0), s.extent(box, 0), s.bins_across, s.samples, s.width);
          grad(grouped.order[i], first, taken, rows.get());
          pack(rows.get(), s.bins(), taken, s.bins(), bins.get());
          for (int64_t row = 0; row < s.bins_down; row++) {
            for (auto y = down.begin(row); y < down.end(row); y++) {
              if (is_own(*y))
                spread_line(across, s.bins_across, y->weight, &bins[row * s.bins_across * BLOCK],
                            slab + (y->pixel - low) * s.width * BLOCK);
            }
          }
        }
        unpack(slab, taken, (high - low) * s.width, images + (item * s.channels + first) * pixels + low * s.width,
               pixels);
      }
    });
  }

  static DECOMPS_INLINE void spread_line(const BinTaps<T>& across, int64_t count, T factor, const T* bins, T* line) {
    for (int64_t bin = 0; bin < count; bin++) {
      Vec<T> grads[N];
      UNROLLED(n, N) grads[n] = load<T>(bins + bin * BLOCK + n * LANES);
      for (auto x = across.begin(bin), end = across.end(bin); x < end; x++) {
        T* to = line + x->pixel * BLOCK;
        const Vec<T> weight = all(factor * x->weight);
        UNROLLED(n, N) store(to + n * LANES, mad(grads[n], weight, load<T>(to + n * LANES)));
      }
    }
  }
};

}  // namespace decomps::warp
