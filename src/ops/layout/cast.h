#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_cast(const Tensor& self, aclDataType dtype, const Tensor& out);

}  // namespace fh
