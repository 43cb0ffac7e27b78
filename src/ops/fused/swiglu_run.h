#pragma once

#include "ops/fused/swiglu.h"

namespace fh {

// The gate or the linear part, as a view with one row for each row of y.
struct SwigluOperand {
  Tensor x;
  OptionalTensor row_scales;
  int64_t first_column;  // Of its part of weightScale and bias.
};

struct SwigluJob {
  SwigluTensors tensors;  // With quant_scale and quant_offset as [groups, width].
  SwigluOperand gate, linear;
  GluRow formula;
  bool dynamic;
  RoundMode round_mode;
};

PlanPointer make_swiglu_plan(const SwigluJob& job);

}  // namespace fh
