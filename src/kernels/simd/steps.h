// Prefetches and stores for the row-wise kernels that take a step of vectors at a time.
#pragma once

#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {

// Four vectors to a step: the tests for absent tables and the prefetches would else rival the work.
inline constexpr int64_t kStep = 4 * kLanes;
using FourFloats = std::array<Floats, 4>;

template <aclDataType kType, bool kWrites = false>
HWY_INLINE void prefetch_step(const void* array, int64_t i, int64_t ahead) {
  constexpr int64_t kSize = bits_of(kType) / 8;
  unrolled<ceil_div(kStep * kSize, kCacheLine)>([&](auto line) {
    const auto* at = static_cast<const uint8_t*>(array) + i * kSize + ahead + line * kCacheLine;
    kWrites ? prefetch_to_write(at) : prefetch(at, false);
  });
}

// With AVX2 the care for NaN takes as long as the rounding, so a step without one skips it.
HWY_INLINE Four round_step_to_bfloat16(const FourFloats& v) {
  Four bits;
  const Floats sum = hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3]));
  if (HWY_LIKELY(kLanes == 8 && hn::AllTrue(kFloats, hn::Eq(sum, sum)))) {
    unrolled<4>([&](auto j) { bits[j] = round_number_to_bfloat16(v[j]); });
  } else {
    unrolled<4>([&](auto j) { bits[j] = round_to_bfloat16(v[j]); });
  }
  return bits;
}

template <aclDataType kType>
HWY_INLINE Floats rounded_to(Floats v) {
  if constexpr (kType == ACL_FLOAT16) return Float16::widen(Float16::narrow(v));
  if constexpr (kType == ACL_BF16) return as_floats(hn::And(round_to_bfloat16(v), splat(-0x10000)));
  return v;
}

// Returns the floats as they are stored, if the type is a floating one.
template <aclDataType kType>
HWY_INLINE FourFloats store_step(FourFloats v, Target out, int64_t i) {
  const hn::ScalableTag<uint16_t> halves;
  uint8_t* to = out.bytes + i * (bits_of(kType) / 8);
  const auto put_at = [&](int at, Ints bits) { put(bits, to + at * sizeof bits, out.past_cache); };
  if constexpr (kType == ACL_FLOAT) {
    unrolled<4>([&](auto j) { put_at(j, as_ints(v[j])); });
  } else if constexpr (kType == ACL_INT8) {
    const IntegerEncoder<8> code;
    put_at(0, as_ints(to_bytes<true>(code(v[0]), code(v[1]), code(v[2]), code(v[3]))));
  } else if constexpr (kType == ACL_BF16) {
    Four bits = round_step_to_bfloat16(v);
    unrolled<2>([&](auto j) {
      put_at(j, as_ints(hn::ConcatOdd(halves, hn::BitCast(halves, bits[2 * j + 1]),
                                      hn::BitCast(halves, bits[2 * j]))));
    });
    unrolled<4>([&](auto j) { v[j] = as_floats(hn::And(bits[j], splat(-0x10000))); });
  } else {
    unrolled<2>([&](auto j) {
      put_at(j, as_ints(
                    hn::Combine(halves, Float16::narrow(v[2 * j + 1]), Float16::narrow(v[2 * j]))));
    });
    unrolled<4>([&](auto j) { v[j] = rounded_to<kType>(v[j]); });
  }
  return v;
}

}  // namespace fh::FOOTHILL_ISA
