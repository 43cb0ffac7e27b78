// Vector encoding and decoding of the number formats, exact on every instruction set.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

HWY_INLINE auto is_nan(Floats v) { return hn::Gt(magnitude_bits(v), splat(0x7F800000)); }

HWY_INLINE Floats widen_bfloat16(Halves halves) {
  return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kInts, halves)));
}

// The nearest BFLOAT16 in the upper half of each lane; the lower half is junk.
HWY_INLINE Ints round_to_bfloat16(Floats v) {
  const auto bits = hn::BitCast(kWords, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const Ints rounded = as_ints(hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7FFF)));
  return hn::IfThenElse(is_nan(v), hn::Or(as_ints(v), splat(0x00400000)), rounded);
}

HWY_INLINE Floats widen_e8m0(Ints codes) {
  // Code 0 is a subnormal, and code 255 is NaN rather than Inf.
  const Ints bits = hn::ShiftLeft<23>(codes);
  return as_floats(hn::Or(hn::Max(bits, splat(0x00400000)),
                          hn::VecFromMask(kInts, hn::Eq(bits, splat(0x7F800000)))));
}

template <aclDataType kType>
using TypeTag = std::integral_constant<aclDataType, kType>;

// Values first.. of an array of any floating type but DOUBLE.
template <aclDataType kType, typename Lanes = Whole>
HWY_INLINE Floats load_floats(const void* array, int64_t first, Lanes lanes = {}) {
  const auto* bytes = static_cast<const uint8_t*>(array);
  if constexpr (kType == ACL_FLOAT) {
    return load(kFloats, bytes + first * 4, lanes);
  } else if constexpr (kType == ACL_FLOAT16) {
    return Float16::widen(load(kHalves, bytes + first * 2, lanes));
  } else if constexpr (kType == ACL_BF16) {
    return widen_bfloat16(load(kHalves, bytes + first * 2, lanes));
  } else if constexpr (kType == ACL_FLOAT8_E8M0) {
    return widen_e8m0(load_codes<8>(bytes, first, lanes));
  } else if constexpr (is_fp4(kType)) {
    alignas(16) static constexpr ByteTable kQuarters = nibble_table<kType>(4, 0);
    const Ints codes = load_codes<4>(bytes, first, lanes);
    const Floats magnitude =
        hn::Mul(to_floats(look_up(load_table(kQuarters), hn::And(codes, splat(7)))), splat(0.25F));
    return as_floats(hn::Or(as_ints(magnitude), hn::ShiftLeft<28>(hn::And(codes, splat(8)))));
  } else {
    return hn::GatherIndex(kFloats, kValues<kType>.data(), load_codes<8>(bytes, first, lanes));
  }
}

// For FLOAT, FLOAT16 and BFLOAT16.
template <aclDataType kType, typename Lanes = Whole>
HWY_INLINE void store_floats(Floats v, void* array, int64_t first, Lanes lanes = {}) {
  uint8_t* to = static_cast<uint8_t*>(array) + first * (bits_of(kType) / 8);
  if constexpr (kType == ACL_FLOAT) {
    store(v, to, lanes);
  } else if constexpr (kType == ACL_FLOAT16) {
    store(Float16::narrow(v), to, lanes);
  } else {
    store(hn::DemoteTo(kHalves, shift_in_zeros<16>(round_to_bfloat16(v))), to, lanes);
  }
}

// Calls use(TypeTag) for whichever of kTypes is `type`. False if none is.
template <aclDataType... kTypes, typename Use>
HWY_INLINE bool with_type(aclDataType type, const Use& use) {
  return ((type == kTypes && (use(TypeTag<kTypes>()), true)) || ...);
}

// A plain cast overflows to Inf or NaN where the format has them; a quantizer never does.
enum class Overflow { kPlainCast, kSaturate };

template <int kCodeBits>
struct IntegerEncoder {
  static constexpr bool kSigned = true;
  static constexpr int kBits = kCodeBits;

