// Turns a block's sums into results: loads the epilogue's tables, applies it, and writes the rows.
#pragma once

#include "ops/matmul/driver/sources.h"
#include "ops/matmul/driver/task.h"

namespace fh {

class Output {
 public:
  static constexpr int64_t kFinishRows = 32;

  struct alignas(kCacheLine) Buffers {
    uint8_t out[kFinishRows * kCellWidth * sizeof(float)];
    float bias[kCellWidth], quant_scale[kCellWidth], quant_offset[kCellWidth];
    float column_scales[kCellWidth], row_scales[kMostBlockRows], row_sums[kMostBlockRows];
    int32_t integer_bias[kCellWidth];
  };

  Output(const TaskContext& context, const RowBlock& block, Buffers& buffers);

  // Asks for the tables of these columns.
  void prefetch(int64_t n, int64_t width) const;
  // `sums` has the 64 columns from `n` on for each row, and is overwritten.
  void write(int64_t n, float* sums);

 private:
  ScaleSource source_of(const ScaleTable& table) const {
    return ScaleSource::of_expert(table, memory_, block_.expert);
  }
  void add_inner_terms(int64_t n, float* sums);
  Epilogue epilogue_at(int64_t n);
  void sum_rows();

  const Kernels& kernels_;
  const Addresses& memory_;
  const RowBlock& block_;
  const MatmulProblem& problem_;
  Buffers& buffers_;
  BoundMatrix out_;
  ScaleSource bias_;
};

}  // namespace fh
