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

  // W4A8: these two join the scaled sum before the epilogue, the second times x's sum.
  ScaleTable inner_bias, zero_points;

  // What x becomes for the kernel, if not its own type. An INT4 weight follows it to INT8.
  aclDataType x_as = ACL_DT_UNDEFINED;

  aclDataType x_type() const { return x_as != ACL_DT_UNDEFINED ? x_as : x.type; }
  bool widens_weight() const { return x_as == ACL_INT8 && weight.type == ACL_INT4; }
  aclDataType weight_type() const { return widens_weight() ? ACL_INT8 : weight.type; }

  // A chip multiplies the two halves of each byte of x, which make x - 8.
  bool is_w4a8() const { return x_type() == ACL_INT8 && weight_type() == ACL_INT4; }

  int64_t m() const { return out.rows; }
  int64_t n() const { return out.columns; }
  int64_t k() const { return x.columns; }
};

}  // namespace fh
