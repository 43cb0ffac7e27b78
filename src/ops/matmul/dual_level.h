#pragma once

#include "runtime/plan.h"

namespace fh {

struct DualLevelArguments {
  Tensor x1, x2, x1_level0, x2_level0, x1_level1, x2_level1;
  OptionalTensor bias;
  bool transpose_x1, transpose_x2;
  int64_t level0_group_size, level1_group_size;
  Tensor out;
};

PlanPointer plan_dual_level_matmul(const DualLevelArguments& arguments);

}  // namespace fh
