// A cell as panels of 16-bit pairs, which rows of integers and floating rows both read.
#pragma once

#include "kernels/matmul/int16/int16.h"

namespace fh::FOOTHILL_ISA::int16 {

using PairPanel = Panel<kScaledTileWidth>;

// Each panel fits the first-level cache.
inline constexpr int64_t kPanelBlocks = 8, kFloatBlocks = 4;
inline constexpr int64_t kPanelBytes = kPanelBlocks * kBlock * kCellWidth * 2;
static_assert(kPanelBytes + kFloatBlocks * kBlock * kCellWidth * 4 <= kKernelScratchBytes);
static_assert(kPanelBlocks * kScaledTileWidth <= kFloatBlocks * kCellWidth);

// Room for a panel of floats, or for one slice of the pairs as floats.
HWY_INLINE int32_t* wide_words_of(const Multiplication& job) {
  return reinterpret_cast<int32_t*>(job.scratch + kPanelBytes);
}

// Calls use(first block, end block, pairs) for each panel of the cell.
template <typename Use>
HWY_INLINE void for_each_pair_panel(const Multiplication& job, const Use& use) {
  for (int64_t first = 0; first < job.cell.blocks; first += kPanelBlocks) {
    const int64_t end = std::min(first + kPanelBlocks, job.cell.blocks);
    const PairPanel pairs{reinterpret_cast<int32_t*>(job.scratch), (end - first) * kPairsPerBlock};
    fill_with_pairs(job.cell, first, PlaneDecoder(job.cell.type), pairs, job.prefetcher);
    use(first, end, pairs);
  }
}

// For one slice of a panel, and for a whole cell.
void multiply_floating(const Multiplication& job, const RowList& list, int64_t first_block,
                       int64_t column, PairPanel pairs);
void multiply_floating_rows(const Multiplication& job, const RowList& floating);

}  // namespace fh::FOOTHILL_ISA::int16
