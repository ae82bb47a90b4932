// index_select along a sparse dimension. A first call counts the result's entries, and a second writes them.
// If the keys are sorted, each selected key is searched for. If not, each stored key is looked up in the selection.
#include <torch/csrc/inductor/cpp_prefix.h>
#include "codegen/include/counting_sort.h"
#include "codegen/include/bounds.h"

namespace decomps::sparse {

constexpr int MOST_PARTS = 120;

// The start of the workspace; see cpu.py.
struct Status {
  int64_t total, in_range, coalesced, parts;
  int64_t hits[MOST_PARTS], first_output[MOST_PARTS + 1];
};
constexpr int64_t HEADER = 256;
static_assert(sizeof(Status) <= HEADER * sizeof(int64_t));

struct Problem {
  const int64_t *indices, *index;
  int64_t dims, stored, dim, size, selected;

  const int64_t* keys() const { return indices + dim * stored; }
  int64_t wanted(int64_t j) const { return index[j] + (index[j] < 0 ? size : 0); }
};

// `row_bytes` is negative when the entries' positions are wanted in place of their values.
struct Result {
  const uint8_t* source;
  int64_t* indices;
  uint8_t* values;
  int64_t row_bytes;
};

template <class Body> void each_part(int64_t parts, int threads, Body body) {
  parallel(parts, threads, [&](Tasks tasks) {
    for (int64_t part; tasks.next(part);) body(part);
  });
}

// N lower bounds in keys[low, high), none negative. They advance together and never branch, so their loads overlap.
template <int N>
DECOMPS_INLINE void search(const int64_t* keys, int64_t low, int64_t high, const int64_t* wanted, int64_t* found) {
  const int64_t* at[N];
  UNROLLED(n, N) at[n] = keys + low;
  for (int64_t span = high - low; span > 0; span /= 2) {
    const int64_t half = span / 2, step = span - half;
    UNROLLED(n, N) at[n] += int64_t(uint64_t(at[n][half]) - wanted[n]) >> 63 & step;
  }
  UNROLLED(n, N) found[n] = at[n] - keys;
}

// Sorted keys: hit h is selected key chosen[h]. Its stored entries, from first[h] on, go to ends[h] up to ends[h + 1].
struct Searched {
  static constexpr int64_t BLOCK = 64, TOGETHER = 16;
  int64_t *chosen, *first, *ends;

  Searched(const Problem& p, int64_t* room) : chosen(room), first(chosen + p.selected), ends(first + p.selected) {}

  // Lists the hits among `count` selected keys from hit `listed` on, with their lengths in `ends`. Returns their
  // number.
  int64_t list(const Problem& p, int64_t begin, int64_t count, int64_t listed) const {
    const int64_t* keys = p.keys();
    int64_t wanted[BLOCK], at[BLOCK], bounds[2] = {INT64_MAX, 0}, range[2], hits = 0;
    for (int64_t j = 0; j < BLOCK; j++) {
      wanted[j] = p.wanted(begin + std::min(j, count - 1));
      bounds[0] = std::min(bounds[0], wanted[j]), bounds[1] = std::max(bounds[1], wanted[j] + 1);
    }
    // A sorted selection narrows the block's range, perhaps so far that the next block's is worth fetching.
    search<2>(keys, 0, p.stored, bounds, range);
    const int64_t low = range[0], high = range[1], span = high - low;
    if (span <= 0) return 0;
    for (int64_t j = 0; j < count; j += TOGETHER) {
      if (span <= 16 * BLOCK)
        for (int64_t i = span * j / BLOCK; i < span * (j + TOGETHER) / BLOCK; i += 8)
          __builtin_prefetch(keys + high + i);
      search<TOGETHER>(keys, low, high - 1, wanted + j, at + j);
    }
    for (int64_t j = 0; j < count; j++) {
      const int64_t key = wanted[j], start = at[j];
      chosen[listed + hits] = begin + j, first[listed + hits] = start, wanted[hits] = key + 1;
      hits += keys[start] == key;
    }
    const bool has_long_runs = p.stored / 2 > p.size;
    for (int64_t h = 0; has_long_runs && h < hits; h += 8) search<8>(keys, low, high, wanted + h, at + h);
    for (int64_t h = 0; h < hits; h++) {
      const int64_t start = first[listed + h];
      int64_t end = std::max(has_long_runs ? at[h] : 0, start + 1), step = 1;
      for (; end + step <= high && keys[end + step - 1] < wanted[h]; step *= 2) end += step;
      while (step /= 2) end += -int64_t(end + step <= high && keys[end + step - 1] < wanted[h]) & step;
      ends[listed + h + 1] = end - start;
    }
    return hits;
  }

