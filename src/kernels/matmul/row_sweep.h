// Sweeps an N-contiguous weight of nibbles: a block of its rows at a time, across all the columns,
// while the next block is fetched.
#pragma once

#include "kernels/matmul/swept_operands.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA {

// Calls multiply(block, prefetcher).
template <typename Multiply>
HWY_INLINE void for_each_fetched_block(const Sweep& job, const Multiply& multiply) {
  const auto prefetcher_of = [&](int64_t block) {
    if (block == job.blocks) return Prefetcher();
    const uint8_t* first = job.codes + block * kBlock * job.pitch;
    // Rows that do not touch may each need one more line.
    const auto skew = static_cast<int64_t>(
        job.pitch == job.width / 2 ? 0 : reinterpret_cast<uintptr_t>(first) % kCacheLine);
    return Prefetcher(first - skew, job.width / 2 + skew, job.pitch, kBlock, job.prefetch_near);
  };
  Prefetcher weights = prefetcher_of(0);
  for (int64_t block = 0; block < job.blocks; ++block) {
    weights.advance(weights.lines());
    weights = prefetcher_of(block + 1);
    multiply(block, weights);
  }
}

// Calls multiply(first row, rows as a constant, block, prefetcher), which is to ask for a line for
// each that it reads.
template <int kMostRows, typename Multiply>
HWY_INLINE void for_each_block(const Sweep& job, const Multiply& multiply) {
  const auto multiply_tiles = [&](int64_t block, Prefetcher& weights) {
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply(row, rows, block, row == 0 ? weights : idle);
    });
  };
  if (!job.fetches_across_pages(job.width / 2, job.blocks * kBlock))
    return for_each_fetched_block(job, multiply_tiles);
  Prefetcher pages = job.prefetcher(job.width / 2, job.blocks * kBlock, kBlock * job.pitch);
  for (int64_t block = 0; block < job.blocks; ++block) multiply_tiles(block, pages);
}

// Singly, as a longer step that ran over a short row's end would fall behind.
template <int kLines>
HWY_INLINE void fetch_lines(Prefetcher& prefetcher) {
  unrolled<kLines>([&](auto /*line*/) { prefetcher.advance(); });
}

// The 16-bit scales and offsets of one block's group, for 64 columns.
class GroupTables {
 public:
  // Also asks for the next group's.
  HWY_INLINE GroupTables(const Sweep& job, int64_t group, int64_t column) {
    const auto locate = [&](const uint8_t* table) {
      const uint8_t* at = table + group * job.scale_pitch + 2 * column;
      unrolled<2>([&](auto line) { prefetch(at + job.scale_pitch + line * kCacheLine, true); });
      return at;
    };
    scales_ = locate(job.scales);
    if (job.offsets == nullptr) return;
    const uint8_t* offsets = locate(job.offsets);
    Ints any = splat(0);
    unrolled<kCellVectors / 2>(
        [&](auto v) { any = hn::Or(any, load(kInts, offsets + v * sizeof(Ints))); });
    // Servers give a symmetric weight a table of zeros.
    if (!hn::AllTrue(kInts, hn::Eq(any, splat(0)))) offsets_ = offsets;
  }

  HWY_INLINE const uint8_t* scales() const { return scales_; }
  // Null if they are all zero.
  HWY_INLINE const uint8_t* offsets() const { return offsets_; }

 private:
  const uint8_t *scales_, *offsets_ = nullptr;
};

}  // namespace fh::FOOTHILL_ISA
