// A grouped matmul whose unrounded result goes through the workspace into a second stage.
#pragma once

#include "ops/matmul/experts.h"
#include "runtime/plan.h"

namespace fh {

struct GroupedSwigluArguments {
  ExpertOperands operands;
  OptionalTensor smooth_scale;
  Tensor group_list;
  std::optional<int64_t> dequant_mode;  // The first version has none.
  int64_t quant_mode, list_type;
  Tensor out, out_scale;
  bool needs_tiles;
};

PlanPointer plan_grouped_swiglu_quant(GroupedSwigluArguments arguments);

struct GroupedFinalizeArguments {
  ExpertOperands operands;
  Tensor group_list;
  OptionalTensor shared_input;
  Tensor logit, row_index;
  int64_t dtype;
  float shared_weight;
  int64_t shared_offset;
  bool transpose_x1, transpose_x2;
  int64_t list_type;
  Tensor out;
};

PlanPointer plan_grouped_finalize_routing(GroupedFinalizeArguments arguments);

}  // namespace fh
