// What each vector width supplies to the kernels, here in Highway's plain C++.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

// The vector registers, and tiles of rows by vectors that are sized to them.
inline constexpr int kRegisters = 16;
inline constexpr int kTileRows = 4, kTileVectors = 2;
inline constexpr int kScaledTileRows = 2;

using Float16 = GenericFloat16;

// Rounds to even, for magnitudes below 2^22.
HWY_INLINE Ints nearest_ints(Floats v) {
  // The sum's last place is 1, so the addition rounds and leaves the integer in the low bits.
  const Floats anchor = splat(0x1.8p23F);
  return hn::Sub(as_ints(hn::Add(v, anchor)), as_ints(anchor));
}

// Four vectors of values that fit a signed or an unsigned byte, in order.
template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  return generic_to_bytes(a, b, c, d);
}

// Two vectors as signed bytes. Each 16-byte piece has that piece of `a`, and then of `b`.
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
