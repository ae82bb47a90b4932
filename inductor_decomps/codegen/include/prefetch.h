// Requests for memory that a kernel is about to need.
#include "codegen/include/lanes.h"

namespace decomps {

// What is `Distant`, in main memory, is requested for the second-level cache, which keeps more misses in flight.
// Otherwise every second line is enough, since the hardware fetches its neighbour.
template <int Bytes, bool Distant = false> DECOMPS_INLINE void prefetch(const void* at) {
  constexpr int STEP = Distant ? 64 : 128;
  UNROLLED(line, ceil_div(Bytes, STEP)) __builtin_prefetch((const char*)at + STEP * line, 0, Distant ? 2 : 3);
}

// A long walk through memory calls `walk_ahead` on the bytes it has reached, to request their share of the next block.
// A core fetches several distant streams about twice as fast as one, so the block is requested in four parts at once.
constexpr int64_t WALK_STEP = 256;
DECOMPS_INLINE void walk_ahead(const void* at, int64_t bytes = WALK_STEP) {
  constexpr uintptr_t BLOCK = 65536, PARTS = WALK_STEP / 64;
  if (bytes < WALK_STEP && int64_t(uintptr_t(at) % WALK_STEP) >= bytes) return;  // short rows share a step
  for (int64_t done = 0; done < bytes; done += WALK_STEP) {
    const uintptr_t now = uintptr_t(at) + done, first = (now & -BLOCK) + BLOCK + now % BLOCK / PARTS;
    UNROLLED(part, int(PARTS)) __builtin_prefetch((const void*)(first + part * (BLOCK / PARTS)), 0, 2);
  }
}

// Requests `rows` runs of memory, a slice for each call. A loop that only computes calls it, so that the loop after it,
// which only loads, does not wait.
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
