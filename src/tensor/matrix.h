// The one place where a dtype, a carrier, strides and a format become a plain matrix.
#pragma once

#include <cstdint>

#include "base/integer.h"
#include "tensor/rows.h"
#include "tensor/tensor.h"

namespace fh {

inline constexpr int64_t kTileRows = 16;

// A stack of matrices as they lie in memory. Everything counts values, also inside a carrier.
// Columns come in strips: an NZ tile's width, a strided carrier's word, or the whole ND row.
struct Matrix {
  aclDataType type = ACL_DT_UNDEFINED;
  size_t slot = 0;
  bool nz = false;
  bool transposed = false;  // The rows here are the view's columns.
  int64_t rows = 0, columns = 0;
  int64_t offset = 0, row_stride = 0, column_stride = 1;
  int64_t strip_width = 0, strip_stride = 0;  // Width 0: one strip.
  Shape batch_shape, batch_strides;

  explicit operator bool() const { return type != ACL_DT_UNDEFINED; }
  int bits() const { return bits_of(type); }
  int64_t padded_rows() const { return nz ? round_up(rows, kTileRows) : rows; }
  int64_t padded_columns() const { return nz ? round_up(columns, strip_width) : columns; }

  // Relative to the start of one matrix of the stack.
  int64_t index(int64_t row, int64_t column) const {
    if (strip_width == 0) return row * row_stride + column * column_stride;
    return row * row_stride + column / strip_width * strip_stride + column % strip_width;
  }

  // Whether every row starts on a byte and has its strips' values side by side.
  bool has_byte_rows() const;
  // Where each matrix starts, less `offset`, with the stack broadcast to `shape`.
  Indexer batches(const Shape& shape) const;
};

// How a tensor's elements are to be read.
struct Reading {
  aclDataType
      type;  // Narrower than the dtype for a carrier: INT4 in INT32, FP4 in FLOAT or a byte.
  bool transposed = false;
};

// The last two axes as a matrix. Checks an NZ tensor's format against its storage shape.
Matrix matrix_of(const Tensor& tensor, Reading reading);
inline Matrix matrix_of(const Tensor& tensor) { return matrix_of(tensor, {tensor.dtype}); }

// Whether the strides say that the last two axes are stored swapped.
bool is_stored_transposed(const Tensor& tensor);

// The 32-wide NZ layout may pair a 4-bit dtype with a carrier's view, [..., columns / 8]. Returns
// such a tensor with its view in values, and any other unchanged.
Tensor with_view_in_values(Tensor tensor, int64_t columns);

// A [K, N] weight in any of its forms. A carrier's shape shows whether it is stored transposed.
Matrix weight_matrix(const Tensor& weight, int64_t k, int64_t n);

// A tensor of one value, or one per column, repeated over `rows` x `columns`.
Matrix broadcast_row(const Tensor& tensor, int64_t rows, int64_t columns);

// The storage shape of a view [..., rows, columns] in tiles `width` elements wide.
Shape nz_storage(const Shape& view, int64_t width);

// The tag that names a tile width, or FRACTAL_NZ when none does.
aclFormat nz_format_for(int64_t width);

}  // namespace fh
