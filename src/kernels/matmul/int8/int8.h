// INT8 times INT8, summed exactly in wrapping 32-bit integers.
#pragma once

#include "kernels/matmul/common/reader.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA::int8 {

// Without an instruction for four full bytes, a quad takes two steps of 16-bit pairs.
inline constexpr int kSteps = std::is_same_v<Int8Dot, ShortDot> ? 2 : 1;

HWY_INLINE Ints step_of(Ints quad, int step) {
  if constexpr (kSteps == 1) return quad;
  const Shorts pairs = hn::BitCast(kShorts, quad);
  return as_ints(hn::ShiftRight<8>(step == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
}

HWY_INLINE Ints weight_step(Ints quad, int step) {
  return step_of(kInt8WeightsAreUnsigned ? hn::Xor(quad, splat(0x80808080)) : quad, step);
}

// A prepared row starts with the word that cancels the 128 added to unsigned weights.
inline constexpr int64_t kHeaderBytes = 4;

void prepare(const ActivationRun& run, uint8_t* prepared);

// For a kernel that loads whole vectors of x. There is room for the header and to pad an odd block,
// with the vectors left aligned.
inline constexpr int64_t kVectorBytes = sizeof(Ints), kLeadBytes = kVectorBytes,
                         kSpareBytes = kLeadBytes + kVectorBytes;
void prepare_vectors(const ActivationRun& run, uint8_t* prepared);

inline bool takes(const Operands& o) { return o.x == ACL_INT8 && o.weight == ACL_INT8; }

}  // namespace fh::FOOTHILL_ISA::int8
