#include "ops/matmul/linear.h"

#include "ops/matmul/driver/dense.h"
#include "tensor/rules.h"

namespace fh {

PlanPointer plan_linear(const LinearArguments& arguments) {
  const auto& [x, weight, bias, out] = arguments;
  require_dtype(x, kHalfTypes);
  require_nd(x);
  require_rank(x, 2, kMaxRank);
  require_not_empty(x);
  require_rank(weight, 2, 2);
  require_not_empty(weight);
  const int64_t n = weight.size(0);
  require_plain(weight, {x.dtype}, {{n, x.size(-1)}}, "([N, K], with x's type and K)");
  if (bias) require_plain(*bias, {x.dtype, ACL_FLOAT}, {{n}}, "([N], in x's type or FLOAT)");
  require_plain(out, {x.dtype, ACL_FLOAT}, {joined(without_last(x.shape), {n})},
                "([..., N], in x's type or FLOAT)");

  const Tensor by_k = weight.with_axes_swapped(0, 1);
  return plan_matmul({.x = matrix_of(x),
                      .weight = matrix_of(by_k, {weight.dtype, is_stored_transposed(by_k)}),
                      .out = matrix_of(out),
                      .bias = ScaleTable::of_columns(bias, n),
                      .out_rows_are_disjoint = out.has_disjoint_rows(),
                      .x_as = ACL_FLOAT});
}

}  // namespace fh
