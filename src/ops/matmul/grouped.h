#pragma once

#include "ops/common/groups.h"
#include "ops/matmul/experts.h"

namespace fh {

struct GroupedMatmulArguments {
  TensorList x, weight, bias, scale, offset, antiquant_scale, antiquant_offset, token_scale;
  OptionalTensor group_list;
  TensorList activation_input, activation_scale, activation_offset;
  int64_t split_item, group_type, list_type, activation;
  TensorList out, activation_out, dynamic_scale_out;
};

PlanPointer plan_grouped_matmul(const GroupedMatmulArguments& arguments);

// The groups of `rows` rows among `experts` experts. `highest_type` is of groupListType.
Groups checked_group_list(const Tensor& list, int64_t type, int64_t highest_type, int64_t experts,
                          int64_t rows);

}  // namespace fh
