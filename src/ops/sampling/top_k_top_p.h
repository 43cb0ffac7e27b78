// Drops the logits that top-k and top-p sampling may not choose.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct TopKTopPArguments {
  Tensor logits;
  OptionalTensor p, k;
  Tensor out;
};

PlanPointer plan_top_k_top_p(const TopKTopPArguments& arguments);

}  // namespace fh
