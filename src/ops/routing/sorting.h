// The operators that sort tokens by expert.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct InitRoutingArguments {
  Tensor x, experts;
  OptionalTensor scale, offset;
  int64_t active, capacity, expert_count, drop_mode, count_type;
  bool wants_counts;
  int64_t quant_mode;
  Shape range;
  int64_t index_type;
  Tensor rows, index;
  OptionalTensor counts, row_scales;
};

PlanPointer plan_init_routing_v3(const InitRoutingArguments& arguments);

struct InitRoutingV2Arguments {
  Tensor x, experts;
  int64_t active, capacity, expert_count, drop_mode, count_flag;
  bool wants_uncut_counts;
  Tensor rows, index;
  OptionalTensor counts, uncut_counts;
};

PlanPointer plan_init_routing_v2(const InitRoutingV2Arguments& arguments);

struct InitRoutingV1Arguments {
  Tensor x, row_numbers, experts;
  int64_t active;
  Tensor rows, index, sorted_experts;
};

PlanPointer plan_init_routing_v1(const InitRoutingV1Arguments& arguments);

struct PermuteArguments {
  Tensor x, experts;
  int64_t kept;
  bool padded;
  Tensor rows, index;
};

PlanPointer plan_token_permute(const PermuteArguments& arguments);

PlanPointer plan_expert_totals(const Tensor& sorted, int64_t expert_count, const Tensor& out);

}  // namespace fh
