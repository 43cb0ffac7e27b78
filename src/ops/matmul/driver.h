// The one blocked driver behind every matmul.
#pragma once

#include "ops/matmul/problem.h"
#include "runtime/plan.h"

namespace fh {

// K is at least 1.
PlanPointer plan_matmul(MatmulProblem problem);

}  // namespace fh
