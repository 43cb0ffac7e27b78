// The one table of element types, and what follows from it. docs/formats.md has their values.
#pragma once

#include <array>
#include <cstdint>

#include "acl/acl_base.h"
#include "numeric/formats.h"
#include "numeric/type_set.h"
#include "numeric/unhandled.h"

namespace fh {

// How a low-bit format codes its values. Wide types have none, nor those that are not implemented.
enum class Coding { kNone, kInteger, kMinifloat, kHiFloat8, kExponent };

struct TypeTraits {
  aclDataType type;
  const char* name;
  int bits;
  Coding coding = Coding::kNone;
  Minifloat fields{};
};

inline constexpr TypeTraits kTypes[] = {
    {ACL_FLOAT, "FLOAT", 32},
    {ACL_FLOAT16, "FLOAT16", 16},
    {ACL_BF16, "BFLOAT16", 16},
    {ACL_DOUBLE, "DOUBLE", 64},
    {ACL_INT4, "INT4", 4, Coding::kInteger},
    {ACL_INT8, "INT8", 8, Coding::kInteger},
    {ACL_INT16, "INT16", 16},
    {ACL_INT32, "INT32", 32},
    {ACL_INT64, "INT64", 64},
    {ACL_UINT1, "UINT1", 1},
    {ACL_UINT8, "UINT8", 8},
    {ACL_UINT16, "UINT16", 16},
    {ACL_UINT32, "UINT32", 32},
    {ACL_UINT64, "UINT64", 64},
    {ACL_BOOL, "BOOL", 8},
    {ACL_COMPLEX32, "COMPLEX32", 32},
    {ACL_COMPLEX64, "COMPLEX64", 64},
    {ACL_COMPLEX128, "COMPLEX128", 128},
    {ACL_HIFLOAT8, "HIFLOAT8", 8, Coding::kHiFloat8},
    {ACL_FLOAT8_E5M2, "FLOAT8_E5M2", 8, Coding::kMinifloat, {8, 2, 15, 0x7B, 0x7C, 0x7E, true}},
    {ACL_FLOAT8_E4M3FN, "FLOAT8_E4M3FN", 8, Coding::kMinifloat, {8, 3, 7, 0x7E, 0x7F, 0x7F, false}},
    {ACL_FLOAT8_E8M0, "FLOAT8_E8M0", 8, Coding::kExponent},
    {ACL_FLOAT6_E3M2, "FLOAT6_E3M2", 6},
    {ACL_FLOAT6_E2M3, "FLOAT6_E2M3", 6},
    {ACL_FLOAT4_E2M1, "FLOAT4_E2M1", 4, Coding::kMinifloat, {4, 1, 1, 7, 7, 0, false}},
    {ACL_FLOAT4_E1M2, "FLOAT4_E1M2", 4, Coding::kMinifloat, {4, 2, 1, 7, 7, 0, false}},
    {ACL_STRING, "STRING", 0},
    {ACL_DT_UNDEFINED, "DT_UNDEFINED", 0},
};

inline constexpr auto kTraitsByType = [] {
  std::array<TypeTraits, 64> by_type{};
  by_type.fill(kTypes[std::size(kTypes) - 1]);
  for (const TypeTraits& traits : kTypes) {
    if (traits.type >= 0) by_type[traits.type] = traits;
  }
  return by_type;
}();

// DT_UNDEFINED's for an unknown type.
constexpr const TypeTraits& traits_of(aclDataType type) {
  return type >= 0 && type < std::ssize(kTraitsByType) ? kTraitsByType[type] : kTraitsByType.back();
}

// 0 for a type without a fixed size, or an unknown one.
constexpr int bits_of(aclDataType type) { return traits_of(type).bits; }

constexpr int64_t bytes_of(aclDataType type, int64_t count) {
  return (count * bits_of(type) + 7) / 8;
}

consteval TypeSet types_coded(Coding coding, int bits = 0) {
  TypeSet types;
  for (const TypeTraits& traits : kTypes) {
    if (traits.coding == coding && (bits == 0 || traits.bits == bits)) types.add(traits.type);
  }
  return types;
}

inline constexpr TypeSet kFp8Types = types_coded(Coding::kMinifloat, 8);
inline constexpr TypeSet kFp4Types = types_coded(Coding::kMinifloat, 4);
inline constexpr TypeSet kMxTypes{kFp8Types, kFp4Types};
inline constexpr TypeSet kByteFloats{types_coded(Coding::kHiFloat8), kFp8Types};
inline constexpr TypeSet kLowBitTypes{types_coded(Coding::kInteger), kFp4Types, kByteFloats,
                                      types_coded(Coding::kExponent)};
inline constexpr TypeSet kHalfTypes{ACL_BF16, ACL_FLOAT16};
inline constexpr TypeSet kFloatTypes{kHalfTypes, ACL_FLOAT};

static_assert(kMxTypes.size() == types_coded(Coding::kMinifloat).size(),
              "the encoders and the layouts have only 4 and 8 bits");

constexpr bool is_nibble(aclDataType type) { return bits_of(type) == 4; }
constexpr bool is_fp8(aclDataType type) {
  return traits_of(type).coding == Coding::kMinifloat && bits_of(type) == 8;
}
constexpr bool is_fp4(aclDataType type) {
  return traits_of(type).coding == Coding::kMinifloat && is_nibble(type);
}

constexpr const Minifloat& minifloat_of(aclDataType type) {
  if (traits_of(type).coding == Coding::kMinifloat) return traits_of(type).fields;
  report_unhandled(type);
  return kFloat16;
}

// A 4-bit format reads only the low four bits.
constexpr float value_of(aclDataType type, uint32_t code) {
  const TypeTraits& traits = traits_of(type);
  switch (traits.coding) {
    case Coding::kInteger: {
      const int sign = 1 << (traits.bits - 1);
      return static_cast<float>(((static_cast<int>(code) & (2 * sign - 1)) ^ sign) - sign);
    }
    case Coding::kMinifloat: return traits.fields.decode(code);
    case Coding::kHiFloat8: return hifloat8::decode(code);
    case Coding::kExponent: return decode_e8m0(code);
    case Coding::kNone: break;
  }
  report_unhandled(type);
  return kNan;
}

// The magnitude at which a quantizer saturates.
constexpr float largest_of(aclDataType type) {
  const TypeTraits& traits = traits_of(type);
  switch (traits.coding) {
    case Coding::kInteger: return static_cast<float>((1 << (traits.bits - 1)) - 1);
    case Coding::kMinifloat: return traits.fields.largest();
    case Coding::kHiFloat8: return hifloat8::kLargest;
    case Coding::kExponent:
    case Coding::kNone: break;
  }
  report_unhandled(type);
  return kNan;
}

template <aclDataType kType>
inline constexpr std::array<float, 256> kValues = [] {
  std::array<float, 256> values{};
  for (uint32_t code = 0; code < 256; ++code) values[code] = value_of(kType, code);
  return values;
}();

}  // namespace fh
