// A matmul with the operator's own terms gone: out = x times weight, scaled by groups of K.
#pragma once

#include <cstdint>

#include "tensor/scale_table.h"

namespace fh {

struct MatmulProblem {
  Matrix x, weight, out;

  ScaleTable scales, offsets;
  int64_t group_size = 0;  // 0: all of K.

  // MX activations have a scale for each block, and dual-level ones a second for each 512 values.
  ScaleTable x_exponents, x_outer_scales, outer_scales;

  // For the epilogue. An INT32 bias goes in before the scales, any other after them.
  ScaleTable column_scales, row_scales, bias, quant_params, quant_offsets;

  bool out_rows_are_disjoint = true;

  // As the product sees them: INT4 times INT4 is widened, a cell at a time.
  bool widens() const { return x.type == ACL_INT4; }
  aclDataType x_type() const { return widens() ? ACL_INT8 : x.type; }
  aclDataType weight_type() const { return widens() ? ACL_INT8 : weight.type; }

  int64_t m() const { return out.rows; }
  int64_t n() const { return out.columns; }
  int64_t k() const { return x.columns; }
};

}  // namespace fh
