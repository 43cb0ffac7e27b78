// Vector encoding and decoding of the number formats, exact on every instruction set.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

HWY_INLINE auto is_nan(Floats v) { return hn::Gt(magnitude_bits(v), splat(0x7F800000)); }

HWY_INLINE Floats widen_bfloat16(Halves halves) {
#if HWY_TARGET == HWY_AVX2
  // A load fills both pieces at no cost, and one shuffle then takes the place of two steps.
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<uint32_t, kLanes> order{};
    for (uint32_t lane = 0; lane < kLanes; ++lane) order[lane] = 0x01008080 + 0x02020000 * lane;
    return order;
  }();
  const Bytes twice{_mm256_broadcastsi128_si256(halves.raw)};
  return hn::BitCast(kFloats, hn::TableLookupBytesOr0(twice, load(kBytes, kOrder.data())));
#else
  return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kInts, halves)));
#endif
}

// The nearest BFLOAT16 in the upper half of each lane; the lower half is junk.
HWY_INLINE Ints round_to_bfloat16(Floats v) {
  const auto bits = hn::BitCast(kWords, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  return hn::IfThenElse(is_nan(v), hn::Or(as_ints(v), splat(0x00400000)),
                        as_ints(hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7FFF))));
}

HWY_INLINE Floats widen_e8m0(Ints codes) {
  // Code 0 is a subnormal, and code 255 is NaN rather than Inf.
  const Ints bits = hn::ShiftLeft<23>(codes);
  return as_floats(hn::Or(hn::Max(bits, splat(0x00400000)),
                          hn::VecFromMask(kInts, hn::Eq(bits, splat(0x7F800000)))));
}

// The scales of 64-bit QuantParam words.
HWY_INLINE Floats load_word_scales(const uint8_t* words, int64_t first) {
  const Ints low = hn::ConcatEven(kInts, load(kInts, words + (first + kLanes / 2) * 8),
                                  load(kInts, words + first * 8));
  return as_floats(hn::And(low, splat(QuantParam::kScaleBits)));
}

// Raising a tiny divisor and its dividends alike changes no quotient, and spares the divider
// subnormal operands, over which it takes many times longer.
inline constexpr float kRaise = 0x1p64F;
constexpr bool is_tiny(float divisor) { return divisor > -1 / kRaise && divisor < 1 / kRaise; }

// v * kRaise, with no arithmetic on a subnormal value.
HWY_INLINE Floats raised(Floats v) {
  const auto subnormal = hn::RebindMask(kFloats, hn::Lt(magnitude_bits(v), splat(1 << 23)));
  const Floats small = hn::Mul(to_floats(magnitude_bits(v)), splat(kRaise * 0x1p-149F));
  // A compiler would drop a selection here, as the one below makes it idle.
  const Floats large =
      hn::Mul(as_floats(hn::Max(magnitude_bits(v), splat(1 << 23))), splat(kRaise));
  return hn::CopySignToAbs(hn::IfThenElse(subnormal, small, large), v);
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
  } else if constexpr (kType == ACL_FLOAT8_E5M2) {
    // The upper byte of a FLOAT16.
    return Float16::widen(
        hn::ShiftLeft<8>(hn::PromoteTo(kHalves, load(kLaneBytes, bytes + first, lanes))));
  } else if constexpr (kType == ACL_FLOAT8_E4M3FN) {
    // Moved to a FLOAT16's places, the fields give 1/256 of the value.
    const Halves codes = hn::PromoteTo(kHalves, load(kLaneBytes, bytes + first, lanes));
    const Halves magnitude = hn::And(codes, hn::Set(kHalves, 0x7F));
    const Halves fields = hn::IfThenElse(hn::Eq(magnitude, hn::Set(kHalves, 0x7F)),
                                         hn::Set(kHalves, 0x7E00), hn::ShiftLeft<7>(magnitude));
    return hn::Mul(Float16::widen(hn::Or(fields, hn::ShiftLeft<8>(hn::Xor(codes, magnitude)))),
                   splat(256.0F));
  } else if constexpr (is_fp4(kType)) {
    alignas(16) static constexpr ByteTable kQuarters = nibble_table<kType>(4, 0);
    const Ints codes = load_codes<4>(bytes, first, lanes);
    const Floats magnitude =
        hn::Mul(to_floats(look_up(load_table(kQuarters), hn::And(codes, splat(7)))), splat(0.25F));
    return as_floats(hn::Or(as_ints(magnitude), hn::ShiftLeft<28>(hn::And(codes, splat(8)))));
  } else {
    static_assert(bits_of(kType) == 8);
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
    static_assert(kType == ACL_BF16);
    store(hn::DemoteTo(kHalves, shift_in_zeros<16>(round_to_bfloat16(v))), to, lanes);
  }
}

