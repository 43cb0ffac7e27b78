// Plans a matmul that has one weight, or one for each matrix of a batch.
#pragma once

#include "ops/matmul/driver/problem.h"
#include "runtime/plan.h"

namespace fh {

// K is at least 1.
PlanPointer plan_matmul(MatmulProblem problem);

}  // namespace fh
