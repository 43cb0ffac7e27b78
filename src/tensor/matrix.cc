#include "tensor/matrix.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh {
namespace {

constexpr std::pair<aclFormat, int64_t> kNamedWidths[] = {{ACL_FORMAT_FRACTAL_NZ_C0_2, 2},
                                                          {ACL_FORMAT_FRACTAL_NZ_C0_4, 4},
                                                          {ACL_FORMAT_FRACTAL_NZ_C0_8, 8},
                                                          {ACL_FORMAT_FRACTAL_NZ_C0_16, 16},
                                                          {ACL_FORMAT_FRACTAL_NZ_C0_32, 32}};

// 0 for FRACTAL_NZ, which does not fix the width.
int64_t width_named_by(aclFormat format) {
  for (const auto& [tag, width] : kNamedWidths) {
    if (tag == format) return width;
  }
  return 0;
}

// The tile width in values, from the width in elements of the descriptor's dtype.
int64_t tile_values(const Tensor& tensor, int64_t elements, aclDataType type) {
  const int64_t per_element = tensor.bits() / bits_of(type);
  // A word carrier may also give the 32-wide layout's width in values.
  if (per_element == 8 && elements == 32) return 32;
  const Shape allowed = per_element == 8 ? Shape{2, 4, 8, 32}
                        : is_nibble(type)
                            ? Shape{16 / per_element, 32 / per_element, 64 / per_element}
                            : Shape{2, 4, 8, 16, 32, 64};
  if (std::find(allowed.begin(), allowed.end(), elements) == allowed.end()) {
    refuse(
        "{} has format {} and storage shape {}, so its tiles are {} wide; {} tiles must be {} wide",
        tensor.name, tensor.format, tensor.storage, elements, tensor.dtype, choices(allowed));
  }
  return elements * per_element;
}

int64_t checked_tile_width(const Tensor& tensor, const Matrix& matrix) {
  const int64_t named = width_named_by(tensor.format);
  const int64_t usual = named != 0 ? named : 256 / tensor.bits();
  if (tensor.storage.size() == 1) return tile_values(tensor, usual, matrix.type);

  const bool tiled = std::ssize(tensor.storage) == tensor.rank() + 2;
  const int64_t last = tiled ? tensor.storage.back() : usual;
  const int64_t width = tile_values(tensor, last, matrix.type);
  if (named != 0 && named != last) {
    const aclFormat exact = nz_format_for(last);
    refuse(
        "{} has format {}, but its storage shape {} ends in {}; the format must be FRACTAL_NZ "
        "(29){}",
        tensor.name, tensor.format, tensor.storage, last,
        exact != ACL_FORMAT_FRACTAL_NZ ? " or " + name_of(exact) : "");
  }
  Shape expected = nz_storage(joined(matrix.batch_shape, {matrix.rows, matrix.columns}), width);
  expected.back() = last;
  if (tensor.storage == expected) return width;

  // Programs modelled on the vendor's count a carrier's strips from its words, not its values.
  Shape counted_in_words = expected;
  counted_in_words[expected.size() - 4] = ceil_div(matrix.columns / 8, 64);
  require(last == 8 && width == 64 && tensor.storage == counted_in_words,
          "{} has format {} and storage shape {}; for shape {} and strides {} the storage shape "
          "must be {}, "
          "or the format ND (2) if the data is not tiled",
          tensor.name, tensor.format, tensor.storage, tensor.shape, tensor.strides, expected);
  return width;
}

void lay_out_tiles(const Tensor& tensor, Matrix& matrix) {
  const int64_t rank = tensor.rank();
  require(
      (matrix.transposed ? tensor.with_axes_swapped(rank - 2, rank - 1) : tensor).is_dense(),
      "{} is NZ with shape {} and strides {}; here its strides must be those of a dense {}matrix",
      tensor.name, tensor.shape, tensor.strides, matrix.transposed ? "transposed " : "");
  matrix.nz = true;
  matrix.strip_width = matrix.row_stride = checked_tile_width(tensor, matrix);
  matrix.strip_stride = matrix.padded_rows() * matrix.strip_width;
  matrix.batch_strides = row_major_strides(matrix.batch_shape);
  for (int64_t& stride : matrix.batch_strides)
    stride *= matrix.padded_rows() * matrix.padded_columns();
  require(matrix.offset * matrix.bits() % 8 == 0,
          "{} is NZ with offset {}; the offset must be even, so that tiles start on a byte",
          tensor.name, tensor.offset);
}

}  // namespace

