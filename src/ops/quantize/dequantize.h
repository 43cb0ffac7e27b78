// The way back from packed, tiled and block-scaled tensors to plain values.
#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_unpack(const Tensor& packed, aclDataType value_type, const Tensor& out);

struct DequantizeArguments {
  Tensor codes;
  OptionalTensor level0;
  Tensor exponents;
  int64_t axis, block_size;
  Tensor out;
};

PlanPointer plan_dequantize(const DequantizeArguments& arguments);

}  // namespace fh
