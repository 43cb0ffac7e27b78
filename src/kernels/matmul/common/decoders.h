// Turns a quad of weight codes into four vectors of floats.
#pragma once

#include "kernels/matmul/common/reader.h"

namespace fh::FOOTHILL_ISA {

// E2M1 values are doubled to make them integers; the unit undoes that.
constexpr float unit_of(aclDataType type) { return type == ACL_FLOAT4_E2M1 ? 0.5F : 1; }

alignas(16) inline constexpr ByteTable kSignedInt4 = nibble_table<ACL_INT4>(1, 0);
alignas(16) inline constexpr ByteTable kSignedE2M1 = nibble_table<ACL_FLOAT4_E2M1>(2, 0);
constexpr const ByteTable& signed_bytes_of(aclDataType type) {
  return type == ACL_INT4 ? kSignedInt4 : kSignedE2M1;
}

// The unsigned side of ByteDot: doubled E2M1 values, raised by this much.
inline constexpr int kE2M1Lift = 12;
alignas(16) inline constexpr ByteTable kLiftedE2M1 = nibble_table<ACL_FLOAT4_E2M1>(2, kE2M1Lift);

struct SignedByteDecoder {
  HWY_INLINE std::array<Floats, 4> operator()(Ints quad) const {
    return {to_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(quad))),
            to_floats(hn::ShiftRight<24>(hn::ShiftLeft<16>(quad))),
            to_floats(hn::ShiftRight<24>(hn::ShiftLeft<8>(quad))),
            to_floats(hn::ShiftRight<24>(quad))};
  }
};

// Every 8-bit float is a BFLOAT16 value. `even` has those of each quad's codes 0 and 2.
HWY_INLINE std::array<Floats, 4> widen_bfloat16_pairs(Ints even, Ints odd) {
  const Ints upper = splat(0xFFFF0000);
  return {as_floats(hn::ShiftLeft<16>(even)), as_floats(hn::ShiftLeft<16>(odd)),
          as_floats(hn::And(even, upper)), as_floats(hn::And(odd, upper))};
}

HWY_INLINE std::array<Floats, 4> join_bfloat16_bytes(Bytes high, Bytes low) {
  const Ints odd_bytes = splat(0xFF00FF00);
  return widen_bfloat16_pairs(hn::Or(hn::And(hn::ShiftLeft<8>(as_ints(high)), odd_bytes),
                                     hn::AndNot(odd_bytes, as_ints(low))),
                              hn::Or(hn::And(as_ints(high), odd_bytes),
                                     hn::AndNot(odd_bytes, hn::ShiftRight<8>(as_ints(low)))));
}

struct alignas(16) BytePatch {
  ByteTable high, low;

  constexpr void set(size_t index, uint32_t float_bits) {
    high[index] = static_cast<uint8_t>(float_bits >> 24);
    low[index] = static_cast<uint8_t>(float_bits >> 16);
  }

  // Flips the entry's bits where the index, read modulo 16, has its top bit clear.
  HWY_INLINE void apply(Bytes index, Bytes& high_bytes, Bytes& low_bytes) const {
#if !defined(__AVX2__)  // Its shuffle ignores bits 4 to 6 by itself.
    index = hn::And(index, hn::Set(kBytes, 0x8F));
#endif
    high_bytes = hn::Xor(high_bytes, hn::TableLookupBytesOr0(load_table(high), index));
    low_bytes = hn::Xor(low_bytes, hn::TableLookupBytesOr0(load_table(low), index));
  }
};

// Shifts and rebiases each code as if it were normal, then patches the few at either end.
template <aclDataType kType>
class Float8Decoder {
 public:
  HWY_INLINE std::array<Floats, 4> operator()(Ints quad) const {
    const Bytes codes = hn::BitCast(kBytes, quad), sign = hn::Set(kBytes, 0x80);
    const Bytes magnitude = hn::AndNot(sign, codes);
    Bytes high =
        hn::Or(hn::Add(hn::ShiftRight<kMantissa + 1>(magnitude), hn::Set(kBytes, kRebias / 2)),
               hn::And(codes, sign));
    Bytes low = hn::ShiftLeft<7 - kMantissa>(codes);
    // The eight highest and eight lowest magnitudes become 0x70..0x7F, and all others 0x80 and up.
    kPatch.apply(
        hn::Add(hn::AndNot(sign, hn::Add(codes, hn::Set(kBytes, 8))), hn::Set(kBytes, 0x70)), high,
        low);
    return join_bfloat16_bytes(high, low);
  }

