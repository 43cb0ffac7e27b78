// NEON, with the dot-product extension where it is compiled in. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kTileRows = 5, kTileVectors = 4;
inline constexpr int kInt8TileRows = 5;
inline constexpr int kByteTileRows = 4, kByteTileVectors = 2;

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    const int16x8_t left = vreinterpretq_s16_s32(a.raw), right = vreinterpretq_s16_s32(b.raw);
    return Ints(vaddq_s32(sum.raw, vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                              vmull_high_s16(left, right))));
  }
};

#if defined(__ARM_FEATURE_DOTPROD)

struct ByteDot {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return Ints(
        vdotq_s32(sum.raw, vreinterpretq_s8_s32(codes.raw), vreinterpretq_s8_s32(bytes.raw)));
  }
  static HWY_INLINE Ints join(Ints a, Ints b) { return hn::Add(a, b); }
  static HWY_INLINE Ints finish(Ints sum) { return sum; }
};

using Int8Dot = ByteDot;

#else

// The sum stays in two 16-bit halves.
struct ByteDot {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    const int8x16_t left = vreinterpretq_s8_s32(codes.raw), right = vreinterpretq_s8_s32(bytes.raw);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
    return Ints(vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(sum.raw), pairs)));
  }
  static HWY_INLINE Ints join(Ints a, Ints b) {
    return as_ints(hn::Add(hn::BitCast(kShorts, a), hn::BitCast(kShorts, b)));
  }
  static HWY_INLINE Ints finish(Ints sum) {
    return Ints(vpaddlq_s16(vreinterpretq_s16_s32(sum.raw)));
  }
};

using Int8Dot = ShortDot;

#endif

inline constexpr bool kInt8WeightsAreUnsigned = false;

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) {
    return Floats(vcvt_f32_f16(vreinterpret_f16_u16(halves.raw)));
  }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves(vreinterpret_u16_f16(vcvt_f16_f32(v.raw)));
  }
};

using BFloat16Dot = void;

template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  return generic_to_bytes(a, b, c, d);
}

HWY_INLINE Bytes saturate_to_bytes(Shorts a, Shorts b) {
  return Bytes(vreinterpretq_u8_s8(vqmovn_high_s16(vqmovn_s16(a.raw), b.raw)));
}

HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  return {Ints(vzip1q_s32(a.raw, b.raw)), Ints(vzip2q_s32(a.raw, b.raw))};
}

}  // namespace fh::FOOTHILL_ISA
