// AVX2 with FMA and F16C. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kFloatTileRows = 6, kFloatTileVectors = 2;
inline constexpr int kByteTileRows = 4, kByteTileVectors = 2;

// The sum stays in two 16-bit halves, which halves the multiplications. A half may wrap on the
// way, but ends as 16 products of a value within 12 and a byte, which fit.
struct ByteDot {
  static int32_t start(int32_t low, int32_t high) {
    return static_cast<int32_t>((static_cast<uint32_t>(low) & 0xFFFF) | static_cast<uint32_t>(high)
                                                                            << 16);
  }

  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    __m256i result = _mm256_add_epi16(sum.raw, _mm256_maddubs_epi16(codes.raw, bytes.raw));
    asm("" : "+x"(result));  // Otherwise g++ regroups the additions and runs out of registers.
    return Ints{result};
  }

  static HWY_INLINE Ints finish(Ints sum) {
    return Ints{_mm256_madd_epi16(sum.raw, _mm256_set1_epi16(1))};
  }
};

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) { return Floats{_mm256_cvtph_ps(halves.raw)}; }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves{_mm256_cvtps_ph(v.raw, _MM_FROUND_TO_NEAREST_INT)};
  }
};

using BFloat16Dot = void;

HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  const Ints low = hn::InterleaveLower(kInts, a, b), high = hn::InterleaveUpper(kInts, a, b);
  return {hn::ConcatLowerLower(kInts, high, low), hn::ConcatUpperUpper(kInts, high, low)};
}

}  // namespace fh::FOOTHILL_ISA
