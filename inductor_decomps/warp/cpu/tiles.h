// The warp kernels. They go over the points a tile at a time: whole lines, or part of one line.
// A lambda that computes an operand for a tile takes the tile's place first: see `Tile::on`.
// Sizes come from a lambda too, so that static ones are constants on every thread.
#include "codegen/include/parallel.h"
#include "warp/cpu/pixels.h"
#include <vector>

namespace decomps::warp {

struct Tile {
  int64_t batch, depth, line, column, lines, columns, first_point;

  DECOMPS_INLINE int64_t count() const { return lines * columns; }
  template <class F, class... Rest> DECOMPS_INLINE auto on(F f, Rest... rest) const {
    return f(batch, depth, line, column, lines, columns, rest...);
  }
};

// A planar image with no gaps in its planes, and its channels-last copy if this call has made one.
template <class S> struct Planes {
  const S* first;
  int64_t channel_stride;
  const S* copy;
};

// A sweep over a tile takes BLOCK channels, of which C are interleaved. Only sampling with points across the lanes
// may have windows of more than LANES points.
template <class Locate, int POINTS, bool ChannelLanes, int BLOCK, int C, bool InRuns> struct Kernels {
  using W = typename Locate::Located;
  using T = typename W::Value;
  static constexpr int L = W::POINTS, R = W::RANK, TAPS = W::ROWS * W::TAPS;
  static constexpr int64_t PITCH = round_up(POINTS, L) + 2 * L;  // no power of two, for the cache's sake

  struct Shape {
    int64_t batches, channels, depth, height, width, channel_stride;
    Geometry<R, W::TAPS> image;

    DECOMPS_INLINE int64_t plane() const { return depth * height * width; }
    DECOMPS_INLINE int64_t lines() const { return std::max<int64_t>(POINTS / std::max<int64_t>(width, 1), 1); }
    DECOMPS_INLINE int64_t across() const { return ceil_div(width, POINTS); }
    DECOMPS_INLINE int64_t down() const { return ceil_div(height, lines()); }
    DECOMPS_INLINE int64_t tiles() const { return depth * down() * across(); }
    DECOMPS_INLINE int64_t vectors() const { return std::min(PITCH, plane() + L) / L; }
    int threads(int most) const { return threads_for(batches * plane() * (channels + 2) * W::TAPS, most); }
    DECOMPS_INLINE Tile tile(int64_t batch, int64_t n) const {
      const int64_t x = n % across() * POINTS, y = n / across() % down() * lines(), z = n / across() / down();
      return {batch,
              z,
              y,
              x,
              std::min(lines(), height - y),
              std::min<int64_t>(POINTS, width - x),
              (z * height + y) * width + x};
    }
  };

  // One thread's windows. `grid(place..., axis, to)` computes one coordinate of a tile's points, or else
  // `grid(place..., to)` computes all of them, point by point. `wanted` sees the outermost one.
  struct Windows {
    Scratch<T> coordinates{2 * R * PITCH};
    Scratch<W> all;
    std::vector<char> boxes;

    template <class Grid, class Wanted>
    DECOMPS_INLINE const W* locate(const Shape& s, const Tile& tile, Grid grid, Wanted wanted) {
      T *const rows = coordinates.get(), *const outermost = rows + (R - 1) * PITCH;
      if constexpr (std::is_invocable_v<Grid, int, int, int, int, int, int, T*>) {
        tile.on(grid, rows + R * PITCH);
        deinterleave<R, L>(rows + R * PITCH, tile.count(), rows, PITCH);
        if (!wanted(outermost)) return nullptr;
      } else {
        tile.on(grid, R - 1, outermost);
        if (!wanted(outermost)) return nullptr;
        if (R == 3) tile.on(grid, 1, rows + PITCH);
        tile.on(grid, 0, rows);
      }
      Locate::locate(rows, PITCH, tile.count(), s.image, all.get());
      return all.get();
    }
    template <class Grid> DECOMPS_INLINE const W* locate(const Shape& s, const Tile& tile, Grid grid) {
      return locate(s, tile, grid, [](const T*) { return true; });
    }

    // The pixels that a tile's windows refer to, and their geometry.
    template <class S> DECOMPS_INLINE auto pixels(const Shape& s, const Tile&, const S* image) {
      return std::pair<const S*, const decltype(s.image)&>(image, s.image);  // in a copy, GCC loses static strides
    }
    template <class S> DECOMPS_INLINE auto pixels(const Shape& s, const Tile& tile, Planes<S> planes) {
      return planes.copy ? std::pair(planes.copy, s.image) : gather_boxes(s, tile.count(), planes);
    }
    // Copies each point's box channels last, and points the windows at those copies.
    template <class S> __attribute__((noinline)) auto gather_boxes(const Shape& s, int64_t count, Planes<S> planes) {
      const int64_t channels = s.channels, box = TAPS * channels;
      boxes.resize(round_up(count, LANES) * box * sizeof(S));
      S* const first = reinterpret_cast<S*>(boxes.data());
      for (int64_t point = 0; point < round_up(count, LANES); point++) {
        W& w = all[point / LANES];
        if (w.placement == OUTSIDE) continue;
        for (int tap = 0; tap < TAPS; tap++) {
          const S* from = planes.first + (w.offset[point % LANES] + Taps<W>::step(s.image, tap)) / channels;
          for (int64_t c = 0; c < channels; c++)
            first[point * box + tap * channels + c] = from[c * planes.channel_stride];
        }
        w.offset[point % LANES] = point * box;
      }
      auto geometry = s.image;
      UNROLLED(a, R) geometry.stride[a] = a ? geometry.stride[a - 1] * W::TAPS : channels;
      return std::pair<const S*, decltype(geometry)>(first, geometry);
    }

    explicit Windows(int64_t vectors) : all(vectors) {}
  };

  // `result(item)` is where an item's samples go, or `result(place..., channel, row)` takes one channel of a tile.
  template <class Sizes, class Grid, class Image, class Fetcher, class Result>
  static void sample(Sizes sizes, int threads, Grid grid, Image image, Fetcher fetcher, Result result) {
    constexpr bool DIRECT = std::is_invocable_v<Result, int64_t>;
    parallel(sizes().batches * sizes().tiles(), sizes().threads(threads), [&](Tasks tasks) {
      const Shape s = sizes();
      Windows located(s.vectors());
      Scratch<T> staged(DIRECT ? 0 : BLOCK * PITCH);
      for (int64_t task; tasks.next(task);) {
        const Tile tile = s.tile(task / s.tiles(), task % s.tiles());
        const W* windows = located.locate(s, tile, grid);
        const auto [source, geometry] = located.pixels(s, tile, image(tile.batch));
        const auto fetch = tile.on(fetcher);
        for (int64_t first = 0; first < s.channels; first += BLOCK) {
          const int64_t taken = std::min<int64_t>(BLOCK, s.channels - first), pitch = DIRECT ? s.plane() : PITCH;
          const auto* from = source + first * s.channel_stride;
          T* rows = staged.get();
          if constexpr (DIRECT) rows = result(tile.batch) + first * s.plane() + tile.first_point;
          if constexpr (ChannelLanes) sample_pixels(from, taken, geometry, windows, tile.count(), rows, pitch);
          else
            sample_planes<C, InRuns>(from, s.channel_stride, taken / C, s.image, windows, tile.count(), rows, pitch,
                                     fetch);
          if constexpr (!DIRECT)
            for (int64_t c = 0; c < taken; c++) tile.on(result, first + c, rows + c * PITCH);
        }
      }
    });
  }

  // The same for a channels-last output. `result(place..., pixels)` takes all the channels of a tile.
  template <class Sizes, class Grid, class Image, class Fetcher, class Result>
  static void sample_by_pixel(Sizes sizes, int threads, Grid grid, Image image, Fetcher fetcher, Result result) {
    constexpr bool DIRECT = std::is_invocable_v<Result, int64_t>;
    parallel(sizes().batches * sizes().tiles(), sizes().threads(threads), [&](Tasks tasks) {
      const Shape s = sizes();
      Windows located(s.vectors());
      Scratch<T> rows(ChannelLanes ? 0 : BLOCK * PITCH), staged(DIRECT ? 0 : s.channels * PITCH);
      for (int64_t task; tasks.next(task);) {
        const Tile tile = s.tile(task / s.tiles(), task % s.tiles());
        const W* windows = located.locate(s, tile, grid);
        T* pixels = staged.get();
        if constexpr (DIRECT) pixels = result(tile.batch) + tile.first_point * s.channels;
        if constexpr (ChannelLanes) {
          const auto [source, geometry] = located.pixels(s, tile, image(tile.batch));
          sample_whole_pixels(source, s.channels, geometry, windows, tile.count(), pixels);
        } else {
          sample_planes<C, InRuns>(image(tile.batch), s.channel_stride, BLOCK / C, s.image, windows, tile.count(),
                                   rows.get(), PITCH, tile.on(fetcher));
          interleave<BLOCK, L>(rows.get(), PITCH, tile.count(), pixels);
        }
        if constexpr (!DIRECT) tile.on(result, pixels);
      }
    });
  }

  // `result` is the output's address, or `result(place..., sums)` takes the channels of each of a tile's lines.
  template <class Sizes, class Grid, class Image, class Fetcher, class Weight, class Result>
  static void sum(Sizes sizes, int threads, Grid grid, Image image, Fetcher fetcher, Weight weight, Result result) {
    constexpr bool DIRECT = std::is_pointer_v<Result>;
    parallel(sizes().batches * sizes().depth * sizes().down(), sizes().threads(threads), [&](Tasks tasks) {
      const Shape s = sizes();
      const int64_t bands = s.depth * s.down();
      Windows located(s.vectors());
      Scratch<T> weights(PITCH), staged(DIRECT ? 0 : std::min(s.lines(), s.height) * s.channels);
      for (int64_t task; tasks.next(task);) {
        for (int64_t part = 0; part < s.across(); part++) {
          const Tile tile = s.tile(task / bands, task % bands * s.across() + part);
          const W* windows = located.locate(s, tile, grid);
          tile.on(weight, 0, weights.get());
          T* sums = staged.get();
          if constexpr (DIRECT)
            sums = result + ((tile.batch * s.depth + tile.depth) * s.height + tile.line) * s.channels;
          const auto [source, geometry] = located.pixels(s, tile, image(tile.batch));
          sum_pixels(source, s.channels, geometry, windows, tile.count(), tile.columns, weights.get(), sums, part > 0,
                     tile.on(fetcher));
          if constexpr (!DIRECT)
            if (part + 1 == s.across()) tile.on(result, sums);
        }
      }
    });
  }

  // Takes each tap's dot product over channels with `weight`, then blends them by the taps' weights or their
  // derivatives. `result(place..., number, rows, spare)` takes the blend, or with more ROWS its derivative along each
  // axis and then the blend. It may use R rows at `spare`.
  template <int ROWS, class Sizes, class Grid, class Image, class Fetcher, class Weight, class Result>
  static void dots(Sizes sizes, int threads, Grid grid, Image image, Fetcher fetcher, Weight weight, Result result) {
    parallel(sizes().batches * sizes().tiles(), sizes().threads(threads), [&](Tasks tasks) {
      const Shape s = sizes();
      Windows located(s.vectors());
      Scratch<T> weights((ChannelLanes ? s.channels : BLOCK) * PITCH), rows(ROWS * PITCH);
      Scratch<Vec<T>> products(s.vectors() * TAPS);
      for (int64_t task; tasks.next(task);) {
        const Tile tile = s.tile(task / s.tiles(), task % s.tiles());
        const W* windows = located.locate(s, tile, grid);
        const auto fetch = tile.on(fetcher);
        if constexpr (ChannelLanes) {
          tile.on(weight, 0, weights.get());
          const auto [source, geometry] = located.pixels(s, tile, image(tile.batch));
          dot_pixels(source, s.channels, geometry, windows, tile.count(), weights.get(), products.get(), fetch);
        } else {
          for (int64_t first = 0; first < s.channels; first += BLOCK) {
            const int64_t taken = std::min<int64_t>(BLOCK, s.channels - first);
            UNROLLED_BY(1, c, taken) tile.on(weight, first + c, &weights[c * PITCH]);
            dot_planes<C, InRuns>(image(tile.batch) + first * s.channel_stride, s.channel_stride, taken / C, s.image,
                                  windows, tile.count(), weights.get(), PITCH, first == 0, products.get(), fetch);
          }
        }
        for (int64_t i = 0; i < tile.count(); i += LANES)
          UNROLLED(axis, ROWS) {
            store(&rows[axis * PITCH + i],
                  blend(windows[i / LANES], &products[i / LANES * TAPS], ROWS > 1 && axis < R ? axis : -1));
          }
        tile.on(result, task % s.tiles(), rows.get(), located.coordinates.get());
      }
    });
  }

  // Fills `count` pixels from `plane(channel, row)`, which computes one channel of them.
  template <class Plane>
  static DECOMPS_INLINE void from_planes(int64_t channels, int64_t count, T* pixels, Plane plane) {
    alignas(64) T rows[LANES * PITCH];
    for (int64_t first = 0; first < channels; first += LANES) {
      const int64_t taken = std::min<int64_t>(LANES, channels - first);
      UNROLLED_BY(1, c, taken) plane(first + c, rows + c * PITCH);
      for (int64_t i = 0; i < count; i += LANES) {
        Vec<T> block[LANES];
        UNROLLED(c, LANES) block[c] = c < taken ? load<T>(rows + c * PITCH + i) : Vec<T>{};
        transpose(block);
        UNROLLED(l, LANES) store(pixels + (i + l) * channels + first, block[l], taken);
      }
    }
  }

  // sums[axis] becomes the sums over a tile of that row of `derivatives` times each row of `centres`, and times one.
  static DECOMPS_INLINE void theta_sums(const T* derivatives, const T* centres, int64_t count, T* sums) {
    for (int axis = 0; axis < R; axis++) {
      Vec<T> lanes[LANES] = {};
      for (int64_t i = 0; i < count; i += LANES) {
        const Vec<T> derivative = load<T>(derivatives + axis * PITCH + i, count - i);
        UNROLLED(c, R) lanes[c] = mad(derivative, load<T>(centres + c * PITCH + i, count - i), lanes[c]);
        lanes[R] += derivative;
      }
      store(sums + axis * (R + 1), sum_each(lanes), R + 1);
    }
  }

  // The image's gradient. A task owns some channels of a slab of one image and visits every point in order,
  // so there are no atomics, and the sums do not depend on the number of threads.
  template <class Sizes, class Grid, class Fetcher, class Grad>
  static void transposed(Sizes sizes, int most_threads, Grid grid, Fetcher fetcher, Grad grad, T* images) {
    const int threads = sizes().threads(most_threads);
    // Every task goes over all of its image's points, so split no further than the threads need.
    const int64_t batches = sizes().batches,
                  wanted = batches >= 4 * threads ? 1 : threads / std::gcd<int64_t>(batches, threads);
    const int64_t groups = ChannelLanes ? 1 : std::clamp<int64_t>(sizes().channels / BLOCK, 1, wanted),
                  slabs = ceil_div(wanted, groups);
    parallel(batches * groups * slabs, threads, [&](Tasks tasks) {
      const Shape s = sizes();
      const int64_t extent = s.image.size[R - 1], slice = s.image.stride[R - 1], plane = extent * slice;
      const int64_t planes = ChannelLanes ? 1 : s.channels, blocks = ceil_div(planes, BLOCK);
      Windows located(s.vectors());
      Scratch<T> grads((ChannelLanes ? s.channels : BLOCK) * PITCH);
      for (int64_t task; tasks.next(task);) {
        const int64_t batch = task / slabs / groups, group = task / slabs % groups, slab = task % slabs;
        const int64_t low = extent * slab / slabs, high = extent * (slab + 1) / slabs;
        const int64_t first = blocks * group / groups * BLOCK,
                      last = std::min(blocks * (group + 1) / groups * BLOCK, planes);
        T* image = images + batch * planes * plane;
        for (int64_t c = first; c < last; c++) std::fill_n(image + c * plane + low * slice, (high - low) * slice, T(0));
        for (int64_t number = 0; number < s.tiles(); number++) {
          const Tile tile = s.tile(batch, number);
          auto reaches = [&](const T* at) DECOMPS_LAMBDA {
            return slabs == 1 || Locate::reaches(at, tile.count(), extent, low, high);
          };
          const W* windows = located.locate(s, tile, grid, reaches);
          if (!windows) continue;
          const auto fetch = tile.on(fetcher);
          if constexpr (ChannelLanes) {
            tile.on(grad, 0, grads.get());
            spread_pixels(image, s.channels, s.image, windows, tile.count(), grads.get(), low, high, fetch);
          } else {
            for (int64_t done = first, taken; done < last; done += taken) {
              taken = s.channels % BLOCK == 0 || last - done >= BLOCK ? BLOCK : 1;
              UNROLLED_BY(1, c, taken) tile.on(grad, done + c, &grads[c * PITCH]);
              if (taken == BLOCK)
                spread_planes<BLOCK>(image + done * plane, plane, s.image, windows, tile.count(), grads.get(), PITCH,
                                     low, high, fetch);
              else
                spread_planes<1>(image + done * plane, plane, s.image, windows, tile.count(), grads.get(), PITCH, low,
                                 high, fetch);
            }
          }
        }
      }
    });
  }
};

}  // namespace decomps::warp
