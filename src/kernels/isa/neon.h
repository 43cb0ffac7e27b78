// NEON. portable.h describes each item.
#pragma once

#include "kernels/isa/generic.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kRegisters = 32;
inline constexpr int kTileRows = 4, kTileVectors = 4;
inline constexpr int kScaledTileRows = 5;

struct Float16 {
  static HWY_INLINE Floats widen(Halves halves) {
    return Floats(vcvt_f32_f16(vreinterpret_f16_u16(halves.raw)));
  }
  static HWY_INLINE Halves narrow(Floats v) {
    return Halves(vreinterpret_u16_f16(vcvt_f16_f32(v.raw)));
  }
};

HWY_INLINE Ints nearest_ints(Floats v) { return Ints(vcvtnq_s32_f32(v.raw)); }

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
