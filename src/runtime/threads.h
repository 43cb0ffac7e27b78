#pragma once

#include <algorithm>
#include <cfenv>
#include <cstdint>

#include "base/integer.h"

namespace fh {

// Round to nearest, keep subnormals and mask traps, then put the caller's modes and flags back.
class DefaultFloatModes {
 public:
  DefaultFloatModes();
  ~DefaultFloatModes();
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;

 private:
  std::fenv_t saved_{};
};

// While it lives, subnormal results count as zero, and operands too if asked. It acts only on x86,
// where they can take a hundred times longer.
class FlushSubnormals {
 public:
#if defined(__x86_64__)
  explicit FlushSubnormals(bool operands) {
    constexpr unsigned kResults = 0x8000, kOperands = 0x40;
    __builtin_ia32_ldmxcsr(saved_ | kResults | (operands ? kOperands : 0));
  }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  // Sapphire Rapids stalls on reading flags that have changed, so all stay raised from here on.
  // DefaultFloatModes gives the caller its own back.
  static constexpr unsigned kFlags = 0x3F;
  unsigned saved_ = __builtin_ia32_stmxcsr() | kFlags;
#else
  explicit FlushSubnormals(bool /*operands*/) {}
#endif
};

// How many threads repay waking them for work that takes about this many cycles on one.
int threads_for(double cycles);

using TaskFunction = void (*)(const void* context, int64_t task, int thread);
void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context);

// Calls body(task, thread) once for each task, with thread < threads. The body must not throw.
template <typename Body>
void parallel_for(int threads, int64_t tasks, const Body& body) {
  run_tasks(
      threads, tasks,
      [](const void* context, int64_t task, int thread) {
        (*static_cast<const Body*>(context))(task, thread);
      },
      &body);
}

// Calls body(begin, end, thread) over 0..count, in a few long ranges for each thread.
template <typename Body>
void parallel_ranges(int threads, int64_t count, const Body& body) {
  if (count == 0) return;
  const int64_t step = ceil_div(count, threads == 1 ? 1 : threads * 8);
  parallel_for(threads, ceil_div(count, step), [&](int64_t task, int thread) {
    body(task * step, std::min(count, (task + 1) * step), thread);
  });
}

}  // namespace fh