  HWY_INLINE Ints operator()(Floats v) const {
    constexpr float kLimit = 1 << (kBits - 1);
    const Floats clamped =
        hn::Min(hn::Max(hn::IfThenElseZero(hn::Eq(v, v), v), splat(-kLimit)), splat(kLimit - 1));
    // The sum's last place is 1, so the addition rounds and leaves the integer in the low bits.
    const Floats anchor = splat(0x1.8p23F);
    return hn::Sub(as_ints(hn::Add(clamped, anchor)), as_ints(anchor));
  }
};

template <int kCodeBits, bool kNearestEven>
class MinifloatEncoder {
 public:
  static constexpr bool kSigned = false;
  static constexpr int kBits = kCodeBits;

  MinifloatEncoder(const Minifloat& format, RoundMode mode, Overflow overflow)
      : mantissa_bits_(format.mantissa_bits),
        ceiling_(as_ints(splat(power_of_two(format.largest_exponent() + 1)))),
        lowest_exponent_(splat((128 - format.bias) << 23)),
        top_code_(
            splat(overflow == Overflow::kSaturate ? format.largest_code : format.overflow_code)),
        nan_code_(splat(overflow == Overflow::kSaturate ? 0U : format.nan_code)),
        positive_threshold_(splat(threshold(mode, RoundMode::kCeil))),
        negative_threshold_(splat(threshold(mode, RoundMode::kFloor))) {}

  HWY_INLINE Ints operator()(Floats v) const {
    const Ints magnitude = hn::Min(magnitude_bits(v), ceiling_);
    const Ints exponent = hn::Max(hn::And(magnitude, splat(0x7F800000)), lowest_exponent_);
    const Ints first_code =
        hn::ShiftRightSame(hn::Sub(exponent, lowest_exponent_), 23 - mantissa_bits_);
    const Ints code =
        hn::Min(hn::Add(first_code, last_places(v, as_floats(magnitude), exponent)), top_code_);
    const Ints sign = hn::And(shift_in_zeros<32 - kBits>(as_ints(v)), splat(1 << (kBits - 1)));
    return hn::IfThenElse(is_nan(v), nan_code_, hn::Or(code, sign));
  }

 private:
  // The fraction of a last place from which a magnitude rounds up.
  static float threshold(RoundMode mode, RoundMode outward) {
    return mode == RoundMode::kRound ? 0.5F
           : mode == outward         ? std::numeric_limits<float>::denorm_min()
                                     : 1;
  }

  // The magnitude as a whole number of the format's last places at this exponent.
  HWY_INLINE Ints last_places(Floats v, Floats magnitude, Ints exponent) const {
    if constexpr (kNearestEven) {
      const Ints anchor = hn::Add(exponent, splat((23 - mantissa_bits_) << 23));
      return hn::Sub(as_ints(hn::Add(magnitude, as_floats(anchor))), anchor);
    } else {
      const auto inverse =
          hn::Sub(hn::Set(kWords, (254U + mantissa_bits_) << 23), hn::BitCast(kWords, exponent));
      const Floats exact = hn::Mul(magnitude, hn::BitCast(kFloats, inverse));
      const Ints whole = hn::ConvertTo(kInts, exact);
      const Floats limit =
          hn::IfThenElse(hn::Lt(v, splat(0.0F)), negative_threshold_, positive_threshold_);
      return hn::Sub(whole, as_ints(hn::VecFromMask(
                                kFloats, hn::Ge(hn::Sub(exact, to_floats(whole)), limit))));
    }
  }

  int mantissa_bits_;
  Ints ceiling_, lowest_exponent_, top_code_, nan_code_;
  Floats positive_threshold_, negative_threshold_;
};

// Nearest, ties away from zero.
class HiFloat8Encoder {
 public:
  static constexpr bool kSigned = false;
  static constexpr int kBits = 8;

  explicit HiFloat8Encoder(Overflow overflow)
      : ceiling_(as_ints(splat(hifloat8::kLargest * (overflow == Overflow::kSaturate ? 1 : 1.5F)))),
        nan_code_(splat(overflow == Overflow::kSaturate ? 0U : hifloat8::kNanCode)) {}

