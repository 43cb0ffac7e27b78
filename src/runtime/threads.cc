#include "runtime/threads.h"

#include <omp.h>

#include <atomic>

#include "runtime/lock.h"
#include "runtime/settings.h"

namespace fh {

int threads_for(double cycles) {
  constexpr double kCyclesPerThread = 20'000;
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, thread_limit()));
}

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context) {
  // libgomp's pool does not survive a fork: the child would wait for threads that are gone.
  if (threads == 1 || tasks <= 1 || in_forked_child()) {
    for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
    return;
  }
  std::atomic<int64_t> next{0};
#pragma omp parallel num_threads(threads)
  {
    const DefaultFloatModes modes;
    const int thread = omp_get_thread_num();
    for (int64_t task = next++; task < tasks; task = next++) function(context, task, thread);
  }
}

}  // namespace fh
