#include "runtime/memory.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/integer.h"
#include "runtime/checks.h"
#include "runtime/lock.h"
#include "runtime/ordering.h"
#include "runtime/settings.h"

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

struct Owned : Allocation {
  Pages pages;
};

struct Heap {
  static constexpr size_t kMostKeptBytes = 256 << 20, kMostKeptBlocks = 1 << 12;

  std::map<uintptr_t, Owned> blocks;
  std::deque<uintptr_t> kept;
  size_t kept_bytes = 0, device_bytes = 0;

  // Holding on to a freed block stops its address from being reused, which would hide stale uses.
  void keep(Owned& block) {
    kept.push_back(block.start);
    block.freed = true;
    kept_bytes += block.size;
    for (; kept.size() > 1 && (kept_bytes > kMostKeptBytes || kept.size() > kMostKeptBlocks);
         kept.pop_front()) {
      kept_bytes -= blocks.extract(kept.front()).mapped().size;
    }
  }

  // The last block that starts at or before the address.
  const Owned* at_or_before(uintptr_t address) const {
    const auto next = blocks.upper_bound(address);
    return next == blocks.begin() ? nullptr : &std::prev(next)->second;
  }
};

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
  if (const MemoryInfo room = memory_info(); kind == MemoryKind::kDevice && size > room.free) {
    fail(ACL_ERROR_RT_MEMORY_ALLOCATION,
         "size is {} bytes; it must be at most the {} that are free of the device's {}, which "
         "FOOTHILL_DEVICE_MEMORY sets",
         size, room.free, room.total);
  }
  Pages pages = obtain(size, slack, policy);
  void* address = pages.get();
  if (address == nullptr) {
    fail(ACL_ERROR_RT_MEMORY_ALLOCATION,
         "size is {} bytes, which the system refused; free some memory or ask for less", size);
  }
  if (kind == MemoryKind::kDevice && is_checking()) std::memset(address, kPoison, size);
  const auto start = std::bit_cast<uintptr_t>(address);
  const auto lock = lock_runtime();
  immortal<Heap>().blocks.insert_or_assign(start, Owned{{start, size, kind}, std::move(pages)});
  if (kind == MemoryKind::kDevice) immortal<Heap>().device_bytes += size;
  return address;
}

void register_memory(void* address, size_t size) {
  const auto start = std::bit_cast<uintptr_t>(non_null(address, "address"));
  require(size > 0 && size <= kLargestBlock, "size is {}; it must be 1 to 2^56", size);
  const auto lock = lock_runtime();
  auto& heap = immortal<Heap>();
  const Owned* last = heap.at_or_before(start + size - 1);
  require(
      last == nullptr || last->start + last->size <= start,
      "address is {}; its {} bytes must not overlap memory that is already allocated or registered",
      address, size);
  heap.blocks.emplace(start, Owned{{start, size, MemoryKind::kRegistered}, {nullptr, Release{}}});
}

void release(MemoryKind kind, void* address, const char* name) {
  const bool own = kind != MemoryKind::kRegistered, checking = is_checking();
  non_null(address, name, own ? ACL_ERROR_INVALID_PARAM : ACLNN_ERR_PARAM_NULLPTR);
  decltype(Heap::blocks)::node_type removed;  // Freed after the lock is.
  auto lock = lock_runtime();
  auto& heap = immortal<Heap>();
  const auto entry = heap.blocks.find(std::bit_cast<uintptr_t>(address));
  if (entry == heap.blocks.end() || entry->second.kind != kind) {
    fail(own ? ACL_ERROR_RT_PARAM_INVALID : ACLNN_ERR_PARAM_INVALID,
         "{} is {}; it must be the start of a live block from {}", name, address,
         !own                          ? "foothillRegisterMemory"
         : kind == MemoryKind::kDevice ? "aclrtMalloc"
                                       : "aclrtMallocHost");
  }
  if (entry->second.freed)
    fail(ACL_ERROR_RT_PARAM_INVALID,
         "{} is {}, which was already freed; a block must be freed once", name, address);
  const Footprint memory(address, entry->second.size);
  if (kind == MemoryKind::kDevice) heap.device_bytes -= entry->second.size;
  if (checking && own) {
    heap.keep(entry->second);
  } else {
    removed = heap.blocks.extract(entry);
  }
  lock.unlock();
  forget_results(memory);
}

std::optional<Allocation> allocation_at(uintptr_t address) {
  const auto lock = lock_runtime();
  const Allocation* block = immortal<Heap>().at_or_before(address);
  if (block == nullptr || address - block->start >= block->size) return std::nullopt;
  return *block;
}

MemoryInUse memory_in_use() {
  const auto lock = lock_runtime();
  MemoryInUse use;
  for (const auto& [start, block] : immortal<Heap>().blocks) {
    if (block.freed || block.kind == MemoryKind::kRegistered) continue;
    ++use.blocks;
    use.bytes += block.size;
  }
  return use;
}

MemoryInfo memory_info() {
  const size_t total = device_capacity();
  const auto lock = lock_runtime();
  return {total - std::min(total, immortal<Heap>().device_bytes), total};
}

}  // namespace fh