  HWY_INLINE Ints operator()(Floats v) const {
    const Ints magnitude = hn::Min(magnitude_bits(v), ceiling_);
    const Ints distance = hn::Abs(exponent_of(magnitude));
    const auto beyond = [&](int limit) {
      return hn::VecFromMask(kInts, hn::Gt(distance, splat(limit)));
    };
    const Ints dropped = hn::Sub(hn::Sub(hn::Sub(splat(20), beyond(3)), beyond(7)), beyond(15));
    const Ints rounded = hn::Add(magnitude, hn::ShiftRight<1>(hn::Shl(splat(1), dropped)));
    const Ints fraction = hn::Shr(hn::And(rounded, splat(0x7FFFFF)), dropped);

    const Ints exponent = exponent_of(rounded);
    const Ints index = hn::And(hn::Abs(exponent), splat(15));
    const Ints first =
        hn::IfThenElse(hn::Lt(exponent, splat(0)), look_up(load_table(kBelowOne), index),
                       look_up(load_table(kFromOne), index));
    Ints code = hn::Add(hn::And(first, splat(0xFF)), fraction);
    code = hn::IfThenElse(hn::Lt(exponent, splat(-15)),
                          hn::Max(hn::Add(exponent, splat(23)), splat(1)), code);
    code = hn::Or(code, hn::And(shift_in_zeros<24>(as_ints(v)), splat(0x80)));
    code = hn::IfThenZeroElse(hn::Lt(magnitude, as_ints(splat(0x1p-23F))), code);
    return hn::IfThenElse(is_nan(v), nan_code_, code);
  }

 private:
  static HWY_INLINE Ints exponent_of(Ints magnitude) {
    return hn::Sub(hn::ShiftRight<23>(magnitude), splat(127));
  }

  static constexpr auto kFirstCodes = [](int sign) {
    ByteTable table{};
    for (int distance = 0; distance < 16; ++distance)
      table[distance] = static_cast<uint8_t>(hifloat8::first_code(sign * distance));
    return table;
  };
  alignas(16) static constexpr ByteTable kFromOne = kFirstCodes(1);
  alignas(16) static constexpr ByteTable kBelowOne = kFirstCodes(-1);

  Ints ceiling_, nan_code_;
};

// Encodes value_at(first, lanes) for each vector of a run.
template <typename Encoder, typename ValueAt>
HWY_INLINE void encode_run(const Encoder& encode, int64_t count, uint8_t* codes,
                           const ValueAt& value_at) {
  write_codes<Encoder::kBits, Encoder::kSigned>(
      count, codes, [&](int64_t i, auto lanes) { return encode(value_at(i, lanes)); });
}

// Calls use(encoder) for an FP8 or FP4 type. Only FP4 has a choice of mode.
template <typename Use>
HWY_INLINE void with_minifloat_encoder(aclDataType type, RoundMode mode, Overflow overflow,
                                       const Use& use) {
  if (!is_nibble(type)) return use(MinifloatEncoder<8, true>(minifloat_of(type), mode, overflow));
  if (mode == RoundMode::kRint)
    return use(MinifloatEncoder<4, true>(minifloat_of(type), mode, overflow));
  use(MinifloatEncoder<4, false>(minifloat_of(type), mode, overflow));
}

// The same for those, HIFLOAT8, INT8 and INT4.
template <typename Use>
HWY_INLINE void with_encoder(aclDataType type, RoundMode mode, Overflow overflow, const Use& use) {
  if (type == ACL_INT8) return use(IntegerEncoder<8>());
  if (type == ACL_INT4) return use(IntegerEncoder<4>());
  if (type == ACL_HIFLOAT8) return use(HiFloat8Encoder(overflow));
  with_minifloat_encoder(type, mode, overflow, use);
}

}  // namespace fh::FOOTHILL_ISA
