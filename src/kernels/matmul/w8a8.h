// INT8 times INT8, summed exactly in wrapping 32-bit integers.
#pragma once

#include "kernels/matmul/reader.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA::w8a8 {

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

HWY_INLINE Ints add_lift(Ints sum, Ints quads) {
  return kInt8WeightsAreUnsigned ? Int8Dot::add(sum, splat(0x80808080), quads) : sum;
}

HWY_INLINE void write_header(Ints lifts, uint8_t* prepared) {
  store_unaligned(prepared, -hn::GetLane(hn::SumOfLanes(kInts, lifts)));
}

// Defined with the panels.
void prepare(const ActivationRun& run, uint8_t* prepared);

HWY_INLINE void add_to_sums(Ints dot, const Multiplication& job, int64_t row, int64_t column) {
  if constexpr (kInt8WeightsAreUnsigned)
    dot = hn::Add(dot, splat_word(job.prepared + row * job.prepared_pitch));
  float* sum = job.sums + row * kCellWidth + column;
  store(hn::Add(load(kInts, sum), dot), sum);
}

}  // namespace fh::FOOTHILL_ISA::w8a8
