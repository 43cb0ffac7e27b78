// The quantizers are specified step by step in float32, so these follow them to the bit.
#pragma once

#include "reference/data.h"

namespace reference {

struct MxQuantizer {
  aclDataType type = ACL_FLOAT4_E2M1;
  Rounding rounding = Rounding::kRint;
  int64_t block_size = 32, algorithm = 0;
  double type_max = 0, low_bound = 0;

  struct Result {
    Data codes, exponents, level0;
  };
  // Along the last axis.
  Result quantize_rows(const Data& x) const;
  Result quantize(const Data& x, int64_t axis) const;
  Result quantize_dual_level(const Data& x, const Data& smoothing) const;

 private:
  uint64_t exponent_for(float peak) const;
};

}  // namespace reference
