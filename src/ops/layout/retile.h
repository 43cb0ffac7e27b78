#pragma once

#include "runtime/plan.h"
#include "tensor/matrix.h"

namespace fh {

// Moves a stack of matrices from one layout to another and zeroes the padding. 32-bit values are
// packed on the way if `to` holds nibbles. Needs no workspace.
PlanPointer plan_retile(Matrix from, Matrix to, bool to_rows_are_disjoint);

}  // namespace fh
