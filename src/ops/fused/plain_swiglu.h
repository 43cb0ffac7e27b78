// The SwiGLUs of float input.
#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_swiglu(const Tensor& x, int64_t dim, const Tensor& out);

struct SwigluQuantArguments {
  Tensor x;
  OptionalTensor smoothing, offsets, group_index;
  bool activate_left;
  const char* quant_mode;
  int64_t list_type, dst_type;
  Tensor y;
  OptionalTensor scale;
};

PlanPointer plan_swiglu_quant(const SwigluQuantArguments& arguments);

}  // namespace fh
