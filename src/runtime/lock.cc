#include "runtime/lock.h"

#include <pthread.h>

namespace fh {
namespace {

constinit std::mutex mutex;

[[gnu::constructor]] void hold_lock_across_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
}

}  // namespace

std::unique_lock<std::mutex> lock_runtime() { return std::unique_lock(mutex); }

}  // namespace fh
