// index_select along the compressed dimension of a CSR or CSC tensor. A first call gives the result's offsets, and a
// second copies each selected run.
#include <torch/csrc/inductor/cpp_prefix.h>
#include "codegen/include/bounds.h"
#include "codegen/include/parallel.h"

namespace decomps::sparse {

// The first call leaves the number of entries in `status`, or one of these.
constexpr int64_t BAD_INDEX = -1, BAD_OFFSETS = -2;

template <class Offset> struct Runs {
  const Offset* offsets;
  const int64_t* index;
  int64_t size, stored, selected;
  Offset* new_offsets;

  const Offset* run(int64_t j) const { return offsets + index[j] + (index[j] < 0 ? size : 0); }

  int64_t count() const {
    if (first_outside(index, selected, -size, size) < selected) return BAD_INDEX;
    int64_t total = new_offsets[0] = 0;
    bool is_valid = true;
    for (int64_t j = 0; j < selected; j++) {
      const int64_t first = run(j)[0], last = run(j)[1];
      is_valid &= (0 <= first) & (first <= last) & (last <= stored);
      new_offsets[j + 1] = total += last - first;
    }
    return is_valid ? total : BAD_OFFSETS;
  }

  void copy(const Offset* plain, const uint8_t* values, int64_t bytes, Offset* new_plain, uint8_t* new_values) const {
    const int64_t total = new_offsets[selected];
    const int threads = threads_for(total / 2 + 4 * selected, omp_get_max_threads());
    parallel(threads, threads, [&](Tasks tasks) {
      for (int64_t part; tasks.next(part);) {
        int64_t at = total * part / threads;
        const int64_t stop = total * (part + 1) / threads;
        for (int64_t j = std::upper_bound(new_offsets, new_offsets + selected, at) - new_offsets - 1; at < stop; j++) {
          const int64_t count = std::min<int64_t>(new_offsets[j + 1], stop) - at;
          if (count == 0) continue;
          const int64_t from = run(j)[0] + at - new_offsets[j];
          std::copy_n(plain + from, count, new_plain + at);
          std::copy_n(values + from * bytes, count * bytes, new_values + at * bytes);
          at += count;
        }
      }
    });
  }
};

}  // namespace decomps::sparse

extern "C" void kernel(const uint8_t* offsets, const uint8_t* plain, const uint8_t* values, const int64_t* index,
                       int64_t* status, uint8_t* new_offsets, uint8_t* new_plain, uint8_t* new_values, int64_t size,
                       int64_t stored, int64_t selected, int64_t is_wide, int64_t value_bytes, int64_t copies) {
  auto select = [&](auto zero) {
    using Offset = decltype(zero);
    const decomps::sparse::Runs<Offset> runs{(const Offset*)offsets, index, size, stored, selected,
                                             (Offset*)new_offsets};
    if (copies) runs.copy((const Offset*)plain, values, value_bytes, (Offset*)new_plain, new_values);
    else *status = runs.count();
  };
  is_wide ? select(int64_t(0)) : select(int32_t(0));
}