bool Matrix::has_byte_rows() const {
  if (column_stride != 1) return false;
  if (bits() != 4) return true;
  const auto even = [](int64_t value) { return value % 2 == 0; };
  return even(offset) && even(row_stride) &&
         std::all_of(batch_strides.begin(), batch_strides.end(), even);
}

Indexer Matrix::batches(const Shape& shape) const {
  Shape strides(shape.size(), 0);
  for (size_t back = 1; back <= batch_shape.size(); ++back) {
    const size_t axis = batch_shape.size() - back;
    if (batch_shape[axis] != 1) strides[shape.size() - back] = batch_strides[axis];
  }
  return {shape, strides};
}

Matrix matrix_of(const Tensor& tensor, Reading reading) {
  require_nd_or_nz(tensor);
  const int64_t per_element = tensor.bits() / bits_of(reading.type);
  const int64_t row_axis = reading.transposed ? -1 : -2, column_axis = reading.transposed ? -2 : -1;
  Matrix matrix;
  matrix.type = reading.type;
  matrix.slot = tensor.slot;
  matrix.transposed = reading.transposed;
  matrix.rows = tensor.size(row_axis);
  matrix.columns = tensor.size(column_axis) * per_element;
  matrix.offset = tensor.offset * per_element;
  matrix.batch_shape = without_last(tensor.shape, 2);
  if (tensor.is_nz()) {
    lay_out_tiles(tensor, matrix);
    return matrix;
  }
  matrix.batch_strides = without_last(tensor.strides, 2);
  for (int64_t& stride : matrix.batch_strides) stride *= per_element;
  matrix.row_stride = tensor.stride(row_axis) * per_element;
  const int64_t step = tensor.size(column_axis) == 1 ? 1 : tensor.stride(column_axis);
  if (per_element == 1) {
    matrix.column_stride = step;
  } else if (step != 1) {
    matrix.strip_width = per_element;
    matrix.strip_stride = step * per_element;
  }
  return matrix;
}

bool is_stored_transposed(const Tensor& tensor) {
  if (tensor.stride(-2) != 1) return false;
  if (!tensor.is_nz()) return tensor.stride(-1) != 1 || tensor.size(-1) == 1;
  // With an axis of size 1 only the exact strides tell the two tilings apart.
  return tensor.stride(-1) == tensor.size(-2) && !(tensor.size(-1) == 1 && tensor.size(-2) == 1);
}

Tensor with_view_in_values(Tensor tensor, int64_t columns) {
  const bool width_32 = tensor.format == ACL_FORMAT_FRACTAL_NZ_C0_32 ||
                        (tensor.storage.size() > 1 && tensor.storage.back() == 32);
  if (is_nibble(tensor.dtype) && tensor.is_nz() && width_32 && tensor.size(-1) * 8 == columns &&
      tensor.is_dense()) {
    tensor.shape.back() = columns;
    tensor.strides = row_major_strides(tensor.shape);
  }
  return tensor;
}

Matrix weight_matrix(const Tensor& weight, int64_t k, int64_t n) {
  if (weight.bits() == 32)
    return matrix_of(
        weight, {weight.dtype == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1, weight.size(-2) != k});
  const Tensor values = with_view_in_values(weight, n);
  return matrix_of(values, {weight.dtype, is_stored_transposed(values)});
}

Matrix broadcast_row(const Tensor& tensor, int64_t rows, int64_t columns) {
  Matrix matrix;
  matrix.type = tensor.dtype;
  matrix.slot = tensor.slot;
  matrix.rows = rows;
  matrix.columns = columns;
  matrix.offset = tensor.offset;
  matrix.column_stride = tensor.size(-1) == 1 ? 0 : tensor.stride(-1);
  return matrix;
}

Shape nz_storage(const Shape& view, int64_t width) {
  const int64_t rows = view[view.size() - 2], columns = view.back();
  return joined(without_last(view, 2),
                {ceil_div(columns, width), ceil_div(rows, kTileRows), kTileRows, width});
}

aclFormat nz_format_for(int64_t width) {
  for (const auto& [tag, named] : kNamedWidths) {
    if (named == width) return tag;
  }
  return ACL_FORMAT_FRACTAL_NZ;
}

}  // namespace fh
