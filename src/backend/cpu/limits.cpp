#include "backend/cpu/limits.h"

#include <algorithm>
#include <atomic>

#include "base/stopwatch.h"

namespace tetrad::cpu {
namespace {

template <class Work>
double best_rate(size_t tries, size_t tasks, ThreadPool& pool, const Work& work) {
  double best = 0;
  for (size_t attempt = 0; attempt < tries; ++attempt) {
    std::atomic<size_t> amount = 0;
    const Stopwatch stopwatch;
    pool.run(tasks, [&](size_t task, size_t) { amount += work(attempt, task); });
    best = std::max(best, static_cast<double>(amount) / stopwatch.seconds());
  }
  return best;
}

// Touches each line of several runs side by side.
size_t read_streams(std::span<const std::byte> memory, size_t streams) {
  constexpr size_t kLineBytes = 64;
  constexpr size_t kAheadBytes = 4096;
  // An odd number of lines keeps the streams on different cache sets.
  const size_t lines = memory.size() / streams / kLineBytes;
  const size_t stride = (lines - (lines > 0 && lines % 2 == 0 ? 1 : 0)) * kLineBytes;
  for (size_t at = 0; at < stride; at += kLineBytes) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const std::byte* line = memory.data() + stream * stride + at;
      __builtin_prefetch(line + kAheadBytes / streams, 0, 2);
      [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(line);
    }
  }
  return streams * stride;
}

}  // namespace

double products_per_second(PeakKernel kernel, ThreadPool& pool) {
  return best_rate(5, 32 * pool.size(), pool, [&](size_t, size_t) { return kernel(); });
}

double read_bytes_per_second(std::span<const std::byte> memory, ThreadPool& pool) {
  const size_t tasks = 16 * pool.size();
  const size_t task_bytes = std::min(memory.size(), size_t{2} << 30) / tasks;
  return best_rate(12, tasks, pool, [&](size_t attempt, size_t task) {
    return read_streams(memory.subspan(memory.size() / tasks * task, task_bytes), size_t{1} << attempt % 4);
  });
}

}  // namespace tetrad::cpu
