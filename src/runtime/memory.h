// Device and pinned host memory. Both are ordinary memory, but each has its own calls.
#pragma once

#include <cstddef>

#include "acl/acl_rt.h"

namespace fh {

enum class MemoryKind { kDevice, kHost };

// `slack` is the readable bytes after the size, once that is rounded up to 32.
void* allocate(MemoryKind kind, size_t size, size_t slack, aclrtMemMallocPolicy policy);
void release(MemoryKind kind, void* address, const char* name);

struct MemoryInfo {
  size_t free, total;
};
MemoryInfo memory_info();

}  // namespace fh
