#pragma once

#include "runtime/plan.h"

namespace fh {

struct MxQuantArguments {
  Tensor x;
  int64_t axis;
  const char* round_mode;
  int64_t dst_type, block_size, scale_algorithm;
  double dst_type_max, max_low_bound;
  Tensor y, scale;
};

PlanPointer plan_mx_quant(const MxQuantArguments& arguments);

struct DualLevelQuantArguments {
  Tensor x;
  OptionalTensor smooth_scale;
  const char* round_mode;
  int64_t level0_size, level1_size;
  Tensor y, level0, level1;
};

PlanPointer plan_dual_level_quant(const DualLevelQuantArguments& arguments);

}  // namespace fh
