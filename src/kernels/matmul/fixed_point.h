// Writes a block of 16-bit activations, exactly, as 16-bit integers times one power of two.
// Values that do not fit, being far from the rest or not finite, stay "loose": they are kept as
// floats and multiplied one at a time. So no activation is ever rounded.
#pragma once

#include <bit>

#include "kernels/matmul/decoders.h"

namespace fh::FOOTHILL_ISA {

struct FixedBlock {
  // In each eight, k = 0 4 1 5 2 6 3 7: the pairs that a word of nibbles splits into.
  int16_t integers[kBlock];
  float step;
  int32_t sum;         // Of the integers.
  int32_t correction;  // Cancels the lift that makes the weight's codes unsigned.
  int32_t loose_count;
  // Float bits. A 16-bit value leaves the low five free to hold its k.
  uint32_t loose[kBlock];

  int loose_position(int i) const { return static_cast<int>(loose[i] % kBlock); }
  float loose_value(int i) const { return std::bit_cast<float>(loose[i] & ~uint32_t{kBlock - 1}); }
};

struct FixedPoint {
  Ints integers[kBlock / kLanes];
  uint32_t loose = 0;  // A bit for each k.
  float step;

  // Fits magnitudes up to `peak`, which is given as float bits.
  HWY_INLINE FixedPoint(const Floats* x, int32_t peak) {
    const int exponent = std::max((peak >> 23) - 127 - 14, -125);
    step = power_of_two(exponent);
    const Floats inverse = splat(power_of_two(-exponent)), anchor = splat(0x1.8p23F);
    unrolled<kBlock / kLanes>([&](auto v) {
      const Floats anchored = hn::MulAdd(x[v], inverse, anchor), whole = hn::Sub(anchored, anchor);
      const auto exact = hn::And(hn::Eq(hn::Mul(whole, splat(step)), x[v]),
                                 hn::Lt(hn::Abs(whole), splat(0x1p15F)));
      integers[v] = hn::Sub(as_ints(hn::IfThenElse(exact, anchored, anchor)), as_ints(anchor));
      uint8_t mask[8] = {};
      hn::StoreMaskBits(kFloats, hn::Not(exact), mask);
      loose |= load_unaligned<uint32_t>(mask) << v * kLanes;
    });
  }
};

HWY_INLINE int32_t peak_below(const Floats* x, int32_t limit) {
  Ints peak = splat(0);
  unrolled<kBlock / kLanes>([&](auto v) {
    const Ints magnitude = magnitude_bits(x[v]);
    peak = hn::Max(peak, hn::IfThenElseZero(hn::Lt(magnitude, splat(limit)), magnitude));
  });
  return largest_lane(peak);
}

HWY_INLINE void to_fixed_point(const ActivationRun& run, int64_t block, int lift, FixedBlock& out) {
  Floats x[kBlock / kLanes];
  unrolled<kBlock / kLanes>([&](auto v) {
    const int64_t first = block * kBlock + v * kLanes;
    x[v] = run.type == ACL_BF16 ? load_floats<ACL_BF16>(run.values, first)
                                : load_floats<ACL_FLOAT16>(run.values, first);
  });
  const int32_t peak = peak_below(x, 0x7F800000);
  FixedPoint best(x, peak);
  if (std::popcount(best.loose) > 1) {
    // An outlier may be better left loose itself than push the smallest values out.
    const FixedPoint without_outliers(x, peak_below(x, peak & 0x7F800000));
    if (std::popcount(without_outliers.loose) < std::popcount(best.loose)) best = without_outliers;
  }

  alignas(16) static constexpr ByteTable kPairOrder = {0, 1, 8,  9,  2, 3, 10, 11,
                                                       4, 5, 12, 13, 6, 7, 14, 15};
  const hn::Rebind<int16_t, hn::ScalableTag<float>> narrow;
  const hn::Full128<uint8_t> eight;
  Ints sum = splat(0);
  unrolled<kBlock / kLanes>([&](auto v) {
    store(hn::DemoteTo(narrow, best.integers[v]), out.integers + v * kLanes);
    sum = hn::Add(sum, best.integers[v]);
  });
  for (int k = 0; k < kBlock; k += 8)
    store(hn::TableLookupBytes(load(eight, out.integers + k), load(eight, kPairOrder.data())),
          out.integers + k);
  out.sum = hn::GetLane(hn::SumOfLanes(kInts, sum));
  out.correction = -lift * out.sum;
  out.step = best.step * unit_of(run.weight_type);
  out.loose_count = 0;
  for (uint32_t rest = best.loose; rest != 0; rest &= rest - 1) {
    const int k = std::countr_zero(rest);
    out.loose[out.loose_count++] =
        load_unaligned<uint32_t>(reinterpret_cast<const float*>(x) + k) | k;
  }
}

}  // namespace fh::FOOTHILL_ISA
