#pragma once

#include "runtime/plan.h"

namespace fh {

// The elements, not bytes, that a weight of this shape takes once it is tiled.
int64_t tiled_weight_size(const Shape& shape, aclDataType dtype, int64_t highest_rank);

// Describes the weight as the transform will leave it.
Tensor tiled_weight(const Tensor& weight);

PlanPointer plan_trans_matmul_weight(const Tensor& weight);

}  // namespace fh
