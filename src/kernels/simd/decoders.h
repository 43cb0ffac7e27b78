// Turns a quad of weight codes into four vectors of floats.
#pragma once

#include "kernels/simd/reader.h"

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

// Every 8-bit float is a BFLOAT16 value, whose two bytes are looked up 16 codes at a time.
class Float8Decoder {
 public:
  explicit Float8Decoder(aclDataType type)
      : tables_(type == ACL_HIFLOAT8      ? kTables<ACL_HIFLOAT8>
                : type == ACL_FLOAT8_E5M2 ? kTables<ACL_FLOAT8_E5M2>
                                          : kTables<ACL_FLOAT8_E4M3FN>),
        nan_for_minus_zero_(type == ACL_HIFLOAT8) {}

  HWY_INLINE std::array<Floats, 4> operator()(Ints quad) const {
    const Bytes codes = hn::BitCast(kBytes, quad), sign = hn::Set(kBytes, 0x80);
    Bytes low = hn::Zero(kBytes), high = hn::And(codes, sign);
    Bytes index = hn::AndNot(sign, codes);
    // A code meets its own table and all earlier ones, so each holds the change from the last.
    unrolled<8>([&](auto part) {
      const Bytes position = hn::And(index, hn::Set(kBytes, kPositionBits));
      low = hn::Xor(low, hn::TableLookupBytesOr0(load_table(tables_.low[part]), position));
      high = hn::Xor(high, hn::TableLookupBytesOr0(load_table(tables_.high[part]), position));
      index = hn::Sub(index, hn::Set(kBytes, 16));
    });
    if (nan_for_minus_zero_) {
      const Bytes nan = hn::VecFromMask(kBytes, hn::Eq(codes, sign));
      low = hn::Or(low, nan);
      high = hn::Or(high, nan);
    }
    const Ints odd_bytes = splat(0xFF00FF00), upper = splat(0xFFFF0000);
    const Ints even = hn::Or(hn::And(hn::ShiftLeft<8>(as_ints(high)), odd_bytes),
                             hn::AndNot(odd_bytes, as_ints(low)));
    const Ints odd = hn::Or(hn::And(as_ints(high), odd_bytes),
                            hn::AndNot(odd_bytes, hn::ShiftRight<8>(as_ints(low))));
    return {as_floats(hn::ShiftLeft<16>(even)), as_floats(hn::ShiftLeft<16>(odd)),
            as_floats(hn::And(even, upper)), as_floats(hn::And(odd, upper))};
  }

 private:
  // x86's shuffle ignores bits 4 to 6 by itself.
  static constexpr uint8_t kPositionBits = HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128 ? 0xFF : 0x8F;

  struct alignas(16) Tables {
    std::array<ByteTable, 8> low, high;
  };

  template <aclDataType kType>
  static constexpr Tables kTables = [] {
    Tables tables{};
    for (size_t code = 0; code < 128; ++code) {
      const uint32_t change = std::bit_cast<uint32_t>(kValues<kType>[code]) ^
                              (code < 16 ? 0 : std::bit_cast<uint32_t>(kValues<kType>[code - 16]));
      tables.low[code / 16][code % 16] = static_cast<uint8_t>(change >> 16);
      tables.high[code / 16][code % 16] = static_cast<uint8_t>(change >> 24);
    }
    return tables;
  }();

  const Tables& tables_;
  bool nan_for_minus_zero_;
};

template <typename Use>
HWY_INLINE void with_decoder(aclDataType type, const Use& use) {
  if (type == ACL_INT8 || is_nibble(type)) return use(SignedByteDecoder());
  use(Float8Decoder(type));
}

}  // namespace fh::FOOTHILL_ISA
