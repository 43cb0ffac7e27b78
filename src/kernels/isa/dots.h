// The dot-product instructions that a tier's flags allow. Each adds a few products to every lane.
//
// ShortDot     Two products of signed 16-bit values, wrapping.
// ByteDot      Four products of a code, 0..24, and a signed byte within 24. The sum starts as zero
//              and takes at most eight steps, those of sums that join() adds included. Unless it
//              kIsWide, it is in the instruction's own form until finish().
// Int8Dot      Four products of full bytes, or two 16-bit ones where it is ShortDot.
// BFloat16Dot  Two products of BFLOAT16 values, on the tiers that have it.
#pragma once

#include FOOTHILL_ISA_HEADER

namespace fh::FOOTHILL_ISA {

struct WideSums {
  static constexpr bool kIsWide = true;
  static HWY_INLINE Ints join(Ints a, Ints b) { return hn::Add(a, b); }
  static HWY_INLINE Ints finish(Ints sum) { return sum; }
};

#if HWY_TARGET == HWY_EMU128

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    const auto low = [](Ints v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
    return hn::Add(sum, hn::Add(hn::Mul(low(a), low(b)),
                                hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
  }
};

struct ByteDot : WideSums {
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
};

using Int8Dot = ShortDot;
inline constexpr bool kInt8WeightsAreUnsigned = false;

#elif HWY_ARCH_X86

#if defined(__AVX512F__)
#define FOOTHILL_X86(name) _mm512_##name
#else
#define FOOTHILL_X86(name) _mm256_##name
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    return Ints{FOOTHILL_X86(dpwssd_epi32)(sum.raw, a.raw, b.raw)};
  }
};

struct ByteDot : WideSums {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return Ints{FOOTHILL_X86(dpbusd_epi32)(sum.raw, codes.raw, bytes.raw)};
  }
};

using Int8Dot = ByteDot;
inline constexpr bool kInt8WeightsAreUnsigned = true;

#else

// Stops g++ from regrouping a chain of integer additions, which makes it run out of registers.
HWY_INLINE Ints in_order(Ints sum) {
  asm("" : "+v"(sum.raw));
  return sum;
}

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    return in_order(hn::Add(sum, Ints{FOOTHILL_X86(madd_epi16)(a.raw, b.raw)}));
  }
};

// The sum stays in two 16-bit halves, which halves the multiplications.
struct ByteDot {
  static constexpr bool kIsWide = false;
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return in_order(join(sum, Ints{FOOTHILL_X86(maddubs_epi16)(codes.raw, bytes.raw)}));
  }
  static HWY_INLINE Ints join(Ints a, Ints b) {
    return Ints{FOOTHILL_X86(add_epi16)(a.raw, b.raw)};
  }
  static HWY_INLINE Ints finish(Ints sum) {
    return Ints{FOOTHILL_X86(madd_epi16)(sum.raw, FOOTHILL_X86(set1_epi16)(1))};
  }
};

// vpmaddubsw saturates on full bytes.
using Int8Dot = ShortDot;
inline constexpr bool kInt8WeightsAreUnsigned = false;

#endif

#if defined(__AVX512BF16__)

struct BFloat16Dot {
  static HWY_INLINE Floats add(Floats sum, Floats a, Floats b) {
    return Floats{_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(a.raw),
                                   reinterpret_cast<__m512bh>(b.raw))};
  }
};

#endif

#else

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    const int16x8_t left = vreinterpretq_s16_s32(a.raw), right = vreinterpretq_s16_s32(b.raw);
    return Ints(vaddq_s32(sum.raw, vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                              vmull_high_s16(left, right))));
  }
};

#if defined(__ARM_FEATURE_DOTPROD)

struct ByteDot : WideSums {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return Ints(
        vdotq_s32(sum.raw, vreinterpretq_s8_s32(codes.raw), vreinterpretq_s8_s32(bytes.raw)));
  }
};

using Int8Dot = ByteDot;

#else

// The sum stays in two 16-bit halves.
struct ByteDot {
  static constexpr bool kIsWide = false;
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

#endif

}  // namespace fh::FOOTHILL_ISA
