// Prefetches of memory that a kernel is about to need.
#include "codegen/include/lanes.h"

namespace decomps {

// What is `Distant`, in main memory, is prefetched for the second-level cache, which keeps more misses in flight.
// Otherwise every second line of a row of whole lines is enough, since the hardware fetches its neighbour.
template <int Bytes, bool Distant = false> DECOMPS_INLINE void prefetch(const void* at) {
  constexpr int STEP = Distant || Bytes % 64 ? 64 : 128;
  UNROLLED(line, ceil_div(Bytes, STEP)) __builtin_prefetch((const char*)at + STEP * line, 0, Distant ? 2 : 3);
}

// How many streams of memory a core should follow at once. Intel's fetch four about twice as fast as one. AMD's, which
// alone have SSE4a, fetch one a third faster than four.
#ifdef __SSE4A__
constexpr int64_t STREAMS = 1;
#else
constexpr int64_t STREAMS = 4;
#endif

// A long walk through memory calls `walk_ahead` on the bytes it has reached, to prefetch their share of the next block,
// in a part for each stream.
constexpr int64_t WALK_STEP = 256;
DECOMPS_INLINE void walk_ahead(const void* at, int64_t bytes = WALK_STEP) {
  constexpr uintptr_t BLOCK = STREAMS > 1 ? 65536 : 8192, PART = STREAMS > 1 ? BLOCK / STREAMS : 64;
  if (bytes < WALK_STEP && int64_t(uintptr_t(at) % WALK_STEP) >= bytes) return;  // short rows share a step
  for (int64_t done = 0; done < bytes; done += WALK_STEP) {
    const uintptr_t now = uintptr_t(at) + done, first = (now & -BLOCK) + BLOCK + now % BLOCK / STREAMS;
    UNROLLED(line, WALK_STEP / 64) __builtin_prefetch((const void*)(first + line * PART), 0, STREAMS > 1 ? 2 : 3);
  }
}

// Prefetches `rows` runs of memory, a slice for each call. A loop that only computes calls it, so that the loop after
// it, which only loads, does not wait.
struct Fetcher {
  const char* at = nullptr;
  int64_t rows = 0, pitch = 0, slice = 0;

  Fetcher() = default;
  template <class S>
  Fetcher(const S* first, int64_t rows, int64_t pitch, int64_t length, int64_t calls)
      : at((const char*)first), rows(rows), pitch(pitch * sizeof(S)), slice(ceil_div(length * sizeof(S), calls)) {}
  DECOMPS_INLINE void operator()() {
    for (int64_t row = 0; row < rows; row++) {
      for (int64_t done = 0; done < slice; done += 64) __builtin_prefetch(at + row * pitch + done, 0, 2);
    }
    at += slice;
  }
};

}  // namespace decomps
