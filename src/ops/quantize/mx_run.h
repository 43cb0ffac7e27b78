#pragma once

#include "runtime/plan.h"

namespace fh {

struct MxJob {
  MxRule rule;
  Tensor x, y, exponents;
  OptionalTensor level0, smoothing;  // Of the dual-level quantizer.
};

// Blocks along the last axis.
PlanPointer make_mx_row_plan(const MxJob& job);
// Blocks along another one.
PlanPointer make_mx_column_plan(MxJob job, int64_t axis);

}  // namespace fh
