#pragma once

#include "runtime/plan.h"

namespace fh {

struct LinearArguments {
  Tensor x, weight;
  OptionalTensor bias;
  Tensor out;
};

PlanPointer plan_linear(const LinearArguments& arguments);

}  // namespace fh