  void count(const Problem p, Status& status) const {
    const int parts = std::min(threads_for(p.selected * 16, omp_get_max_threads()), MOST_PARTS);
    each_part(parts, parts, [&, *this](int64_t part) {
      const int64_t begin = p.selected * part / parts, end = p.selected * (part + 1) / parts;
      int64_t listed = begin;
      for (int64_t j = begin; j < end; j += BLOCK) listed += list(p, j, std::min(BLOCK, end - j), listed);
      status.hits[part] = listed - begin;
    });
    int64_t hits = 0, total = ends[0] = 0;
    for (int part = 0; part < parts; part++) {
      for (int64_t h = p.selected * part / parts, end = h + status.hits[part]; h < end; h++, hits++) {
        chosen[hits] = chosen[h], first[hits] = first[h], ends[hits + 1] = total += ends[h + 1];
      }
    }
    status.hits[0] = hits, status.total = total;
  }

  void fill(const Problem p, const Status& status, const Result out) const {
    const int64_t total = status.total, hits = status.hits[0];
    const int threads = threads_for(total * p.dims / 2 + hits * 4, omp_get_max_threads());
    each_part(threads, threads, [&, *this](int64_t part) {
      const int64_t stop = total * (part + 1) / threads;
      int64_t at = total * part / threads;
      for (int64_t h = std::upper_bound(ends, ends + hits, at) - ends - 1; at < stop; h++) {
        const int64_t from = first[h] + at - ends[h], count = std::min(ends[h + 1], stop) - at;
        fill_run(out.indices + at, count, chosen[h]);
        for (int64_t d = 1; d < p.dims; d++)
          std::copy_n(p.indices + d * p.stored + from, count, out.indices + d * total + at);
        if (out.row_bytes < 0) std::iota((int64_t*)out.values + at, (int64_t*)out.values + at + count, from);
        else std::copy_n(out.source + from * out.row_bytes, count * out.row_bytes, out.values + at * out.row_bytes);
        at += count;
      }
    });
  }

  static void fill_run(int64_t* to, int64_t count, int64_t value) {
    typedef int64_t Four __attribute__((vector_size(32)));
    const Four four = {value, value, value, value};
    for (; count >= 4; count -= 4, to += 4) std::memcpy(to, &four, sizeof four);
    std::fill_n(to, count, value);
  }
};

// Numbers the distinct selected keys, for a dimension too large for a table of all keys.
class KeyNumbers {
  int shift;
  Scratch<int64_t> table, keys;
  Scratch<uint32_t> filter;  // eight bits for each entry of the table: most stored keys go no further
  int64_t count = 0;

  uint64_t hash(int64_t key) const { return uint64_t(key) * 0x9e3779b97f4a7c15 >> (shift - 3); }
  int64_t& entry(int64_t key) const {
    const uint64_t mask = ~uint64_t(0) >> shift;
    uint64_t at = hash(key) >> 3;
    while (table[at] >= 0 && keys[table[at]] != key) at = (at + 1) & mask;
    return table[at];
  }
  static int64_t capacity(int64_t most) { return power_of_two_from(2 * most + 8); }