 private:
  static constexpr int kMantissa = minifloat_of(kType).mantissa_bits,
                       kRebias = 127 - minifloat_of(kType).bias;
  static_assert(kMantissa <= 3, "the patch covers eight subnormal codes");
  static constexpr BytePatch kPatch = [] {
    BytePatch patch{};
    for (uint32_t index = 0; index < 16; ++index) {
      const uint32_t code = (index - 8) & 0x7F;
      patch.set(index, std::bit_cast<uint32_t>(kValues<kType>[code]) ^
                           ((code << (23 - kMantissa)) + (kRebias << 23)));
    }
    return patch;
  }();
};

// Bits 3 to 6 of a code pick a family of eight. Within one, the BFLOAT16 bits rise in equal steps,
// once the exponent bits of the negative families are flipped.
class HiFloat8Decoder {
 public:
  HWY_INLINE std::array<Floats, 4> operator()(Ints quad) const {
    const Bytes codes = hn::BitCast(kBytes, quad), sign = hn::Set(kBytes, 0x80);
    const Bytes magnitude = hn::AndNot(sign, codes);
    const auto not_finite =
        hn::Or(hn::Eq(codes, sign), hn::Eq(magnitude, hn::Set(kBytes, hifloat8::kInfinityCode)));
    if (HWY_UNLIKELY(!hn::AllFalse(kBytes, not_finite))) return one_by_one(quad);

    const Bytes family = hn::ShiftRight<3>(magnitude);
    const auto entry = [&](const ByteTable& table) {
      return hn::TableLookupBytes(load_table(table), family);
    };
    const auto shorts = [](Bytes v) { return hn::BitCast(kUnsigned, v); };
    const auto index = shorts(hn::Add(
        hn::Xor(hn::And(codes, hn::Set(kBytes, 7)), entry(kFamilies.flip)), entry(kFamilies.lead)));
    const auto step = shorts(entry(kFamilies.step));
    const auto high = shorts(hn::IfThenZeroElse(
        hn::Eq(codes, hn::Zero(kBytes)), hn::Or(entry(kFamilies.high), hn::And(codes, sign))));

    const auto low_byte = hn::Set(kUnsigned, 0xFF);
    const Ints even = as_ints(hn::Add(hn::ShiftLeft<8>(high),
                                      hn::Mul(hn::And(index, low_byte), hn::And(step, low_byte))));
    const Ints odd = as_ints(hn::Add(hn::AndNot(low_byte, high),
                                     hn::Mul(hn::ShiftRight<8>(index), hn::ShiftRight<8>(step))));
    return widen_bfloat16_pairs(even, odd);
  }

 private:
  static constexpr hn::ScalableTag<uint16_t> kUnsigned{};

  static HWY_INLINE std::array<Floats, 4> one_by_one(Ints quad) {
    uint8_t codes[kLanes][4];
    float values[4][kLanes];
    store(quad, codes);
#pragma GCC unroll 1
    for (int i = 0; i < 4 * kLanes; ++i)
      values[i % 4][i / 4] = kValues<ACL_HIFLOAT8>[codes[i / 4][i % 4]];
    return {load(kFloats, values[0]), load(kFloats, values[1]), load(kFloats, values[2]),
            load(kFloats, values[3])};
  }

  // bits = (high << 8) + (((code & 7) ^ flip) + lead) * step
  struct alignas(16) Families {
    ByteTable flip, lead, step, high;
  };
  static constexpr Families kFamilies = [] {
    Families families{};
    for (uint32_t family = 0; family < 16; ++family) {
      const uint32_t flip = family >= 14 ? 6 : family == 10 || family == 11 ? 4 : 0;
      const auto bits = [&](uint32_t index) {
        return std::bit_cast<uint32_t>(kValues<ACL_HIFLOAT8>[family * 8 + (index ^ flip)]) >> 16;
      };
      const uint32_t step = bits(2) - bits(1), first = bits(1) - step;
      families.flip[family] = flip;
      families.step[family] = step;
      families.lead[family] = first % 256 / step;
      families.high[family] = first >> 8;
    }
    return families;
  }();
};

template <typename Use>
HWY_INLINE void with_decoder(aclDataType type, const Use& use) {
  // The reader has made bytes of 4-bit codes.
  if (type == ACL_INT8 || is_nibble(type)) return use(SignedByteDecoder());
  if (type == ACL_HIFLOAT8) return use(HiFloat8Decoder());
  for_type<kFp8Types>(type, [&](auto tag) { use(Float8Decoder<tag()>()); });
}

}  // namespace fh::FOOTHILL_ISA
