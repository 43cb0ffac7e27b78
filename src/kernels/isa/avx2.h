// AVX2 with FMA and F16C. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kRegisters = 16;
inline constexpr int kTileRows = 6, kTileVectors = 2;
inline constexpr int kScaledTileRows = 6;

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) { return Floats{_mm256_cvtph_ps(halves.raw)}; }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves{_mm256_cvtps_ph(v.raw, _MM_FROUND_TO_NEAREST_INT)};
  }
};

HWY_INLINE Ints nearest_ints(Floats v) { return Ints{_mm256_cvtps_epi32(v.raw)}; }

template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  const __m256i low = _mm256_packs_epi32(a.raw, b.raw), high = _mm256_packs_epi32(c.raw, d.raw);
  const __m256i bytes = kSigned ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  return Bytes{_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
}

HWY_INLINE Bytes saturate_to_bytes(Shorts a, Shorts b) {
  return Bytes{_mm256_packs_epi16(a.raw, b.raw)};
}

HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  const Ints low = hn::InterleaveLower(kInts, a, b), high = hn::InterleaveUpper(kInts, a, b);
  return {hn::ConcatLowerLower(kInts, high, low), hn::ConcatUpperUpper(kInts, high, low)};
}

}  // namespace fh::FOOTHILL_ISA
