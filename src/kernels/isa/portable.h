// What each instruction set supplies to kernels/simd, here in Highway's plain C++.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

// Tiles of rows by vectors, sized to the registers.
inline constexpr int kTileRows = 4, kTileVectors = 2;
inline constexpr int kInt8TileRows = 4;
inline constexpr int kByteTileRows = 2, kByteTileVectors = 2;

// Adds two products of signed 16-bit values to each lane, wrapping.
struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    const auto low = [](Ints v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
    return hn::Add(sum, hn::Add(hn::Mul(low(a), low(b)),
                                hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
  }
};

// Adds four products of a code, 0..24, and a byte within 12 to each lane. The sum starts as zero,
// takes at most eight steps, those of sums that join() adds included, and is in the instruction
// set's own form until finish().
struct ByteDot {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    const auto low = [](Ints v) {
      return hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(kShorts, v)));
    };
    const auto high = [](Ints v) { return hn::ShiftRight<8>(hn::BitCast(kShorts, v)); };
    const Shorts pairs =
        hn::Add(hn::Mul(low(codes), low(bytes)), hn::Mul(high(codes), high(bytes)));
    const Ints both = hn::BitCast(kInts, pairs);
    return hn::Add(sum,
                   hn::Add(hn::ShiftRight<16>(both), hn::ShiftRight<16>(hn::ShiftLeft<16>(both))));
  }

  static HWY_INLINE Ints join(Ints a, Ints b) { return hn::Add(a, b); }
  static HWY_INLINE Ints finish(Ints sum) { return sum; }
};

// Adds products of full bytes: four to a lane, or two 16-bit ones where it is ShortDot.
using Int8Dot = ShortDot;
inline constexpr bool kInt8WeightsAreUnsigned = false;

using Float16 = GenericFloat16;
using BFloat16Dot = void;

// Four vectors of values that fit a signed or an unsigned byte, in order.
template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  return generic_to_bytes(a, b, c, d);
}

// Two vectors as signed bytes, in order.
HWY_INLINE Bytes saturate_to_bytes(Shorts a, Shorts b) {
  const hn::Half<hn::ScalableTag<int8_t>> half;
  return hn::BitCast(
      kBytes, hn::Combine(hn::ScalableTag<int8_t>(), hn::DemoteTo(half, b), hn::DemoteTo(half, a)));
}

// a0 b0 a1 b1 ... across two vectors.
HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  return {hn::InterleaveLower(kInts, a, b), hn::InterleaveUpper(kInts, a, b)};
}

}  // namespace fh::FOOTHILL_ISA
