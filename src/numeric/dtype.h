// Names and sizes of the element types.
#pragma once

#include <array>
#include <cstdint>

#include "acl/acl_base.h"

namespace fh {

struct TypeInfo {
  aclDataType type;
  const char* name;
  int bits;
};

inline constexpr std::array<TypeInfo, 28> kTypes = {{
    {ACL_FLOAT, "FLOAT", 32},
    {ACL_FLOAT16, "FLOAT16", 16},
    {ACL_BF16, "BFLOAT16", 16},
    {ACL_DOUBLE, "DOUBLE", 64},
    {ACL_INT4, "INT4", 4},
    {ACL_INT8, "INT8", 8},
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
    {ACL_HIFLOAT8, "HIFLOAT8", 8},
    {ACL_FLOAT8_E5M2, "FLOAT8_E5M2", 8},
    {ACL_FLOAT8_E4M3FN, "FLOAT8_E4M3FN", 8},
    {ACL_FLOAT8_E8M0, "FLOAT8_E8M0", 8},
    {ACL_FLOAT6_E3M2, "FLOAT6_E3M2", 6},
    {ACL_FLOAT6_E2M3, "FLOAT6_E2M3", 6},
    {ACL_FLOAT4_E2M1, "FLOAT4_E2M1", 4},
    {ACL_FLOAT4_E1M2, "FLOAT4_E1M2", 4},
    {ACL_STRING, "STRING", 0},
    {ACL_DT_UNDEFINED, "DT_UNDEFINED", 0},
}};

inline constexpr auto kBitsByType = [] {
  std::array<uint8_t, ACL_FLOAT4_E1M2 + 1> bits{};
  for (const TypeInfo& info : kTypes) {
    if (info.type >= 0) bits[info.type] = static_cast<uint8_t>(info.bits);
  }
  return bits;
}();

// 0 for a type without a fixed size, or an unknown one.
constexpr int bits_of(aclDataType type) {
  return type >= 0 && type < std::ssize(kBitsByType) ? kBitsByType[type] : 0;
}

constexpr int64_t bytes_of(aclDataType type, int64_t count) {
  return (count * bits_of(type) + 7) / 8;
}

constexpr bool is_nibble(aclDataType type) { return bits_of(type) == 4; }
constexpr bool is_fp8(aclDataType type) {
  return type == ACL_FLOAT8_E4M3FN || type == ACL_FLOAT8_E5M2;
}
constexpr bool is_fp4(aclDataType type) { return is_nibble(type) && type != ACL_INT4; }

}  // namespace fh
