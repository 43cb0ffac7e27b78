// The int16 kernel for many rows.
#include "kernels/matmul/int16/pair_panels.h"

namespace fh::FOOTHILL_ISA::int16 {
namespace {

template <int kRows>
FOOTHILL_KERNEL void multiply_integers(const Multiplication& job, const int16_t* list,
                                       int64_t first_block, int64_t column, const PairPanel panel) {
  const Cell cell = job.cell;
  const TileRows<kRows> rows(job, list);
  const int32_t* slice = panel.at(column);
  Tile<Floats, kRows, kScaledTileVectors> totals;
  for (int64_t block = first_block; block < first_block + panel.steps / kPairsPerBlock; ++block) {
    job.prefetcher.advance<ceil_div(kScaledTileWidth, 16)>();
    const auto block_of = [&](int r) -> const Block& { return rows.x[r]->blocks()[block]; };
    Tile<Ints, kRows, kScaledTileVectors> dots;
    dots.template accumulate<ShortDot, kPairsPerBlock>([&](int r) { return block_of(r).integers; },
                                                       slice);
    add_block(dots, cell, block, column, block_of, totals);
  }
  totals.add_to([&](int r) { return rows.sums[r] + column; });
}

// `k` counts from the panel's start.
HWY_INLINE CellCodes codes_in(const PairPanel& panel, uint32_t k) {
  const int32_t* pairs = panel.at(0, k / 8 * 4 + k % 4);
  const Ints shift = splat(k & 4 ? 0 : 16);
  CellCodes codes;
  unrolled<kCellVectors>([&](auto v) {
    const Ints both = load(kInts, pairs + (panel.at(v * kLanes) - panel.words));
    codes[v] = hn::ShiftRight<16>(hn::Shl(both, shift));
  });
  return codes;
}

template <typename WeightsAt>
FOOTHILL_KERNEL void multiply_loose(const Multiplication& job, const RowList& list,
                                    int64_t first_block, int64_t end_block,
                                    const WeightsAt weights_at) {
  // All first, so that no list waits for the mispredicted end of the one before.
  std::span<const Loose> values[kMostBlockRows];
  for (int64_t i = 0; i < list.count; ++i)
    values[i] = row_of(job, list.rows[i]).loose_in(first_block, end_block);
  for (int64_t i = 0; i < list.count; ++i) {
    const int64_t ahead = std::min(i + 2, list.count - 1);
    unrolled<2>([&](auto line) {
      __builtin_prefetch(values[ahead].data() + line * kCacheLine / sizeof(Loose));
    });
    unrolled<4>([&](auto line) {
      __builtin_prefetch(job.sums + list.rows[ahead] * kCellWidth + line * 16);
    });
    job.prefetcher.advance();
    add_loose(values[i], weights_at, job.sums + list.rows[i] * kCellWidth);
  }
}

FOOTHILL_KERNEL void fill_with_floats(const Cell cell, const PairPanel pairs, int64_t pairs_k,
                                      const Panel<kCellWidth> floats, int64_t floats_k) {
  for (int64_t k = floats_k; k < floats_k + floats.steps; ++k) {
    CellWeights weights = dequantize(cell, k, codes_in(pairs, k - pairs_k));
    unrolled<kCellVectors>([&](auto v) { store(weights[v], floats.at(v * kLanes, k - floats_k)); });
  }
}

// Loose values get the same weights from a panel as from their codes, only faster.
void multiply_many_loose(const Multiplication& job, const RowList& fixed, int64_t first_block,
                         const PairPanel pairs) {
  const int64_t end_block = first_block + pairs.steps / kPairsPerBlock;
  for (int64_t block = first_block; block < end_block; block += kFloatBlocks) {
    const int64_t end = std::min(block + kFloatBlocks, end_block), first_k = block * kBlock;
    const Panel<kCellWidth> floats{wide_words_of(job), (end - block) * kBlock};
    fill_with_floats(job.cell, pairs, first_block * kBlock, floats, first_k);
    multiply_loose(job, fixed, block, end, [=](uint32_t k) {
      const int32_t* row = floats.at(0, k - first_k);
      CellWeights weights;
      unrolled<kCellVectors>([&](auto v) { weights[v] = load(kFloats, row + v * kLanes); });
      return weights;
    });
  }
}

void multiply_panels(const Multiplication& job) {
  const RowList fixed(job, false), floating(job, true);
  int64_t loose_count = 0;
  for (int64_t i = 0; i < fixed.count; ++i)
    loose_count += std::ssize(row_of(job, fixed.rows[i]).loose_in(0, job.cell.blocks));
  for_each_pair_panel(job, [&](int64_t first, int64_t end, const PairPanel pairs) {
    for (int64_t column = 0; column < kCellWidth; column += kScaledTileWidth) {
      for_each_tile<kScaledTileRows>(fixed.count, [&](int64_t i, auto rows) {
        multiply_integers<rows()>(job, fixed.rows + i, first, column, pairs);
      });
      multiply_floating(job, floating, first, column, pairs);
    }
    if (loose_count > 2 * job.cell.blocks * kBlock) {
      multiply_many_loose(job, fixed, first, pairs);
    } else {
      multiply_loose(job, fixed, first, end, [=, cell = job.cell](uint32_t k) {
        return dequantize(cell, k, codes_in(pairs, k - first * kBlock));
      });
    }
  });
}

}  // namespace

extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kPanelBlocks,
    .header_bytes = sizeof(Row),
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply_panels,
};

}  // namespace fh::FOOTHILL_ISA::int16
