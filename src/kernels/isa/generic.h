// Vector types, and fallbacks for what only some instruction sets do natively.
#pragma once

#include <hwy/base.h>

// With sanitizers' checks inlined into every unrolled step, one file takes many minutes to compile.
#if HWY_IS_ASAN
#undef HWY_INLINE
#undef HWY_FLATTEN
#define HWY_INLINE inline
#define HWY_FLATTEN
#endif

// Only Highway's headers are used, and its assertions would need its library.
#if HWY_IS_DEBUG_BUILD
#undef HWY_DASSERT
#define HWY_DASSERT(condition) static_cast<void>(0)
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

namespace fh::FOOTHILL_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr hn::ScalableTag<int16_t> kShorts;
inline constexpr hn::ScalableTag<uint8_t> kBytes;
// One narrow value for each 32-bit lane.
inline constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalves;
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kLaneBytes;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;
using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;
using Halves = hn::Vec<hn::Rebind<uint16_t, hn::ScalableTag<float>>>;

inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints splat(int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE Ints splat(uint32_t value) { return hn::Set(kInts, static_cast<int32_t>(value)); }

template <typename V>
HWY_INLINE Ints as_ints(V v) {
  return hn::BitCast(kInts, v);
}
HWY_INLINE Floats as_floats(Ints v) { return hn::BitCast(kFloats, v); }
HWY_INLINE Floats to_floats(Ints v) { return hn::ConvertTo(kFloats, v); }

template <int kBits>
HWY_INLINE Ints shift_in_zeros(Ints v) {
  return as_ints(hn::ShiftRight<kBits>(hn::BitCast(kWords, v)));
}

HWY_INLINE Ints magnitude_bits(Floats v) { return hn::And(as_ints(v), splat(0x7FFFFFFF)); }

// The low byte of each lane of four vectors, in order.
HWY_INLINE Bytes generic_to_bytes(Ints a, Ints b, Ints c, Ints d) {
  const auto halves = [](Ints low, Ints high) {
    return hn::BitCast(
        kBytes, hn::ConcatEven(kShorts, hn::BitCast(kShorts, high), hn::BitCast(kShorts, low)));
  };
  return hn::ConcatEven(kBytes, halves(c, d), halves(a, b));
}

// IEEE half precision with the bits that the hardware conversions give, NaN payloads included.
struct GenericFloat16 {
  static HWY_INLINE Floats widen(Halves halves) {
    const Ints code = hn::PromoteTo(kInts, halves);
    const Ints magnitude = hn::And(code, splat(0x7FFF));
    const Ints shifted = hn::ShiftLeft<13>(magnitude);
    Ints bits = hn::IfThenElse(hn::Lt(magnitude, splat(0x400)),
                               as_ints(hn::Mul(to_floats(magnitude), splat(0x1p-24F))),
                               hn::Add(shifted, splat(112 << 23)));
    bits = hn::Or(bits, hn::IfThenElseZero(hn::Gt(magnitude, splat(0x7BFF)), splat(0x7F800000)));
    bits = hn::Or(bits, hn::IfThenElseZero(hn::Gt(magnitude, splat(0x7C00)), splat(0x00400000)));
    return as_floats(hn::Or(bits, hn::ShiftLeft<16>(hn::Xor(code, magnitude))));
  }

  static HWY_INLINE Halves narrow(Floats v) {
    const Ints magnitude = magnitude_bits(v);
    const Ints finite = hn::Min(magnitude, as_ints(splat(65536.0F)));
    // Adding a float whose last place is the half's last place rounds to nearest even.
    const Ints exponent = hn::Max(hn::And(finite, splat(0x7F800000)), splat(113 << 23));
    const Ints anchor = hn::Add(exponent, splat(13 << 23));
    const Ints units = hn::Sub(as_ints(hn::Add(as_floats(finite), as_floats(anchor))), anchor);
    Ints code = hn::Add(units, hn::ShiftRight<13>(hn::Sub(exponent, splat(113 << 23))));
    const Ints nan = hn::Or(hn::And(hn::ShiftRight<13>(magnitude), splat(0x3FF)), splat(0x7E00));
    code = hn::IfThenElse(hn::Gt(magnitude, splat(0x7F800000)), nan, code);
    return hn::DemoteTo(kHalves, hn::Or(code, shift_in_zeros<16>(hn::Xor(as_ints(v), magnitude))));
  }
};

}  // namespace fh::FOOTHILL_ISA
