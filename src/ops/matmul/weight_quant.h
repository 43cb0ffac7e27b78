#pragma once

#include "runtime/plan.h"

namespace fh {

struct WeightQuantArguments {
  Tensor x, weight, scale;
  OptionalTensor offset, quant_scale, quant_offset, bias;
  int group_size;
  int inner_precise;
  Tensor y;
};

PlanPointer plan_weight_quant_matmul(const WeightQuantArguments& arguments);

}  // namespace fh