 public:
  explicit KeyNumbers(int64_t most)
      : shift(64 - __builtin_ctzll(capacity(most))), table(capacity(most)), keys(most), filter(capacity(most) / 4) {
    std::fill_n(table.get(), capacity(most), -1);
    std::fill_n(filter.get(), capacity(most) / 4, 0);
  }
  int64_t add(int64_t key) {
    filter[hash(key) / 32] |= uint32_t(1) << hash(key) % 32;
    int64_t& number = entry(key);
    if (number < 0) keys[number = count++] = key;
    return number;
  }
  bool may_have(int64_t key) const { return filter[hash(key) / 32] >> hash(key) % 32 & 1; }
  int64_t find(int64_t key) const { return entry(key); }
};

// Unsorted keys: stored entry hits[h] has the key of slot slots[h], which the selection names at
// order[offsets[slot]] up to order[offsets[slot + 1]]. Each part of the stored entries lists its own hits.
struct Scanned {
  bool direct;
  int64_t slot_count, *order, *offsets, *hits, *slots;

  Scanned(const Problem& p, int64_t* room, bool direct)
      : direct(direct),
        slot_count(direct ? p.size : p.selected),
        order(room),
        offsets(order + p.selected + 4),
        hits(offsets + slot_count + 1),
        slots(hits + p.stored) {}

  void count(const Problem p, Status& status) const {
    const int threads = threads_for(p.stored + p.selected, omp_get_max_threads());
    KeyNumbers numbers(direct ? 0 : p.selected);
    Scratch<int64_t> slot_of(p.selected);
    for (int64_t j = 0; j < p.selected; j++) slot_of[j] = direct ? p.wanted(j) : numbers.add(p.wanted(j));
    group_by_key<1>(slot_of.get(), p.selected, slot_count, offsets, order, 1, [](int64_t* to, int64_t j) { *to = j; });

    const int64_t parts = status.parts = std::min(threads > 1 ? 4 * threads : 1, MOST_PARTS);
    each_part(parts, threads, [&, *this](int64_t part) {
      const int64_t begin = p.stored * part / parts, end = p.stored * (part + 1) / parts, *keys = p.keys();
      int64_t kept = begin, outputs = 0;
      auto keep = [&](int64_t i, int64_t slot) {
        const int64_t copies = offsets[slot + 1] - offsets[slot];
        hits[kept] = i, slots[kept] = slot;
        kept += copies > 0, outputs += copies;
      };
      if (direct) {
        for (int64_t i = begin; i < end; i++)
          if (uint64_t(keys[i]) < uint64_t(p.size)) keep(i, keys[i]);
      } else {
        int64_t candidates = begin;
        for (int64_t i = begin; i < end; i++) hits[candidates] = i, candidates += numbers.may_have(keys[i]);
        for (int64_t h = begin; h < candidates; h++)
          if (const int64_t slot = numbers.find(keys[hits[h]]); slot >= 0) keep(hits[h], slot);
      }
      status.hits[part] = kept - begin, status.first_output[part + 1] = outputs;
    });
    status.first_output[0] = 0;
    std::partial_sum(status.first_output, status.first_output + parts + 1, status.first_output);
    status.total = status.first_output[parts];
  }

  // Writes a part's entries, with `put(at, count, entry)` for their values. Going four at a time, and letting
  // the next hit overwrite the excess, spares a mispredicted branch for each hit. `Dims` is 0 if it is not known.
  template <int Dims, class Put>
  void spread(const Problem p, const Status& status, int64_t part, int64_t* indices, Put put) const {
    typedef int64_t Four __attribute__((vector_size(32)));
    const int64_t begin = p.stored * part / status.parts, end = begin + status.hits[part];
    const int64_t total = status.total, stop = status.first_output[part + 1], others = (Dims ? Dims : p.dims) - 1;
    const Scanned lists = *this;
    for (int64_t h = begin, at = status.first_output[part]; h < end; h++) {
      const int64_t entry = lists.hits[h], first = lists.offsets[lists.slots[h]],
                    copies = lists.offsets[lists.slots[h] + 1] - first;
      auto write = [&](int64_t c, int64_t count) DECOMPS_LAMBDA {
        std::memcpy(indices + p.dim * total + at + c, lists.order + first + c, count * sizeof(int64_t));
        for (int64_t other = 0; other < others; other++) {
          const int64_t d = other + (other >= p.dim);
          const Four same = Four{} + p.indices[d * p.stored + entry];
          std::memcpy(indices + d * total + at + c, &same, count * sizeof(int64_t));
        }
        put(at + c, count, entry);
      };
      if (__builtin_expect(at + copies + 3 <= stop, true))
        for (int64_t c = 0; c == 0 || c < copies; c += 4) write(c, 4);
      else
        for (int64_t c = 0; c < copies; c++) write(c, 1);
      at += copies;
    }
  }

