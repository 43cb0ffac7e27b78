// INT8 less 8 times INT4, summed exactly in each group. A chip multiplies the two halves of each
// byte, which make x - 8.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA::w4a8 {

inline constexpr int kSplit = 8;

// A prepared row has a block for each 32 values of x - 8, saturated to bytes. As many blocks follow
// with the rests of the few values that did not fit.
struct Block {
  uint8_t values[kBlock];
  int32_t has_rest;
  int32_t sum;  // Of x - 8, from the row's start to this block's end.
};

void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::w4a8
