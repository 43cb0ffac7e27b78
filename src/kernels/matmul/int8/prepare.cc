// Writes rows of INT8 activations as the steps that Int8Dot takes.
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

HWY_INLINE Ints add_lift(Ints sum, Ints quads) {
  return kInt8WeightsAreUnsigned ? Int8Dot::add(sum, splat(0x80808080), quads) : sum;
}

HWY_INLINE void write_header(Ints lifts, uint8_t* prepared) {
  store_unaligned(prepared, -hn::GetLane(hn::SumOfLanes(kInts, lifts)));
}

}  // namespace

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  Ints sum = splat(0);
  for_each_vector(run.blocks * kQuadsPerBlock, [&](int64_t i, auto lanes) {
    const Ints quads = load(kInts, run.values + i * 4, lanes);
    uint8_t* to = prepared + kHeaderBytes + i * 4 * kSteps;
    sum = add_lift(sum, quads);
    if constexpr (kSteps == 1) {
      store(quads, to, lanes);
    } else {
      auto both = zip(step_of(quads, 0), step_of(quads, 1));
      store(both[0], to);
      // A block is eight quads, so a tail is half a vector.
      if (lanes == kLanes) store(both[1], to + sizeof(Ints));
    }
  });
  write_header(sum, prepared);
}

FOOTHILL_KERNEL void prepare_vectors(const ActivationRun& run, uint8_t* prepared) {
  Ints sum = splat(0);
  for_each_vector(run.blocks * kQuadsPerBlock, [&](int64_t i, auto lanes) {
    const Ints quads = load(kInts, run.values + i * 4, lanes);
    sum = add_lift(sum, quads);
    unrolled<kSteps>([&](auto step) {
      store(step_of(quads, step), prepared + kLeadBytes + i * 4 * kSteps + step * kVectorBytes);
    });
  });
  write_header(sum, prepared);
}

}  // namespace fh::FOOTHILL_ISA::int8
