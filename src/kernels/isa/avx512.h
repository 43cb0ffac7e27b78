// AVX-512. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kRegisters = 32;
inline constexpr int kTileRows = 6, kTileVectors = 4;
inline constexpr int kScaledTileRows = 6;

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) { return Floats{_mm512_cvtph_ps(halves.raw)}; }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves{_mm512_cvtps_ph(v.raw, _MM_FROUND_TO_NEAREST_INT)};
  }
};

HWY_INLINE Ints nearest_ints(Floats v) { return Ints{_mm512_cvtps_epi32(v.raw)}; }

template <bool kSigned>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  const __m512i low = _mm512_packs_epi32(a.raw, b.raw), high = _mm512_packs_epi32(c.raw, d.raw);
  const __m512i bytes = kSigned ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return Bytes{_mm512_permutexvar_epi32(order, bytes)};
}

HWY_INLINE Bytes saturate_to_bytes(Shorts a, Shorts b) {
  return Bytes{_mm512_packs_epi16(a.raw, b.raw)};
}

HWY_INLINE std::array<Ints, 2> zip(Ints a, Ints b) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  return {Ints{_mm512_permutex2var_epi32(a.raw, low, b.raw)},
          Ints{_mm512_permutex2var_epi32(a.raw, high, b.raw)}};
}

// Only this width has these four.

// The low four bits of each index pick one of the table's words.
HWY_INLINE Ints permute_words(Ints table, Ints indices) {
  return Ints{_mm512_permutexvar_epi32(indices.raw, table.raw)};
}

// Each index picks one of the words of both vectors.
HWY_INLINE Ints permute_words(Ints low, Ints high, Ints indices) {
  return Ints{_mm512_permutex2var_epi32(low.raw, indices.raw, high.raw)};
}

// The low five bits of each index pick one of the table's 16-bit values.
HWY_INLINE Ints permute_shorts(Ints table, Ints indices) {
  return Ints{_mm512_permutexvar_epi16(indices.raw, table.raw)};
}

// v * 2^floor(exponent).
HWY_INLINE Floats scale_by_power(Floats v, Floats exponent) {
  return Floats{_mm512_scalef_ps(v.raw, exponent.raw)};
}

}  // namespace fh::FOOTHILL_ISA
