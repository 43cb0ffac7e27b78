// Moves a token's values between a tensor of tokens and a slot of a paged cache.
#pragma once

#include <array>
#include <utility>

#include "kernels/kernels.h"
#include "runtime/threads.h"
#include "tensor/rows.h"

namespace fh {

// The values in a row of a tile.
inline int64_t cache_tile_width(aclDataType type) { return bits_of(type) == 8 ? 32 : 16; }

struct TokenSlot {
  int64_t token, slot;
};

// Neighbouring slots of a tiled cache share cache lines, so up to this many tokens move together.
inline constexpr int64_t kCacheBatch = 32;

class CachedRows {
 public:
  // `rows` is [tokens, ...] and `cache` is [blocks, block size, ...]. The other axes of each hold
  // a token's values in row-major order.
  CachedRows(const Tensor& rows, const Tensor& cache);

  // In order. A negative slot is skipped.
  void write(const Addresses& memory, std::span<const TokenSlot> batch) const;
  // A negative slot gives zeros.
  void read(const Addresses& memory, std::span<const TokenSlot> batch) const;

 private:
  // A token is cut into pieces whose values are evenly spaced on both sides.
  struct Side {
    size_t slot;
    int64_t offset, stride;
    Indexer tokens, pieces;
  };

  void copy(const Addresses& memory, std::span<const TokenSlot> batch, bool writes) const;

  int bits_;
  int64_t piece_;
  Side rows_, cache_;
  const Kernels* bypassing_ = nullptr;  // Unless the copies go through the processor's cache.
};

// Refuses a slot beyond the cache. Negative ones pass.
void require_slots_below(const char* name, std::span<const int64_t> slots, int64_t end);

// Calls work(batch, thread) on all tokens, at most kCacheBatch at a time. Tokens with the same slot
// come to one thread in order, so the last of them wins.
template <typename Work>
void share_out_by_slot(int threads, std::span<const int64_t> slots, const Work& work) {
  parallel_for(threads, threads, [&](int64_t share, int thread) {
    std::array<TokenSlot, kCacheBatch> batch;
    size_t count = 0;
    for (int64_t token = 0; token < std::ssize(slots); ++token) {
      const int64_t key = slots[token] < 0 ? token : slots[token];
      if (threads > 1 && key / kCacheBatch % threads != share) continue;
      batch[count++] = {token, slots[token]};
      if (count == batch.size()) work(std::span(batch).first(std::exchange(count, 0)), thread);
    }
    if (count > 0) work(std::span(batch).first(count), thread);
  });
}

}  // namespace fh
