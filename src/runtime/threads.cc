#include "runtime/threads.h"

#include <fpu_control.h>
#include <omp.h>

#include <atomic>
#include <thread>
#include <vector>

#include "runtime/forks.h"
#include "runtime/settings.h"

namespace fh {
namespace {

// libgomp ends the process if it cannot start a thread, so try that first where failing is safe.
bool can_start_team(int size) {
  try {
    std::vector<std::jthread> trial;
    for (int thread = proven_team_size; thread < size; ++thread) trial.emplace_back([] {});
  } catch (const std::exception&) {
    return false;
  }
  proven_team_size = size;
  return true;
}

void publish_uncached_stores() {
#if defined(__x86_64__)
  __builtin_ia32_sfence();
#endif
}

}  // namespace

#if defined(__x86_64__)
// fesetenv moves the whole x87 state, which takes as long as a small operator. No arithmetic here
// uses that unit, and the C library only looks at its modes.
DefaultFloatModes::DefaultFloatModes() {
  constexpr unsigned kDefault = 0x1F80, kFlags = 0x3F;
  saved_.__mxcsr = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(kDefault | (saved_.__mxcsr & kFlags));
  _FPU_GETCW(saved_.__control_word);
  if (const fpu_control_t word = _FPU_DEFAULT; saved_.__control_word != word) _FPU_SETCW(word);
}

DefaultFloatModes::~DefaultFloatModes() {
  __builtin_ia32_ldmxcsr(saved_.__mxcsr);
  if (saved_.__control_word != _FPU_DEFAULT) _FPU_SETCW(saved_.__control_word);
}
#else
DefaultFloatModes::DefaultFloatModes() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatModes::~DefaultFloatModes() { std::fesetenv(&saved_); }
#endif

int threads_for(double cycles) {
  constexpr double kCyclesPerThread = 20'000;
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, thread_limit()));
}

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context) {
  // One team size for all calls, as libgomp stops and starts threads whenever it changes.
  const int team = std::max(threads, thread_limit());
  if (threads == 1 || tasks <= 1 || may_have_lost_pool() || !can_start_team(team)) {
    for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
    return publish_uncached_stores();
  }
  // Each cache line that passes between cores delays a short task, so these share no counter.
  if (tasks <= threads) {
#pragma omp parallel num_threads(team) firstprivate(tasks, function, context)
    {
      const DefaultFloatModes modes;
      for (int64_t task = omp_get_thread_num(); task < tasks; task += omp_get_num_threads())
        function(context, task, omp_get_thread_num());
      publish_uncached_stores();
    }
    return;
  }
  // A thread takes its own share of the tasks in order, so that what it has prepared or prefetched
  // serves the next one, and then helps with the others' shares.
  const auto share_start = [&](int share) { return tasks * share / threads; };
  struct alignas(kCacheLine) Counter : std::atomic<int64_t> {};
  std::vector<Counter> started(threads);
#pragma omp parallel num_threads(team)
  if (const int thread = omp_get_thread_num(); thread < threads) {
    const DefaultFloatModes modes;
    for (int step = 0; step < threads; ++step) {
      const int share = (thread + step) % threads;
      const int64_t start = share_start(share), count = share_start(share + 1) - start;
      // Looking first spares the cache line a write from each thread.
      for (int64_t i = 0; started[share] < count && (i = started[share]++) < count;)
        function(context, start + i, thread);
    }
    publish_uncached_stores();
  }
}

}  // namespace fh
