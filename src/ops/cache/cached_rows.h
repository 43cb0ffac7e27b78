// Moves a token's values between a tensor of tokens and a slot of a paged cache.
#pragma once

#include "runtime/threads.h"
#include "tensor/rows.h"

namespace fh {

// The values in a row of a tile.
inline int64_t cache_tile_width(aclDataType type) { return bits_of(type) == 8 ? 32 : 16; }

class CachedRows {
 public:
  // `rows` is [tokens, ...] and `cache` is [blocks, block size, ...]. The other axes of each hold
  // a token's values in row-major order.
  CachedRows(const Tensor& rows, const Tensor& cache);

  void write(const Addresses& memory, int64_t token, int64_t slot) const;
  // A negative slot gives zeros.
  void read(const Addresses& memory, int64_t slot, int64_t token) const;

 private:
  // A token is cut into pieces whose values are evenly spaced on both sides.
  struct Side {
    size_t slot;
    int64_t offset, stride;
    Indexer tokens, pieces;
  };

  void copy(const Addresses& memory, const Side& from, int64_t source, const Side& to,
            int64_t target) const;

  int bits_;
  int64_t piece_;
  Side rows_, cache_;
};

// Refuses a slot beyond the cache. Negative ones pass.
void require_slots_below(const char* name, std::span<const int64_t> slots, int64_t end);

// Calls work(thread, for_each_token) for a few shares of the tokens, and for_each_token(visit)
// visits a share in order. Tokens with the same slot are in one share, so the last of them wins.
template <typename Work>
void share_out_by_slot(int threads, std::span<const int64_t> slots, const Work& work) {
  parallel_for(threads, threads, [&](int64_t share, int thread) {
    work(thread, [&](const auto& visit) {
      // Neighbouring slots of a tiled cache share cache lines.
      constexpr int64_t kTogether = 16;
      for (int64_t token = 0; token < std::ssize(slots); ++token) {
        const int64_t key = slots[token] < 0 ? token : slots[token];
        if (threads == 1 || key / kTogether % threads == share) visit(token);
      }
    });
  });
}

}  // namespace fh
