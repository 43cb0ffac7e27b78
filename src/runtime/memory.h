// Device and pinned host memory. Both are ordinary memory, but each has its own calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "acl/acl_rt.h"

namespace fh {

enum class MemoryKind { kDevice, kHost, kRegistered };

struct Allocation {
  uintptr_t start;
  size_t size;
  MemoryKind kind;
  bool freed = false;  // Checked mode keeps freed blocks for a while.
};

// `slack` is the readable bytes after the size, once that is rounded up to 32.
void* allocate(MemoryKind kind, size_t size, size_t slack, aclrtMemMallocPolicy policy);
void release(MemoryKind kind, void* address, const char* name);

// Memory of the caller's own, which is given back with release().
void register_memory(void* address, size_t size);

std::optional<Allocation> allocation_at(uintptr_t address);

struct MemoryInUse {
  size_t blocks = 0, bytes = 0;
};
MemoryInUse memory_in_use();

struct MemoryInfo {
  size_t free, total;
};
MemoryInfo memory_info();

}  // namespace fh
