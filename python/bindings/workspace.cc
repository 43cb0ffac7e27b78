#include "workspace.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#include "foothill/foothill.h"
#include "status.h"

namespace binding {
namespace {

constexpr uint64_t kHugePage = 2 << 20;

struct Release {
  void operator()(void* memory) const {
    foothillUnregisterMemory(memory);
    std::free(memory);
  }
};

}  // namespace

// Not aclrtMalloc, which would need a device to be set in the caller's thread.
void* workspace_of(uint64_t bytes) {
  thread_local std::unique_ptr<void, Release> memory;
  thread_local uint64_t size = 0;
  if (bytes <= size) return memory.get();

  const uint64_t rounded = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  std::unique_ptr<void, Release> larger(std::aligned_alloc(kHugePage, rounded));
  if (!larger) throw std::bad_alloc();
  madvise(larger.get(), rounded, MADV_HUGEPAGE);  // Where it fails, small pages serve.
  check(foothillRegisterMemory(larger.get(), rounded));
  memory = std::move(larger);
  size = rounded;
  return memory.get();
}

}  // namespace binding
