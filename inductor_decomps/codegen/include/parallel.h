// Threads, and their scratch memory.
#include <omp.h>
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <new>
#include <numeric>

namespace decomps {

// Waking a thread costs about as much as this many element operations.
constexpr int64_t WORK_PER_THREAD = 16384;
// Where a kernel chooses the size of its tasks, it makes this many for each thread, so that an uneven load evens out.
constexpr int64_t TASKS_PER_THREAD = 64;

inline int threads_for(int64_t work, int available) {
  return omp_in_parallel() ? 1 : int(std::clamp<int64_t>(work / WORK_PER_THREAD, 1, available));
}

// An uninitialised, aligned array. A small one costs no allocation.
template <class T> class Scratch {
  static constexpr size_t SMALL = 4096;
  alignas(64) char small[SMALL];
  void* data;

 public:
  explicit Scratch(int64_t count)
      : data(count * sizeof(T) <= SMALL ? small : ::operator new(count * sizeof(T), std::align_val_t(64))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (data != small) ::operator delete(data, std::align_val_t(64));
  }
  T* get() const { return static_cast<T*>(data); }
  T& operator[](int64_t i) const { return get()[i]; }
};

// Each thread starts on its own run of the tasks, so that it walks memory in order, and then helps the others.
struct alignas(64) Share {
  std::atomic<int64_t> first;
  int64_t last;
};

// One thread's view of the tasks: `for (int64_t task; tasks.next(task);)`.
struct Tasks {
  Share* shares;
  int threads, own, emptied = 0;
  int64_t at = 0, end = 0;

  bool next(int64_t& task) {
    while (at == end) {
      if (emptied == threads) return false;
      Share& share = shares[(own + emptied) % threads];
      const int64_t left = share.last - share.first.load(std::memory_order_relaxed);
      if (left <= 0) {
        emptied++;
        continue;
      }
      const int64_t batch = threads > 1 ? (left + 3) / 4 : left;  // batches shrink, so that threads finish together
      at = std::min(share.first.fetch_add(batch, std::memory_order_relaxed), share.last);
      end = std::min(at + batch, share.last);
    }
    task = at++;
    return true;
  }
};

// Runs `body(tasks)` once on each thread. An exception that left a parallel region would end the process,
// so the first one is carried out and thrown again.
template <class Body> void parallel(int64_t count, int threads, Body body) {
  threads = int(std::min<int64_t>(threads, count));
  if (threads <= 0) return;
  Scratch<Share> shares(threads);
  for (int t = 0; t < threads; t++) new (&shares[t]) Share{{count * t / threads}, count * (t + 1) / threads};
  auto run = [&](int thread) __attribute__((noinline)) { body(Tasks{shares.get(), threads, thread}); };
  if (threads == 1) return run(0);
  std::exception_ptr error;
#pragma omp parallel num_threads(threads)
  try {
    run(omp_get_thread_num());
  } catch (...) {
#pragma omp critical(decomps_error)
    if (!error) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace decomps
