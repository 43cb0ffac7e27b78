// A matmul with the operator's own terms gone: out = x times weight, scaled by groups of K.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace fh {

// A value for each group of K (the rows) and each column of the weight, or each row of x.
struct ScaleTable : Matrix {
  int64_t pair_stride = 0;  // From one even group to the next.

  // [groups, columns], or [columns, groups] when transposed.
  static ScaleTable of_groups(const Tensor& tensor, bool transposed = false);
  // One value, or one for each column, for all of K.
  static ScaleTable of_columns(const OptionalTensor& tensor, int64_t columns);
  // MX block scales: [..., pairs, columns, 2], or [..., columns, pairs, 2] when transposed.
  static ScaleTable of_pairs(const Tensor& tensor, bool transposed);
};

struct MatmulProblem {
  Matrix x, weight, out;

  ScaleTable scales, offsets;
  int64_t group_size = 0;  // 0: all of K.

  // MX activations have a scale for each block, and dual-level ones a second for each 512 values.
  ScaleTable x_exponents, x_outer_scales, outer_scales;

  ScaleTable bias, quant_params, quant_offsets;

  bool out_rows_are_disjoint = true;

  int64_t m() const { return out.rows; }
  int64_t n() const { return out.columns; }
  int64_t k() const { return x.columns; }
};

}  // namespace fh
