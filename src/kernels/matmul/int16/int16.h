// 16-bit activations times 4-bit weights, on 16-bit integers, which multiply twice as fast as
// floats.
//
// A block of activations is written, exactly, as integers times one power of two. Values that do
// not fit, being far from the rest or not finite, stay "loose": they are kept as floats and
// multiplied one at a time. A row with too many stays in floats. So no activation is ever rounded.
#pragma once

#include <bit>
#include <span>

#include "kernels/matmul/common/pairs.h"

namespace fh::FOOTHILL_ISA::int16 {

// Flipping the sign bit makes an INT4 code unsigned, and this much larger.
inline constexpr int kInt4Lift = 8;

struct Block {
  int16_t integers[kBlock];  // In pair order.
  float step;
  float sum;           // Of the integers, over the weight's unit.
  int32_t correction;  // Cancels the lift that makes the weight's codes unsigned.
  int32_t loose_end;   // How many of the row's loose values lie in this block or before it.
};

struct Loose {
  float value;
  uint32_t k;
};

// The blocks are followed by the loose values. A floating row has only floats, in the order of k.
struct alignas(16) Row {
  bool floating;
  int32_t block_count;

  const Block* blocks() const { return reinterpret_cast<const Block*>(this + 1); }
  const float* floats() const { return reinterpret_cast<const float*>(this + 1); }
  std::span<const Loose> loose_in(int64_t first_block, int64_t end_block) const {
    const auto* all = reinterpret_cast<const Loose*>(blocks() + block_count);
    return {all + (first_block == 0 ? 0 : blocks()[first_block - 1].loose_end),
            all + blocks()[end_block - 1].loose_end};
  }
};

inline constexpr int64_t kBlockBytes = kBlock * sizeof(float);

HWY_INLINE bool takes(const Operands& operands) {
  return bits_of(operands.x) == 16 && is_nibble(operands.weight);
}

HWY_INLINE const Row& row_of(const Multiplication& job, int64_t row) {
  return *reinterpret_cast<const Row*>(job.prepared + row * job.prepared_pitch);
}

// The rows of one kind, which need not be adjacent. A row's own values alone decide how it is
// multiplied, since each way rounds its sums in another order.
struct RowList {
  int16_t rows[kMostBlockRows];
  int64_t count = 0;

  HWY_INLINE RowList(const Multiplication& job, bool floating) {
    for (int16_t row = 0; row < job.rows; ++row) {
      if (row_of(job, row).floating == floating) rows[count++] = row;
    }
  }
};

template <int kRows>
struct TileRows {
  const Row* x[kRows];
  float* sums[kRows];

  HWY_INLINE TileRows(const Multiplication& job, const int16_t* rows) {
    unrolled<kRows>([&](auto r) {
      x[r] = &row_of(job, rows[r]);
      sums[r] = job.sums + rows[r] * kCellWidth;
    });
  }
};

void prepare(const ActivationRun& run, uint8_t* prepared);

// For the sweep. Each block keeps its own loose values, so no row is a floating one.
struct SweptBlock {
  Block fixed;
  uint32_t loose;  // A bit for each k.
  float values[kBlock];
};
void prepare_swept(const ActivationRun& run, uint8_t* prepared);

// Adds a block's share to a tile's totals. A dot product is below 2^24, so that it is exact as a
// float, and one FMA then adds the offsets: a weight that its offset cancels leaves no noise.
// The tile's vectors meet the cell's tables from `column` on, and block_of(r) is row r's block.
template <int kRows, int kVectors, typename BlockOf>
HWY_INLINE void add_block(Tile<Ints, kRows, kVectors>& dots, const Cell& cell, int64_t block,
                          int64_t column, const BlockOf& block_of,
                          Tile<Floats, kRows, kVectors>& totals) {
  const int64_t entry = cell.table_row(block) + column;
  Tile<Floats, kRows, kVectors> exact;
  exact.each(
      [&](Floats& dot, int r, int64_t lane) { dot = to_floats(dots.sums[r][lane / kLanes]); });
  if (HWY_UNLIKELY(cell.offsets != nullptr)) {
    exact.each([&](Floats& dot, int r, int64_t lane) {
      dot = hn::MulAdd(load(kFloats, cell.offsets + entry + lane), splat(block_of(r).sum), dot);
    });
  }
  totals.each([&](Floats& total, int r, int64_t lane) {
    total = hn::MulAdd(hn::Mul(exact.sums[r][lane / kLanes], splat(block_of(r).step)),
                       load(kFloats, cell.scales + entry + lane), total);
  });
}

using CellCodes = std::array<Ints, kCellVectors>;
using CellWeights = std::array<Floats, kCellVectors>;

// The weights of one k, from their codes as integers.
HWY_INLINE CellWeights dequantize(const Cell& cell, int64_t k, CellCodes codes) {
  const int64_t entry = cell.table_row(k / kBlock);
  CellWeights weights;
  unrolled<kCellVectors>([&](auto v) { weights[v] = to_floats(codes[v]); });
  if (cell.type != ACL_INT4) {
    unrolled<kCellVectors>(
        [&](auto v) { weights[v] = hn::Mul(weights[v], splat(unit_of(ACL_FLOAT4_E2M1))); });
  }
  if (cell.offsets != nullptr) {
    unrolled<kCellVectors>([&](auto v) {
      weights[v] = hn::Add(weights[v], load(kFloats, cell.offsets + entry + v * kLanes));
    });
  }
  unrolled<kCellVectors>([&](auto v) {
    weights[v] = hn::Mul(weights[v], load(kFloats, cell.scales + entry + v * kLanes));
  });
  return weights;
}

// One loop for several blocks, since its length is never predicted.
template <typename WeightsAt>
HWY_INLINE void add_loose(std::span<const Loose> values, const WeightsAt& weights_at, float* sums) {
  CellWeights totals;
  unrolled<kCellVectors>([&](auto v) { totals[v] = load(kFloats, sums + v * kLanes); });
  for (const Loose& loose : values) {
    CellWeights weights = weights_at(loose.k);
    unrolled<kCellVectors>(
        [&](auto v) { totals[v] = hn::MulAdd(weights[v], splat(loose.value), totals[v]); });
  }
  unrolled<kCellVectors>([&](auto v) { store(totals[v], sums + v * kLanes); });
}

}  // namespace fh::FOOTHILL_ISA::int16
