// E2M1 times E2M1 with an E8M0 scale for each block. Doubled, the values are integers up to 12,
// so a block's dot product is exact in byte arithmetic.
#pragma once

#include "kernels/matmul/common/decoders.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA::fp4 {

static_assert(kMaxCellBlocks * kBlock == kLevel0Size, "a cell is taken as one level-0 group");

// A block's integer sum starts as the bits of `anchor`, a float whose last place is the block's
// scale, so that subtracting the anchor gives the scaled dot product with no conversion.
struct PreparedBlock {
  uint8_t values[kBlock];
  int32_t start;  // Also cancels the lift that makes the weight's codes unsigned.
  float anchor;
};

// It has room for a whole cell however short K is, so that one pointer reaches all a tile's rows.
struct PreparedRow {
  float outer_scale;
  // What the row's scales were divided by. If one is huge it keeps the anchors finite, and the
  // result is as if each had been multiplied by the weight's first. If all are tiny it keeps the
  // parts from being subnormal, which is slow. Otherwise it is 1.
  float headroom;
  PreparedBlock blocks[kMaxCellBlocks];
};

HWY_INLINE Ints start_of(const PreparedBlock& x) { return splat(ByteDot::kIsWide ? x.start : 0); }

class Anchor {
 public:
  HWY_INLINE explicit Anchor(const PreparedBlock& x)
      : start_(splat(x.start)), anchor_(splat(x.anchor)) {}

  // `dot` began as start_of(x).
  HWY_INLINE Floats scaled(Ints dot) const {
    if constexpr (!ByteDot::kIsWide) dot = hn::Add(ByteDot::finish(dot), start_);
    return hn::Sub(as_floats(dot), anchor_);
  }

 private:
  Ints start_;
  Floats anchor_;
};

HWY_INLINE Floats with_outer_scales(Floats part, float of_x, const Cell& cell, int64_t column) {
  if (cell.outer_scales == nullptr) return part;
  return hn::Mul(hn::Mul(part, splat(of_x)), load(kFloats, cell.outer_scales + column));
}

// Adds a cell's parts to the sums of the rows from `x` on.
template <int kRows, int kVectors>
HWY_INLINE void add_parts(Tile<Floats, kRows, kVectors>& parts, const PreparedRow* x,
                          const Cell& cell, int64_t column, float* sums) {
  parts.each([&](Floats& part, int r, int64_t) { part = hn::Mul(part, splat(x[r].headroom)); });
  if (cell.outer_scales != nullptr) {
    parts.each([&](Floats& part, int r, int64_t lane) {
      part = with_outer_scales(part, x[r].outer_scale, cell, column + lane);
    });
  }
  parts.add_to([&](int r) { return sums + r * kCellWidth + column; });
}

HWY_INLINE const PreparedRow& row_of(const Multiplication& job, int64_t row) {
  return reinterpret_cast<const PreparedRow*>(job.prepared)[row];
}

void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::fp4
