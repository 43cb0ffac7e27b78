// INT8 less 8 times INT4, summed exactly in each group. A chip multiplies the two halves of each
// byte, which make x - 8.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA::w4a8 {

inline constexpr int kSplit = 8;
// What a code gains as its sign bit is flipped.
inline constexpr int kLift = 8;

inline bool takes(const Operands& o) { return o.x == ACL_INT8 && o.weight == ACL_INT4; }

// A prepared row has a block for each 32 values of x - 8, saturated to bytes. As many blocks follow
// with the rests of the few values that did not fit.
struct Block {
  uint8_t values[kBlock];
  int32_t has_rest;
  int32_t sum;  // Of x - 8, from the row's start to this block's end.
};

void prepare(const ActivationRun& run, uint8_t* prepared);

// A cell's sum that starts from this float's bits ends as those of it plus the sum.
inline constexpr float kAnchor = 0x1.8p23F;

// For the panels: x itself, in quad order.
struct QuadBlock {
  uint8_t values[kBlock];
  // kLift times the sum of x - 8 up to this block, and kAnchor plus the same up to its end.
  float before, anchored_after;
};

void prepare_quads(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::w4a8
