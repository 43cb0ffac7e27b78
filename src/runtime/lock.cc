#include "runtime/lock.h"

#include <pthread.h>

#include <atomic>

namespace fh {
namespace {

constinit std::mutex mutex;
constinit std::atomic<bool> forked{false};

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   forked = true;
                   mutex.unlock();
                 });
}

}  // namespace

std::unique_lock<std::mutex> lock_runtime() { return std::unique_lock(mutex); }

bool in_forked_child() { return forked; }

}  // namespace fh
