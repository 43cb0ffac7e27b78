#pragma once

#include "runtime/plan.h"

namespace fh {

struct StorageChoice {
  Shape shape;
  aclFormat format;
};

StorageChoice choose_storage(const Tensor& source, int format, int additional_dtype);

PlanPointer plan_format_cast(const Tensor& source, const Tensor& target);

}  // namespace fh
