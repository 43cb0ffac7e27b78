// What the device knows about blocks of memory.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace foothill {

// One lock for all the books. A fork waits for it, so that the child finds it free.
inline std::unique_lock<std::mutex> lock_books() {
  static auto* const mutex = new std::mutex;
  static const auto unlock = [] { mutex->unlock(); };
  [[maybe_unused]] static const int once = pthread_atfork([] { mutex->lock(); }, unlock, unlock);
  return std::unique_lock(*mutex);
}

// A value for each of some blocks, found by any address in the block.
template <typename Value>
class Blocks {
 public:
  void insert(const void* start, size_t size, const Value& value) {
    const auto lock = lock_books();
    by_start_.insert_or_assign(reinterpret_cast<uintptr_t>(start), std::pair(size, value));
  }
  void erase(const void* start) {
    const auto lock = lock_books();
    by_start_.erase(reinterpret_cast<uintptr_t>(start));
  }
  std::optional<Value> find(const void* data) const {
    const auto lock = lock_books();
    const auto address = reinterpret_cast<uintptr_t>(data);
    const auto next = by_start_.upper_bound(address);
    if (next == by_start_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(next);
    return address - start < block.first ? std::optional(block.second) : std::nullopt;
  }

 private:
  std::map<uintptr_t, std::pair<size_t, Value>> by_start_;
};

}  // namespace foothill
