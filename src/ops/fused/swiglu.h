#pragma once

#include "runtime/plan.h"

namespace fh {

struct SwigluTensors {
  Tensor x;
  OptionalTensor weight_scale, activation_scale, bias, quant_scale, quant_offset, group_index;
  Tensor y, scale;
};

// The defaults are what the first version of the operator computes.
struct SwigluOptions {
  bool activate_left;
  const char* quant_mode;
  int64_t dst_type = ACL_INT8;
  const char* round_mode = nullptr;
  int64_t activate_dim = -1;
  int64_t swiglu_mode = 0;
  double clamp_limit = 7, glu_alpha = 1.702, glu_bias = 1;
  bool allows_mode_2 = false;
};

PlanPointer plan_dequant_swiglu_quant(const SwigluTensors& tensors, const SwigluOptions& options);

}  // namespace fh
