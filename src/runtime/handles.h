#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <unordered_map>

#include "base/error.h"

namespace fh {

// A number that is never given out twice, so a stale handle is recognised instead of followed.
inline void* fresh_handle() {
  static constinit std::atomic<uintptr_t> next{0xF007'0000'0000};
  return std::bit_cast<void*>(next.fetch_add(16));
}

template <typename T>
using HandleTable = std::unordered_map<const void*, T>;

[[noreturn]] inline void fail_stale(const char* name, const void* handle, int status) {
  fail(status, "{} is {}; it must be a handle that was created and not yet destroyed", name,
       handle);
}

// The caller holds the runtime's lock.
template <typename T>
T& find_handle(HandleTable<T>& table, const void* handle, const char* name,
               int status = ACL_ERROR_RT_PARAM_INVALID) {
  non_null(handle, name, ACL_ERROR_INVALID_PARAM);
  const auto entry = table.find(handle);
  if (entry == table.end()) fail_stale(name, handle, status);
  return entry->second;
}

}  // namespace fh
