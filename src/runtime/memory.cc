#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/integer.h"
#include "runtime/lock.h"

namespace fh {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr size_t kLargestBlock = size_t{1} << 56;

struct Release {
  size_t mapped = 0;  // 0 for a block of the heap.
  void operator()(void* address) const {
    if (mapped != 0) {
      munmap(address, mapped);
    } else {
      std::free(address);
    }
  }
};
using Pages = std::unique_ptr<void, Release>;

struct Allocation {
  Pages pages;
  MemoryKind kind;
};
using Allocations = std::map<const void*, Allocation>;

bool wants_huge_pages(aclrtMemMallocPolicy policy, int64_t bytes) {
  switch (policy & 0xFF) {
    case ACL_MEM_MALLOC_NORMAL_ONLY:
    case ACL_MEM_MALLOC_NORMAL_ONLY_P2P: return false;
    case ACL_MEM_MALLOC_HUGE_ONLY:
    case ACL_MEM_MALLOC_HUGE_ONLY_P2P:
    case ACL_MEM_MALLOC_HUGE1G_ONLY:
    case ACL_MEM_MALLOC_HUGE1G_ONLY_P2P: return true;
    default: return bytes > kHugePage / 2;
  }
}

// The kernel backs only aligned ranges with huge pages, so map more and trim both ends.
Pages map_huge(int64_t bytes) {
  const size_t size = round_up(bytes, kHugePage);
  void* mapped =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return {nullptr, Release{}};
  const size_t lead = -std::bit_cast<uintptr_t>(mapped) & (kHugePage - 1);
  char* start = static_cast<char*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(start + size, kHugePage - lead);
  madvise(start, size, MADV_HUGEPAGE);  // Where it fails, small pages serve.
  return {start, Release{size}};
}

Pages obtain(size_t size, size_t slack, aclrtMemMallocPolicy policy) {
  if (size > kLargestBlock) return {nullptr, Release{}};
  const int64_t bytes = round_up(static_cast<int64_t>(size), 32) + static_cast<int64_t>(slack);
  if (wants_huge_pages(policy, bytes)) return map_huge(bytes);
  return {std::aligned_alloc(kCacheLine, round_up(bytes, kCacheLine)), Release{}};
}

}  // namespace

void* allocate(MemoryKind kind, size_t size, size_t slack, aclrtMemMallocPolicy policy) {
  if (size == 0) fail(ACL_ERROR_INVALID_PARAM, "size is 0; it must be at least 1");
  Pages pages = obtain(size, slack, policy);
  void* address = pages.get();
  if (address == nullptr) {
    fail(ACL_ERROR_RT_MEMORY_ALLOCATION,
         "size is {} bytes, which the system refused; free some memory or ask for less", size);
  }
  const auto lock = lock_runtime();
  immortal<Allocations>().emplace(address, Allocation{std::move(pages), kind});
  return address;
}

void release(MemoryKind kind, void* address, const char* name) {
  non_null(address, name, ACL_ERROR_INVALID_PARAM);
  Allocations::node_type block;  // Freed after the lock is.
  const auto lock = lock_runtime();
  auto& allocations = immortal<Allocations>();
  const auto entry = allocations.find(address);
  if (entry == allocations.end() || entry->second.kind != kind) {
    fail(ACL_ERROR_RT_PARAM_INVALID,
         "{} is {}; it must be a block that {} returned and that was not yet freed", name, address,
         kind == MemoryKind::kDevice ? "aclrtMalloc" : "aclrtMallocHost");
  }
  block = allocations.extract(entry);
}

MemoryInfo memory_info() {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  MemoryInfo info{sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
  // Unlike sysconf, this counts the file cache that the kernel would give up.
  std::ifstream report("/proc/meminfo");
  std::string key;
  for (size_t kibibytes = 0; report >> key >> kibibytes;
       report.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (key == "MemAvailable:") info.free = std::min(kibibytes * 1024, info.total);
  }
  return info;
}

}  // namespace fh
