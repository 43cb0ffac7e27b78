// The fixed-point product for many rows, and the preparing of rows for both kinds.
#include "kernels/matmul/fixed_point_rows.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fixed_point;

using PairPanel = Panel<kScaledTileWidth>;

// Each panel fits the first-level cache.
constexpr int64_t kPanelBlocks = 8, kFloatBlocks = 4;
constexpr int64_t kPanelBytes = kPanelBlocks * kBlock * kCellWidth * 2;
static_assert(kPanelBytes + kFloatBlocks * kBlock * kCellWidth * 4 <= kProductScratchBytes);
static_assert(kPanelBlocks * kScaledTileWidth <= kFloatBlocks * kCellWidth);

// Room for a panel of floats, or for one slice of the pairs as floats.
HWY_INLINE int32_t* wide_words_of(const Multiplication& job) {
  return reinterpret_cast<int32_t*>(job.scratch + kPanelBytes);
}

// A floating row has two chains of sums for each vector.
constexpr int kFloatingRows = kRegisters == 32 ? 4 : 2;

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

using TileWeights = std::array<Floats, kScaledTileVectors>;
using WidePair = std::array<TileWeights, 2>;

// One step of a slice as unscaled floats, with the offsets from `entry` on.
HWY_INLINE WidePair widen_pair(const Cell& cell, int64_t entry, const int32_t* step) {
  WidePair wide;
  unrolled<kScaledTileVectors>([&](auto v) {
    const Ints pairs = load(kInts, step + v * kLanes);
    wide[0][v] = to_floats(hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)));
    wide[1][v] = to_floats(hn::ShiftRight<16>(pairs));
    if (HWY_LIKELY(cell.offsets == nullptr)) return;
    const Floats offset = load(kFloats, cell.offsets + entry + v * kLanes);
    unrolled<2>([&](auto half) {
      wide[half][v] = hn::MulAdd(offset, splat(1 / unit_of(cell.type)), wide[half][v]);
    });
  });
  return wide;
}

FOOTHILL_KERNEL void widen_slice(const Cell cell, int64_t first_block, int64_t column,
                                 const PairPanel panel, float* out) {
  for (int64_t step = 0; step < panel.steps; ++step, out += 2 * kScaledTileWidth) {
    const int64_t entry = cell.table_row(first_block + step / kPairsPerBlock) + column;
    WidePair wide = widen_pair(cell, entry, panel.at(column, step));
    unrolled<2 * kScaledTileVectors>([&](auto i) {
      store(wide[i / kScaledTileVectors][i % kScaledTileVectors], out + i * kLanes);
    });
  }
}

// With kWidened, it takes the same weights from widen_slice()'s copy.
template <int kRows, bool kWidened>
FOOTHILL_KERNEL void multiply_floats(const Multiplication& job, const int16_t* list,
                                     int64_t first_block, int64_t column, const PairPanel panel) {
  using Sums = Tile<Floats, kRows, kScaledTileVectors>;
  const Cell cell = job.cell;
  const TileRows<kRows> rows(job, list);
  const Floats unit = splat(unit_of(cell.type));
  const int32_t* slice = kWidened ? wide_words_of(job) : panel.at(column);
  Sums totals;
  for (int64_t block = first_block; block < first_block + panel.steps / kPairsPerBlock; ++block) {
    job.prefetcher.advance<ceil_div(kScaledTileWidth, 4)>();
    const int64_t entry = cell.table_row(block) + column;
    Sums dots[2];
    const auto take_pair = [&](int64_t k) {
      WidePair wide;
      if constexpr (kWidened) {
        unrolled<2 * kScaledTileVectors>([&](auto i) {
          wide[i / kScaledTileVectors][i % kScaledTileVectors] =
              as_floats(in_register(load(kInts, slice + i * kLanes)));
        });
      } else {
        wide = widen_pair(cell, entry, slice);
      }
      slice += (kWidened ? 2 : 1) * kScaledTileWidth;
      dots[0].template step<FloatDot>(wide[0], [&](int r) { return rows.x[r]->floats() + k; });
      dots[1].template step<FloatDot>(wide[1], [&](int r) { return rows.x[r]->floats() + k + 4; });
    };
#pragma GCC unroll 1
    for (int64_t k = block * kBlock; k < (block + 1) * kBlock; k += 8)
      unrolled<4>([&](auto pair) { take_pair(k + pair); });
    totals.each([&](Floats& total, int r, int64_t lane) {
      const Floats dot = hn::Add(dots[0].sums[r][lane / kLanes], dots[1].sums[r][lane / kLanes]);
      total = hn::MulAdd(hn::Mul(dot, unit), load(kFloats, cell.scales + entry + lane), total);
    });
  }
  totals.add_to([&](int r) { return rows.sums[r] + column; });
}

void multiply_floating(const Multiplication& job, const RowList& list, int64_t first_block,
                       int64_t column, const PairPanel pairs) {
  const bool shares = list.count > kFloatingRows;
  if (shares)
    widen_slice(job.cell, first_block, column, pairs, reinterpret_cast<float*>(wide_words_of(job)));
  for_each_tile<kFloatingRows>(list.count, [&](int64_t i, auto rows) {
    (shares ? multiply_floats<rows(), true>
            : multiply_floats<rows(), false>)(job, list.rows + i, first_block, column, pairs);
  });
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

void fixed_point::multiply_floating_rows(const Multiplication& job, const RowList& floating) {
  for_each_pair_panel(job, [&](int64_t first, int64_t /*end*/, const PairPanel pairs) {
    for (int64_t column = 0; column < kCellWidth; column += kScaledTileWidth)
      multiply_floating(job, floating, first, column, pairs);
  });
}

FOOTHILL_KERNEL void fixed_point::prepare(const ActivationRun& run, uint8_t* prepared) {
  write_row(run, *reinterpret_cast<Row*>(prepared));
}

extern constinit const Product fixed_point_panels{
    .name = "int16-panels",
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kPanelBlocks,
    .header_bytes = sizeof(Row),
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply_panels,
};

}  // namespace fh::FOOTHILL_ISA
