#pragma once

#include "runtime/plan.h"

namespace fh {

struct DynamicQuantArguments {
  Tensor x;
  OptionalTensor smooth_scales, group_index;
  std::optional<int64_t> dst_type;  // The first version takes it from y.
  Tensor y, scale;
  OptionalTensor offset;
};

PlanPointer plan_dynamic_quant(const DynamicQuantArguments& arguments);
PlanPointer plan_dynamic_quant_v3(DynamicQuantArguments arguments, bool symmetric,
                                  const char* quant_mode);

}  // namespace fh