  void fill(const Problem p, const Status& status, const Result out) const {
    each_part(status.parts, threads_for(status.total * (p.dims + 2), omp_get_max_threads()), [&](int64_t part) {
      auto with = [&](auto put) {
        p.dims == 2 ? spread<2>(p, status, part, out.indices, put) : spread<0>(p, status, part, out.indices, put);
      };
      auto words = [&](auto value) {
        using T = decltype(value(0));
        with([=, to = (T*)out.values](int64_t at, int64_t count, int64_t entry) DECOMPS_LAMBDA {
          typedef T Four __attribute__((vector_size(4 * sizeof(T))));
          const Four same = Four{} + value(entry);
          std::memcpy(to + at, &same, count * sizeof(T));
        });
      };
      if (out.row_bytes < 0) return words([](int64_t entry) { return entry; });
      if (out.row_bytes == 4) return words([=](int64_t entry) { return read<int32_t>(out.source + entry * 4); });
      if (out.row_bytes == 8) return words([=](int64_t entry) { return read<int64_t>(out.source + entry * 8); });
      with([](int64_t, int64_t, int64_t) {});
      uint8_t* to = out.values + status.first_output[part] * out.row_bytes;
      for (int64_t begin = p.stored * part / status.parts, h = begin; h < begin + status.hits[part]; h++) {
        for (int64_t c = offsets[slots[h]]; c < offsets[slots[h] + 1]; c++)
          to = std::copy_n(out.source + hits[h] * out.row_bytes, out.row_bytes, to);
      }
    });
  }
};

inline bool strictly_ascending(const int64_t* indices, int64_t dims, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const int64_t* at = indices + i;
    for (int64_t d = 1; d < dims && at[0] == at[-1]; d++) at += count;
    if (at[0] <= at[-1]) return false;
  }
  return true;
}

}  // namespace decomps::sparse

extern "C" void kernel(const int64_t* indices, const int64_t* index, const uint8_t* source, int64_t* work,
                       int64_t* new_indices, uint8_t* new_values, int64_t dims, int64_t stored, int64_t dim,
                       int64_t size, int64_t selected, int64_t coalesced, int64_t direct, int64_t row_bytes,
                       int64_t fills) {
  using namespace decomps::sparse;
  const Problem p{indices, index, dims, stored, dim, size, selected};
  Status& status = *reinterpret_cast<Status*>(work);
  const bool sorted = coalesced && dim == 0;
  if (!fills) {
    bool in_range = decomps::first_outside(index, selected, -size, size) == selected, ascending = true;
    for (int64_t j = 1; in_range && ascending && !sorted && j < selected; j++)
      ascending = p.wanted(j - 1) < p.wanted(j);
    status.total = 0, status.in_range = in_range, status.coalesced = coalesced && ascending;
    if (!in_range || !selected || !stored) return;
    return sorted ? Searched(p, work + HEADER).count(p, status) : Scanned(p, work + HEADER, direct).count(p, status);
  }
  const Result out{source, new_indices, new_values, row_bytes};
  if (status.total)
    sorted ? Searched(p, work + HEADER).fill(p, status, out) : Scanned(p, work + HEADER, direct).fill(p, status, out);
  status.coalesced = status.coalesced || strictly_ascending(new_indices, dims, status.total);
}
