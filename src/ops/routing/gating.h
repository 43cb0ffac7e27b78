#pragma once

#include "runtime/plan.h"

namespace fh {

struct GatingArguments {
  Tensor x;
  OptionalTensor bias;
  int64_t k, kept_groups, groups, select_mode, renorm, norm_type;
  bool wants_probabilities;
  double scaling, epsilon;
  Tensor y, experts;
  OptionalTensor probabilities;
};

PlanPointer plan_gating(const GatingArguments& arguments);

struct SoftmaxGatingArguments {
  Tensor x;
  OptionalTensor finished;
  int64_t k;
  Tensor y, experts, rows;
};

PlanPointer plan_softmax_gating(const SoftmaxGatingArguments& arguments);

}  // namespace fh
