// AVX2 with FMA and F16C. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kTileRows = 6, kTileVectors = 2;
inline constexpr int kInt8TileRows = 6;
inline constexpr int kByteTileRows = 6, kByteTileVectors = 2;

// Stops g++ from regrouping a chain of integer additions, which makes it run out of registers.
HWY_INLINE Ints in_order(__m256i sum) {
  asm("" : "+x"(sum));
  return Ints{sum};
}

struct ShortDot {
  static HWY_INLINE Ints add(Ints sum, Ints a, Ints b) {
    return in_order(_mm256_add_epi32(sum.raw, _mm256_madd_epi16(a.raw, b.raw)));
  }
};

// The sum stays in two 16-bit halves, which halves the multiplications.
struct ByteDot {
  static HWY_INLINE Ints add(Ints sum, Ints codes, Ints bytes) {
    return in_order(_mm256_add_epi16(sum.raw, _mm256_maddubs_epi16(codes.raw, bytes.raw)));
  }
  static HWY_INLINE Ints join(Ints a, Ints b) { return Ints{_mm256_add_epi16(a.raw, b.raw)}; }
  static HWY_INLINE Ints finish(Ints sum) {
    return Ints{_mm256_madd_epi16(sum.raw, _mm256_set1_epi16(1))};
  }
};

// vpmaddubsw saturates on full bytes.
using Int8Dot = ShortDot;
inline constexpr bool kInt8WeightsAreUnsigned = false;

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) { return Floats{_mm256_cvtph_ps(halves.raw)}; }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves{_mm256_cvtps_ph(v.raw, _MM_FROUND_TO_NEAREST_INT)};
  }
};

using BFloat16Dot = void;

template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  const __m256i low = _mm256_packs_epi32(a.raw, b.raw), high = _mm256_packs_epi32(c.raw, d.raw);
  const __m256i bytes = kSigned ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  return Bytes{_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
}

HWY_INLINE Bytes saturate_to_bytes(Shorts a, Shorts b) {
  return Bytes{_mm256_permute4x64_epi64(_mm256_packs_epi16(a.raw, b.raw), 0xD8)};
}

HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  const Ints low = hn::InterleaveLower(kInts, a, b), high = hn::InterleaveUpper(kInts, a, b);
  return {hn::ConcatLowerLower(kInts, high, low), hn::ConcatUpperUpper(kInts, high, low)};
}

}  // namespace fh::FOOTHILL_ISA