// Calls use(TypeTag) for whichever of kSet is `type`. False if none is.
template <const TypeSet& kSet, size_t kIndex = 0, typename Use>
[[nodiscard]] HWY_INLINE bool with_type(aclDataType type, const Use& use) {
  if constexpr (kIndex == kSet.size()) {
    return false;
  } else {
    constexpr aclDataType kType = kSet.begin()[kIndex];
    if (type != kType) return with_type<kSet, kIndex + 1>(type, use);
    use(TypeTag<kType>());
    return true;
  }
}

// The same where one of them must be.
template <const TypeSet& kSet, typename Use>
HWY_INLINE void for_type(aclDataType type, const Use& use) {
  if (!with_type<kSet>(type, use)) report_unhandled(type);
}

// A plain cast overflows to Inf or NaN where the format has them; a quantizer never does.
enum class Overflow { kPlainCast, kSaturate };

// kInRange is for values that need no care for NaN or overflow.
template <int kCodeBits, bool kInRange = false>
struct IntegerEncoder {
  static constexpr bool kSigned = true;
  static constexpr int kBits = kCodeBits;

  HWY_INLINE Ints operator()(Floats v) const {
    constexpr float kLimit = 1 << (kBits - 1);
    if constexpr (!kInRange)
      v = hn::Min(hn::IfThenElseZero(hn::Eq(v, v), hn::Max(v, splat(-kLimit))), splat(kLimit - 1));
    return nearest_ints(v);
  }
};

template <int kCodeBits, bool kNearestEven, bool kInRange = false>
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
    const Ints magnitude = kInRange ? magnitude_bits(v) : hn::Min(magnitude_bits(v), ceiling_);
    const Ints exponent = hn::Max(hn::And(magnitude, splat(0x7F800000)), lowest_exponent_);
    const Ints first_code =
        hn::ShiftRightSame(hn::Sub(exponent, lowest_exponent_), 23 - mantissa_bits_);
    const Ints code = hn::Add(first_code, last_places(v, as_floats(magnitude), exponent));
    const Ints sign = hn::And(shift_in_zeros<32 - kBits>(as_ints(v)), splat(1 << (kBits - 1)));
    if constexpr (kInRange) return hn::Or(code, sign);
    return hn::IfThenElse(is_nan(v), nan_code_, hn::Or(hn::Min(code, top_code_), sign));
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

// Nearest, ties away from zero. That depends only on a float's upper bits, so it works on bytes.
class HiFloat8Encoder {
 public:
  explicit HiFloat8Encoder(Overflow overflow)
      : top_code_(bytes(hifloat8::kInfinityCode - (overflow == Overflow::kSaturate ? 1 : 0))),
        nan_code_(bytes(overflow == Overflow::kSaturate ? 0 : hifloat8::kNanCode)) {}

  HWY_INLINE Bytes operator()(std::array<Floats, 4> v) const {
    // A NaN becomes all ones, since its payload may lie in the lower half.
    const auto upper_halves = [](Floats first, Floats second) {
      const auto marked = [](Floats x) {
        return hn::BitCast(kShorts, hn::Or(as_ints(x), hn::VecFromMask(kInts, is_nan(x))));
      };
      return hn::BitCast(kBytes, hn::ConcatOdd(kShorts, marked(second), marked(first)));
    };
    const Bytes first = upper_halves(v[0], v[1]), second = upper_halves(v[2], v[3]);
    const Signed high = hn::BitCast(kSigned, hn::ConcatOdd(kBytes, second, first)),
                 low = hn::BitCast(kSigned, hn::ConcatEven(kBytes, second, first));
    const Bytes field =
        hn::BitCast(kBytes, hn::Sub(hn::Add(high, high), ones(hn::Lt(low, bytes(0)))));
    const Signed exponent =
        hn::Sub(hn::BitCast(kSigned, hn::Min(field, hn::Set(kBytes, 127 + 16))), bytes(127));

    const Signed four_bits = hn::And(shifted<3>(low), bytes(15));
    const Signed magnitude = encode_magnitude(exponent, four_bits);
    const Signed code = hn::IfThenZeroElse(hn::Lt(exponent, bytes(-23)),
                                           hn::Or(magnitude, hn::And(high, bytes(0x80))));
    return hn::BitCast(kBytes,
                       hn::IfThenElse(hn::Eq(hn::And(high, low), bytes(-1)), nan_code_, code));
  }

