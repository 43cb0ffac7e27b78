#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_scatter_nd(const Tensor& target, const Tensor& indices, const Tensor& updates);

}  // namespace fh
