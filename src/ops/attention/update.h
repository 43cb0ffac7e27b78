// aclnnAttentionUpdate: merges the results of attention over parts of the keys.
#pragma once

#include "runtime/plan.h"

namespace fh::attention {

struct UpdateArguments {
  TensorList log_sums, parts;
  int64_t type;
  Tensor out;
  OptionalTensor log_sums_out;
};

PlanPointer plan_update(const UpdateArguments& given);

}  // namespace fh::attention
