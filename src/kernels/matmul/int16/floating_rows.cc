// Multiplies the rows that have too many loose values to be worth keeping as integers.
#include "kernels/matmul/int16/pair_panels.h"

namespace fh::FOOTHILL_ISA::int16 {
namespace {

// A floating row has two chains of sums for each vector.
constexpr int kFloatingRows = kRegisters == 32 ? 4 : 2;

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

}  // namespace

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

void multiply_floating_rows(const Multiplication& job, const RowList& floating) {
  for_each_pair_panel(job, [&](int64_t first, int64_t /*end*/, const PairPanel pairs) {
    for (int64_t column = 0; column < kCellWidth; column += kScaledTileWidth)
      multiply_floating(job, floating, first, column, pairs);
  });
}

}  // namespace fh::FOOTHILL_ISA::int16
