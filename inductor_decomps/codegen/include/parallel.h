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
// Threads draw tasks in this many batches each, so that an uneven load evens out.
constexpr int64_t BATCHES_PER_THREAD = 16;

inline int threads_for(int64_t work, int available) {
  return omp_in_parallel() ? 1 : int(std::clamp<int64_t>(work / WORK_PER_THREAD, 1, available));
}

// One thread's view of the tasks: `for (int64_t task; tasks.next(task);)`.
struct Tasks {
  std::atomic<int64_t>& drawn;
  int64_t count, batch, at = 0, end = 0;

  bool next(int64_t& task) {
    if (at == end) {
      at = std::min(drawn.fetch_add(batch, std::memory_order_relaxed), count);
      end = std::min(at + batch, count);
      if (at == end) return false;
    }
    task = at++;
    return true;
  }
};

// Runs `body(tasks)` once on each thread. An exception that left a parallel region would end the process,
// so the first one is carried out and thrown again.
template <class Body> void parallel(int64_t count, int threads, Body body) {
  std::atomic<int64_t> drawn{0};
  threads = int(std::min<int64_t>(threads, count));
  const int64_t batch = threads > 1 ? std::max<int64_t>(count / (threads * BATCHES_PER_THREAD), 1) : count;
  auto run = [&]() __attribute__((noinline)) { body(Tasks{drawn, count, batch}); };
  if (threads <= 0) return;
  if (threads == 1) return run();
  std::exception_ptr error;
  #pragma omp parallel num_threads(threads)
  try {
    run();
  } catch (...) {
    #pragma omp critical(decomps_error)
    if (!error) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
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
  ~Scratch() { if (data != small) ::operator delete(data, std::align_val_t(64)); }
  T* get() const { return static_cast<T*>(data); }
  T& operator[](int64_t i) const { return get()[i]; }
};

}  // namespace decomps
