#include "ops/matmul/driver/output.h"

#include <numeric>

namespace fh {

Output::Output(const TaskContext& context, const RowBlock& block, Buffers& buffers)
    : kernels_(context.kernels),
      memory_(context.memory),
      block_(block),
      problem_(block.problem),
      buffers_(buffers),
      out_(problem_.out, memory_, block.out),
      bias_(problem_.bias, memory_, block.bias) {
  const ScaleSource row_scales(problem_.row_scales, memory_);
  for (int64_t row = 0; problem_.row_scales && row < block.rows; ++row)
    buffers_.row_scales[row] = load_unaligned<float>(row_scales.address(0, block.x_row + row));
  if (problem_.zero_points) sum_rows();
}

void Output::prefetch(int64_t n, int64_t width) const {
  for (const ScaleTable* table : {&problem_.column_scales, &problem_.inner_bias}) {
    if (!*table) continue;
    Prefetcher lines = source_of(*table).prefetcher(-1, 0, 1, n, width);
    lines.advance(lines.lines());
  }
}

void Output::add_inner_terms(int64_t n, float* sums) {
  // The epilogue loads its tables into these buffers afterwards.
  const float* bias = source_of(problem_.inner_bias).load(kernels_, 0, 1, n, buffers_.bias);
  const float* zero_points =
      source_of(problem_.zero_points).load(kernels_, 0, 1, n, buffers_.column_scales);
  for (int64_t row = 0; row < block_.rows; ++row, sums += kCellWidth) {
    kernels_.affine({.type = ACL_FLOAT, .x = bias, .offsets = sums}, kCellWidth, sums);
    if (zero_points != nullptr)
      kernels_.affine(
          {.type = ACL_FLOAT, .x = zero_points, .factor = buffers_.row_sums[row], .offsets = sums},
          kCellWidth, sums);
  }
}

Epilogue Output::epilogue_at(int64_t n) {
  const auto load = [&](const ScaleTable& table, float* out) {
    return source_of(table).load(kernels_, 0, 1, n, out);
  };
  if (problem_.quant_offsets) {
    load(problem_.quant_offsets, buffers_.quant_offset);
    for (float& offset : buffers_.quant_offset) offset = QuantParam::fit_offset(offset);
  } else if (problem_.quant_params) {
    source_of(problem_.quant_params).load_folded_offsets(n, buffers_.quant_offset);
  }
  const bool integer_bias = problem_.bias.type == ACL_INT32;
  return {.type = problem_.out.type,
          .integer_sums = problem_.x_type() == ACL_INT8 && !problem_.is_w4a8(),
          .integer_bias = integer_bias ? bias_.load_integers(n, buffers_.integer_bias) : nullptr,
          .column_scales = load(problem_.column_scales, buffers_.column_scales),
          .row_scales = problem_.row_scales ? buffers_.row_scales : nullptr,
          .bias = integer_bias ? nullptr : bias_.load(kernels_, 0, 1, n, buffers_.bias),
          .quant_scale = load(problem_.quant_params, buffers_.quant_scale),
          .quant_offset = buffers_.quant_offset};
}

void Output::write(int64_t n, float* sums) {
  if (problem_.inner_bias) add_inner_terms(n, sums);
  const Matrix& out = problem_.out;
  Epilogue epilogue = epilogue_at(n);
  const int64_t columns = std::min(kCellWidth, problem_.n() - n);
  if (columns == kCellWidth && out.column_stride == 1) {
    kernels_.matmul.finish(epilogue, sums, block_.rows, out_.address(block_.out_row, n),
                           bytes_of(out.type, out.row_stride));
    return;
  }
  const int64_t pitch = bytes_of(out.type, kCellWidth);
  for (int64_t done = 0; done < block_.rows; done += kFinishRows) {
    const int64_t rows = std::min(kFinishRows, block_.rows - done);
    kernels_.matmul.finish(epilogue, sums + done * kCellWidth, rows, buffers_.out, pitch);
    out_.write({block_.out_row + done, n, rows, columns}, buffers_.out, pitch);
    if (epilogue.row_scales != nullptr) epilogue.row_scales += rows;
  }
}

void Output::sum_rows() {
  const BoundMatrix x(problem_.x, memory_, block_.x);
  constexpr int64_t kPiece = 2048;
  int8_t values[kPiece];
  for (int64_t row = 0; row < block_.rows; ++row) {
    int64_t sum = 0;
    for (int64_t k = 0; k < problem_.k(); k += kPiece) {
      const int64_t count = std::min(kPiece, problem_.k() - k);
      x.read({block_.x_row + row, k, 1, count}, reinterpret_cast<uint8_t*>(values), kPiece);
      sum += std::accumulate(values, values + count, 0);
    }
    buffers_.row_sums[row] = static_cast<float>(sum);
  }
}

}  // namespace fh
