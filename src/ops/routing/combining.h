// The operators that add the experts' rows back up for each token.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct CombineArguments {
  Tensor rows, index;
  OptionalTensor first_residual, second_residual, bias, weights, experts;
  int64_t mode;  // dropPadMode.
  Tensor out;
};

PlanPointer plan_finalize_routing(const CombineArguments& arguments);

struct UnpermuteArguments {
  Tensor rows, index;
  OptionalTensor weights;
  bool padded;
  Tensor out;
};

PlanPointer plan_token_unpermute(const UnpermuteArguments& arguments);

}  // namespace fh
