#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_int4_pack(const Tensor& weight, const Tensor& packed);

}  // namespace fh
