// E2M1 times E2M1 with an E8M0 scale for each block. Doubled, the values are integers up to 12,
// so a block's dot product is exact in byte arithmetic.
#pragma once

#include "kernels/matmul/decoders.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA::fp4 {

static_assert(kMaxCellBlocks * kBlock == kLevel0Size, "a cell is taken as one level-0 group");

// A block's integer sum starts as the bits of `anchor`, a float whose last place is the block's
// scale, so that subtracting the anchor gives the scaled dot product with no conversion.
struct PreparedBlock {
  uint8_t values[kBlock];
  int32_t start;  // Also cancels the lift that makes the weight's codes unsigned.
  float anchor;
};

struct PreparedRow {
  float outer_scale;
  // What the row's scales were divided by, so that the anchors are finite. It is 1 unless one of
  // them is huge, and the result is as if each had been multiplied by the weight's first.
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

HWY_INLINE void add_part(Floats part, const PreparedRow& x, const Cell& cell, int64_t column,
                         float* sums) {
  part = hn::Mul(part, splat(x.headroom));
  if (cell.outer_scales != nullptr)
    part = hn::Mul(hn::Mul(part, splat(x.outer_scale)), load(kFloats, cell.outer_scales + column));
  store(hn::Add(load(kFloats, sums + column), part), sums + column);
}

HWY_INLINE const PreparedRow& row_of(const Multiplication& job, int64_t row) {
  return *reinterpret_cast<const PreparedRow*>(job.prepared + row * job.prepared_pitch);
}

// Defined with the panels.
void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::fp4
