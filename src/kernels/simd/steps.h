// Prefetches and stores for the row-wise kernels that take a step of vectors at a time.
#pragma once

#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {

// Four vectors to a step: the tests for absent tables and the prefetches would else rival the work.
inline constexpr int64_t kStep = 4 * kLanes;
using FourFloats = std::array<Floats, 4>;

template <aclDataType kType, bool kWrites = false>
HWY_INLINE void prefetch_step(const void* array, int64_t i, int64_t ahead) {
  constexpr int64_t kSize = bits_of(kType) / 8;
  unrolled<ceil_div(kStep * kSize, kCacheLine)>([&](auto line) {
    const auto* at = static_cast<const uint8_t*>(array) + i * kSize + ahead + line * kCacheLine;
    __builtin_prefetch(at, kWrites ? 1 : 0, kWrites ? 3 : 2);
  });
}

#if HWY_TARGET == HWY_AVX2
// Splits the halves first, so that each step of the rounding serves both vectors. Each 16-byte
// piece gets four values of each. Not for NaN.
HWY_INLINE Ints narrow_numbers_to_bfloat16(Floats first, Floats second) {
  alignas(16) static constexpr ByteTable kLowerFirst = {0, 1, 4, 5, 8,  9,  12, 13,
                                                        2, 3, 6, 7, 10, 11, 14, 15};
  const auto split = [](Floats v) {
    return hn::BitCast(kShorts,
                       hn::TableLookupBytes(hn::BitCast(kBytes, v), load_table(kLowerFirst)));
  };
  auto [lower, upper] = interleave<uint64_t>(split(first), split(second));
  // An odd upper half lifts a tie above the middle.
  const Shorts beyond_middle =
      hn::Xor(hn::Or(lower, hn::And(upper, hn::Set(kShorts, 1))), hn::Set(kShorts, INT16_MIN));
  return as_ints(
      hn::Sub(upper, hn::VecFromMask(kShorts, hn::Gt(beyond_middle, hn::Zero(kShorts)))));
}
#endif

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
#if HWY_TARGET == HWY_AVX2
    // The care for NaN takes as long as the rounding, so a step without one skips it.
    const Floats sum = hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3]));
    if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Eq(sum, sum)))) {
      unrolled<2>([&](auto j) {
        const Ints both = narrow_numbers_to_bfloat16(v[2 * j], v[2 * j + 1]);
        put_at(j, Ints{_mm256_permute4x64_epi64(both.raw, 0xD8)});
        auto stored = interleave<uint16_t>(splat(0), both);
        unrolled<2>([&](auto k) { v[2 * j + k] = as_floats(stored[k]); });
      });
      return v;
    }
#endif
    Four bits;
    unrolled<4>([&](auto j) { bits[j] = round_to_bfloat16(v[j]); });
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
