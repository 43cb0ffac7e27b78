#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <unordered_map>

namespace fh {

// A number that is never given out twice, so a stale handle is recognised instead of followed.
inline void* fresh_handle() {
  static constinit std::atomic<uintptr_t> next{0xF007'0000'0000};
  return std::bit_cast<void*>(next.fetch_add(16));
}

template <typename T>
using HandleTable = std::unordered_map<const void*, T>;

}  // namespace fh
