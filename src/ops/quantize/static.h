// Quantization with given scales, and its inverse.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct QuantizeArguments {
  Tensor x, scales;
  OptionalTensor zero_points;
  aclDataType dtype;
  int64_t axis;
  Tensor out;
};

PlanPointer plan_quantize(const QuantizeArguments& arguments);

struct AscendQuantArguments {
  Tensor x, scale;
  OptionalTensor offset;
  bool scales_twice;
  const char* round_mode;
  int64_t dst_type, axis;
  Tensor y;
};

PlanPointer plan_ascend_quant(const AscendQuantArguments& arguments);

struct AntiQuantArguments {
  Tensor x, scale;
  OptionalTensor offset;
  int64_t dst_type;
  bool scales_twice;
  Tensor y;
};

PlanPointer plan_anti_quant(const AntiQuantArguments& arguments);

}  // namespace fh
