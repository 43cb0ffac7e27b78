#pragma once

#include "runtime/plan.h"

namespace fh {

// In the terms of the fifth version; the tensors keep the names of the one that was called.
struct QuantMatmulArguments {
  Tensor x1, x2;
  OptionalTensor x1_scale;
  Tensor x2_scale;
  OptionalTensor y_scale, x1_offset, x2_offset, y_offset, bias;
  bool transpose_x1, transpose_x2;
  int64_t group_size;
  Tensor out;
  const char* x1_scale_name;  // Null in the version that lacks it.
  bool allows_mx;
};

PlanPointer plan_quant_matmul(QuantMatmulArguments arguments);

}  // namespace fh
