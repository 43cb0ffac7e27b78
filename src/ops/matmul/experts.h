// What a grouped matmul's types and tables mean, for one stack of experts or one member of a list.
#pragma once

#include "ops/matmul/driver/problem.h"

namespace fh {

// The tables have the weight's leading axis of experts, if it has one.
struct ExpertOperands {
  Tensor x, weight;
  OptionalTensor bias, scale, offset, antiquant_scale, antiquant_offset, token_scale;
};

// A stack [E, strips, tiles, 16, width] is the NZ bytes themselves, whatever its tag, and a table
// tells its N. Returns it as [E, K, N], and any other weight unchanged.
Tensor with_view_of_experts(const ExpertOperands& operands);

int64_t columns_of(const ExpertOperands& operands);

// `out` is [rows, N]. The fused operators give one in the workspace, as FLOAT, for any operands.
MatmulProblem describe_experts(const ExpertOperands& operands, const Tensor& out);

}  // namespace fh
