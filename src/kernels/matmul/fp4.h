// E2M1 times E2M1 with an E8M0 scale for each block. Doubled, the values are integers up to 12,
// so a block's dot product is exact in byte arithmetic.
#pragma once

#include "kernels/matmul/decoders.h"

namespace fh::FOOTHILL_ISA::fp4 {

static_assert(kMaxCellBlocks * kBlock == kLevel0Size, "a cell is taken as one level-0 group");

// A block's dot product meets the activation's scale first and the weight's second. Holding the
// first back by 2^11 until the cell ends keeps that step finite and exact for every exponent, so
// the result is as if the two exponents had been added.
constexpr int kHeadroom = 11;

struct PreparedBlock {
  uint8_t values[kBlock];
  float scale;
  float correction;  // Scaled; cancels the lift that makes the weight's codes unsigned.
};

struct PreparedRow {
  float outer_scale;
  PreparedBlock blocks[kMaxCellBlocks];
};

HWY_INLINE Floats add_block(Floats part, Ints dot, const PreparedBlock& x,
                            const float* weight_scales) {
  return hn::MulAdd(
      hn::MulAdd(to_floats(ByteDot::finish(dot)), splat(x.scale), splat(x.correction)),
      load(kFloats, weight_scales), part);
}

HWY_INLINE void add_part(Floats part, const PreparedRow& x, const Cell& cell, int64_t column,
                         float* sums) {
  part = hn::Mul(part, splat(power_of_two(kHeadroom)));
  if (cell.outer_scales != nullptr)
    part = hn::Mul(hn::Mul(part, splat(x.outer_scale)), load(kFloats, cell.outer_scales + column));
  store(hn::Add(load(kFloats, sums + column), part), sums + column);
}

HWY_INLINE const PreparedRow& row_of(const Multiplication& job, int64_t row) {
  return *reinterpret_cast<const PreparedRow*>(job.prepared + row * job.prepared_pitch);
}

void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::fp4
