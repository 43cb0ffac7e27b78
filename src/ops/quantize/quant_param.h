#pragma once

#include "runtime/plan.h"

namespace fh {

struct QuantParamArguments {
  Tensor scale;
  OptionalTensor offset;
  int64_t round_mode;
  Tensor out;
};

PlanPointer plan_trans_quant_param(const QuantParamArguments& arguments);

}  // namespace fh
