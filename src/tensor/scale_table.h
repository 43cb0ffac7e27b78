#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace fh {

// A value for each group along a quantized axis (the rows) and each position across it.
struct ScaleTable : Matrix {
  int64_t pair_stride = 0;  // From one even group to the next.

  // [groups, columns], or [columns, groups] when transposed.
  static ScaleTable of_groups(const Tensor& tensor, bool transposed = false);
  // One value, or one for each column, in a single group.
  static ScaleTable of_columns(const OptionalTensor& tensor, int64_t columns);
  // MX block scales: [..., pairs, columns, 2], or [..., columns, pairs, 2] when transposed.
  static ScaleTable of_pairs(const Tensor& tensor, bool transposed);

  // INT64 and UINT64 hold the same words.
  aclDataType kernel_type() const { return type == ACL_INT64 ? ACL_UINT64 : type; }
  bool has_adjacent_groups() const { return row_stride == 1 && pair_stride == 2; }
  int64_t index_of(int64_t group, int64_t column) const {
    return (group >> 1) * pair_stride + (group & 1) * row_stride + column * column_stride;
  }
};

// The shape of the MX scales of a tensor: the axis counts pairs of blocks, and a last one has 2.
Shape mx_scale_shape(Shape shape, int64_t axis, int64_t block_size);

}  // namespace fh
