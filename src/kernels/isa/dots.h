// The dot-product instructions that a tier's flags allow. Each adds a few products to every lane.
//
// FloatDot     One product of floats.
// ShortDot     Two products of signed 16-bit values, wrapping.
// ByteDot      Four products of a code, 0..24, and a signed byte, each within 2047. The sum starts
// as
//              zero and takes at most eight steps. Unless it kIsWide, it is in the instruction's
//              own form until finish().
// Int8Dot      Four products of full bytes, or two 16-bit ones where it is ShortDot.
// BFloat16Dot  Two products of BFLOAT16 values, on the tiers that have it.
//
// Some also have add_lane(), which takes one lane of its last operand for all.
#pragma once

#include FOOTHILL_ISA_HEADER

namespace fh::FOOTHILL_ISA {

struct FloatDot {
  static HWY_INLINE Floats add(Floats sum, Floats a, Floats b) { return hn::MulAdd(a, b, sum); }
#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_EMU128
  template <int kLane>
  static HWY_INLINE Floats add_lane(Floats sum, Floats a, Floats b) {
    return Floats(vfmaq_laneq_f32(sum.raw, a.raw, b.raw, kLane));
  }
#endif
};

struct WideSums {
  static constexpr bool kIsWide = true;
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

// Stops g++ from regrouping a chain of integer additions, which makes it run out of registers.
HWY_INLINE Ints in_order(Ints sum) {
  asm("" : "+v"(sum.raw));
  return sum;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

// In assembly, since g++ 12 copies or spills the sum around each of these intrinsics.
#if defined(__AVX512VNNI__)
#define FOOTHILL_VNNI(name, sum, a, b) asm(name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define FOOTHILL_VNNI(name, sum, a, b) \
  asm("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    FOOTHILL_VNNI("vpdpwssd", sum.raw, a.raw, b.raw);
    return sum;
  }
};

struct ByteDot : WideSums {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    FOOTHILL_VNNI("vpdpbusd", sum.raw, codes.raw, bytes.raw);
    return sum;
  }
};

using Int8Dot = ByteDot;
inline constexpr bool kInt8WeightsAreUnsigned = true;

#else

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    return in_order(hn::Add(sum, Ints{FOOTHILL_X86(madd_epi16)(a.raw, b.raw)}));
  }
};

// The sum stays in two 16-bit halves, which halves the multiplications.
struct ByteDot {
  static constexpr bool kIsWide = false;
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    const auto pairs = FOOTHILL_X86(maddubs_epi16)(codes.raw, bytes.raw);
    return in_order(Ints{FOOTHILL_X86(add_epi16)(sum.raw, pairs)});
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

// A tile splits each operand into its even and odd values once, for all the sums that use it.
struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    const int32x4_t even = vmlal_s16(sum.raw, vmovn_s32(a.raw), vmovn_s32(b.raw));
    return Ints(vmlal_s16(even, vshrn_n_s32(a.raw, 16), vshrn_n_s32(b.raw, 16)));
  }
  template <int kLane>
  static HWY_INLINE Ints add_lane(Ints sum, Ints a, Ints b) {
    const int16x8_t pairs = vreinterpretq_s16_s32(b.raw);
    const int32x4_t even = vmlal_laneq_s16(sum.raw, vmovn_s32(a.raw), pairs, 2 * kLane);
    return Ints(vmlal_laneq_s16(even, vshrn_n_s32(a.raw, 16), pairs, 2 * kLane + 1));
  }
};

#if defined(__ARM_FEATURE_DOTPROD)

struct ByteDot : WideSums {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return Ints(
        vdotq_s32(sum.raw, vreinterpretq_s8_s32(codes.raw), vreinterpretq_s8_s32(bytes.raw)));
  }
  template <int kLane>
  static HWY_INLINE Ints add_lane(Ints sum, Ints codes, Ints bytes) {
    return Ints(vdotq_laneq_s32(sum.raw, vreinterpretq_s8_s32(codes.raw),
                                vreinterpretq_s8_s32(bytes.raw), kLane));
  }
};

using Int8Dot = ByteDot;

#else

// The sum stays in two 16-bit halves.
struct ByteDot {
  static constexpr bool kIsWide = false;
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    const int16x8_t a = vreinterpretq_s16_s32(codes.raw), b = vreinterpretq_s16_s32(bytes.raw);
    const int16x8_t even = vmlal_s8(vreinterpretq_s16_s32(sum.raw), vmovn_s16(a), vmovn_s16(b));
    return Ints(vreinterpretq_s32_s16(vmlal_s8(even, vshrn_n_s16(a, 8), vshrn_n_s16(b, 8))));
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
