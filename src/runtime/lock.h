#pragma once

#include <mutex>

namespace fh {

// Guards all of the runtime's tables. It is never held while a kernel runs, nor across a fork.
std::unique_lock<std::mutex> lock_runtime();

// State that outlives the caller's static destructors, which may still call us.
template <typename T>
T& immortal() {
  static T* const instance = new T();
  return *instance;
}

}  // namespace fh
