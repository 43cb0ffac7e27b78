// The sizes and types that the fuzzer's calls draw from.
#pragma once

#include "arguments.h"

inline int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }

struct Sizes {
  int64_t m, n, k;
  Shape batch;

  Shape batched(const Shape& inner) const {
    Shape shape = batch;
    shape.insert(shape.end(), inner.begin(), inner.end());
    return shape;
  }
};

inline aclDataType half_type(Arguments& a) { return a.pick({ACL_FLOAT16, ACL_BF16}); }
inline aclDataType mx_type(Arguments& a) {
  return a.pick({ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2});
}
inline aclDataType any_type(Arguments& a) { return static_cast<aclDataType>(a.between(0, 41)); }
inline int64_t tile_width(Arguments& a) { return a.pick({0, 0, 8, 16, 32, 64}); }
