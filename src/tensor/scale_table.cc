#include "tensor/scale_table.h"

namespace fh {

ScaleTable ScaleTable::of_groups(const Tensor& tensor, bool transposed) {
  ScaleTable table{matrix_of(tensor, {tensor.dtype, transposed})};
  table.pair_stride = 2 * table.row_stride;
  return table;
}

ScaleTable ScaleTable::of_columns(const OptionalTensor& tensor, int64_t columns) {
  return tensor ? ScaleTable{broadcast_row(*tensor, 1, columns)} : ScaleTable{};
}

ScaleTable ScaleTable::of_pairs(const Tensor& tensor, bool transposed) {
  ScaleTable table = of_groups(tensor.without_last_axis(), transposed);
  table.pair_stride = table.rows == 1 ? 2 : table.row_stride;
  table.row_stride = tensor.stride(-1);
  table.rows *= 2;
  return table;
}

Shape mx_scale_shape(Shape shape, int64_t axis, int64_t block_size) {
  shape[axis] = ceil_div(shape[axis], 2 * block_size);
  shape.push_back(2);
  return shape;
}

}  // namespace fh
