// The pages of large blocks of memory, which cost more to fault in than most operators do to run.
#pragma once

#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "books.h"

namespace foothill {

// malloc uses smaller blocks again, whose pages are then there already.
inline constexpr size_t kAlwaysFreshBytes = 32 << 20;

// For a block whose bytes do not matter yet. A weight is read a tenth faster from huge pages. Where
// the system refuses, small ones serve.
inline void prefer_huge_pages(void* data, size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t lead = -std::bit_cast<uintptr_t>(data) % kHugePage;
  if (size < lead + kHugePage) return;
  for (const int advice : {MADV_DONTNEED, MADV_HUGEPAGE})
    madvise(static_cast<char*>(data) + lead, (size - lead) / kHugePage * kHugePage, advice);
}

// Freed blocks, kept for a while for the next results of the same size. A large block of another
// size releases them first, so they hardly raise the peak.
class SpareBlocks {
 public:
  static SpareBlocks& get() {
    static auto* spares = new SpareBlocks;
    return *spares;
  }

  bool keep(void* data, size_t size) {
    if (size < kAlwaysFreshBytes) return false;
    const auto lock = lock_books();
    if (bytes_ + size > kMostBytes) return false;
    blocks_.push_back({data, size});
    bytes_ += size;
    misses_ = 0;
    return true;
  }

  // Null if there is none.
  void* take(size_t size) {
    auto lock = lock_books();
    if (blocks_.empty()) return nullptr;
    if (const auto found = std::ranges::find(blocks_, size, &Block::size); found != blocks_.end()) {
      void* data = found->data;
      blocks_.erase(found);
      bytes_ -= size;
      return data;
    }
    const bool are_stale = size >= kAlwaysFreshBytes || ++misses_ > kMostMisses;
    lock.unlock();
    if (are_stale) release();
    return nullptr;
  }

  void release() {
    const auto lock = lock_books();
    for (const Block& block : blocks_) c10::free_cpu(block.data);
    blocks_.clear();
    bytes_ = 0;
  }

 private:
  static constexpr size_t kMostBytes = 256 << 20, kMostMisses = 64;

  struct Block {
    void* data;
    size_t size;
  };

  std::vector<Block> blocks_;
  size_t bytes_ = 0, misses_ = 0;
};

}  // namespace foothill
