// The RMS norms, with a residual or without, and with up to two quantized results.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct RmsNormArguments {
  Tensor x1;
  OptionalTensor x2;
  Tensor gamma;
  double epsilon;
  Tensor y;
  OptionalTensor rstd, sum;
};

PlanPointer plan_rms_norm(const RmsNormArguments& arguments);

struct RmsNormQuantArguments {
  Tensor x, gamma, beta, scale, offset;
  double epsilon;
  Tensor y;
};

PlanPointer plan_rms_norm_quant(const RmsNormQuantArguments& arguments);

struct AddRmsNormQuantArguments {
  Tensor x1, x2, gamma, first_scale;
  OptionalTensor second_scale, first_offset, second_offset, beta;
  int64_t axis;
  double epsilon;
  bool divides;
  Tensor first_y;
  OptionalTensor second_y;
  Tensor sum;
  OptionalTensor normalized;
};

PlanPointer plan_add_rms_norm_quant(const AddRmsNormQuantArguments& arguments);

struct AddRmsNormDynamicArguments {
  Tensor x1, x2, gamma;
  OptionalTensor first_smoothing, second_smoothing, beta;
  double epsilon;
  std::vector<bool> mask;
  OptionalTensor first_y, second_y;
  Tensor sum;
  OptionalTensor first_scale, second_scale;
};

PlanPointer plan_add_rms_norm_dynamic_quant(const AddRmsNormDynamicArguments& arguments);

}  // namespace fh