 private:
  static constexpr hn::ScalableTag<int8_t> kSigned{};
  using Signed = hn::Vec<hn::ScalableTag<int8_t>>;

  static HWY_INLINE Signed bytes(int value) { return hn::Set(kSigned, static_cast<int8_t>(value)); }
  static HWY_INLINE Signed ones(hn::Mask<hn::ScalableTag<int8_t>> mask) {
    return hn::VecFromMask(kSigned, mask);
  }
  // The neighbouring byte's bits come in at the top.
  template <int kBits>
  static HWY_INLINE Signed shifted(Signed v) {
    return hn::BitCast(kSigned, hn::ShiftRight<kBits>(hn::BitCast(kShorts, v)));
  }
  static HWY_INLINE Signed entry(const ByteTable& table, Signed index) {
    return hn::BitCast(kSigned,
                       hn::TableLookupBytes(load_table(table), hn::BitCast(kBytes, index)));
  }

  HWY_INLINE Signed encode_magnitude(Signed unrounded, Signed four_bits) const {
    const Signed half = hn::IfThenElse(hn::Lt(unrounded, bytes(-15)), bytes(8),
                                       entry(kHalfStep, hn::Min(hn::Abs(unrounded), bytes(15))));
    const Signed rounded = hn::Add(four_bits, half);
    const Signed exponent = hn::Sub(unrounded, ones(hn::Gt(rounded, bytes(15))));
    const Signed distance = hn::Min(hn::Abs(exponent), bytes(15));
    const Signed fraction = hn::IfThenElse(
        hn::Gt(distance, bytes(7)), hn::And(shifted<3>(rounded), bytes(1)),
        hn::IfThenElse(hn::Gt(distance, bytes(3)), hn::And(shifted<2>(rounded), bytes(3)),
                       hn::And(shifted<1>(rounded), bytes(7))));
    const Signed code =
        hn::Add(fraction, hn::IfThenElse(hn::Lt(exponent, bytes(0)), entry(kBelowOne, distance),
                                         entry(kFromOne, distance)));
    const auto overflows =
        hn::Or(hn::Gt(exponent, bytes(15)), hn::Eq(code, bytes(hifloat8::kInfinityCode)));
    return hn::IfThenElse(hn::Lt(exponent, bytes(-15)),
                          hn::Max(hn::Add(exponent, bytes(23)), bytes(1)),
                          hn::IfThenElse(overflows, top_code_, code));
  }

  // By the exponent's distance from 0.
  static constexpr auto kByDistance = [](auto value_at) {
    ByteTable table{};
    for (int distance = 0; distance < 16; ++distance)
      table[distance] = static_cast<uint8_t>(value_at(distance));
    return table;
  };
  alignas(16) static constexpr ByteTable kFromOne = kByDistance(hifloat8::first_code);
  alignas(16) static constexpr ByteTable kBelowOne = kByDistance([](int distance) {
    return hifloat8::first_code(-distance);
  });
  alignas(16) static constexpr ByteTable kHalfStep = kByDistance([](int distance) {
    return 8 >> hifloat8::mantissa_bits(distance);
  });

  Signed top_code_, nan_code_;
};

// Encodes value_at(first, lanes) for each vector of a run.
template <typename Encoder, typename ValueAt>
HWY_INLINE void encode_run(const Encoder& encode, int64_t count, uint8_t* codes,
                           const ValueAt& value_at, bool past_cache = false) {
  write_codes<Encoder::kBits, Encoder::kSigned>(
      count, codes, [&](int64_t i, auto lanes) { return encode(value_at(i, lanes)); }, past_cache);
}

template <typename ValueAt>
HWY_INLINE void encode_run(const HiFloat8Encoder& encode, int64_t count, uint8_t* codes,
                           const ValueAt& value_at) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto at = [&](int v) { return value_at(i + v * kLanes, Whole()); };
    store(encode({at(0), at(1), at(2), at(3)}), codes + i);
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    const Floats v = value_at(i, lanes);
    store(encode({v, v, v, v}), codes + i, lanes);
  }
}

// Calls use(encoder) for an FP8 or FP4 type. Only FP4 has a choice of mode.
template <typename Use>
HWY_INLINE void with_minifloat_encoder(aclDataType type, RoundMode mode, Overflow overflow,
                                       const Use& use) {
  if (is_fp8(type)) return use(MinifloatEncoder<8, true>(minifloat_of(type), mode, overflow));
  if (!is_fp4(type)) return report_unhandled(type);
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
