// The walk for a K-contiguous weight of 16-bit floats. A vector holds a stretch of one column, so
// nothing is transposed or copied; its lanes are summed once, at the end of a deep cell.
//
// A Form has add() as in dots.h, and gives a vector of weights(from, run_pitch) for each kStepBytes
// of a column. A prepared row has the matching vectors, one after another.
#pragma once

#include "kernels/matmul/common/reader.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kDotColumns = 4;

template <typename Form, int kRows>
FOOTHILL_KERNEL void add_column_dots(const Multiplication& job, int64_t row, int64_t column) {
  constexpr int64_t kRuns = kBlock * 2 / kRunBytes;
  const Cell& cell = job.cell;
  const int64_t pitch = job.prepared_pitch, row_pitch = cell.row_pitch, run_pitch = cell.run_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  const uint8_t* codes = cell.codes + column * row_pitch;
  // A block of a column is one line. The tiles of these columns share the fetching.
  const int64_t lines =
      ceil_div(kDotColumns * (row + kRows), job.rows) - ceil_div(kDotColumns * row, job.rows);
  Prefetcher prefetcher = job.prefetcher;
  Tile<Floats, kRows, kDotColumns> tile;
  for (int64_t left = cell.blocks; left > 0; --left, codes += kRuns * run_pitch) {
    prefetcher.advance(lines);
    unrolled<kRuns * kRunBytes / Form::kStepBytes>([&](auto step) {
      constexpr int64_t kByte = step * Form::kStepBytes;
      const uint8_t* from = codes + kByte / kRunBytes * run_pitch + kByte % kRunBytes;
      Floats values[kRows];
      unrolled<kRows>(
          [&](auto r) { values[r] = as_floats(in_register(load(kInts, x + r * pitch))); });
      unrolled<kDotColumns>([&](auto c) {
        const Floats weights = Form::weights(from + c * row_pitch, run_pitch);
        unrolled<kRows>(
            [&](auto r) { tile.sums[r][c] = Form::add(tile.sums[r][c], weights, values[r]); });
      });
      x += sizeof(Floats);
    });
  }
  job.prefetcher = prefetcher;

  unrolled<kRows>([&](auto r) {
    float* sums = job.sums + (row + r) * kCellWidth + column;
    store(hn::Add(load(hn::Full128<float>(), sums), sum_each(tile.sums[r])), sums);
  });
}

template <typename Form>
void multiply_columns(const Multiplication& job) {
  // A row takes a register for each sum and one for x, and the weights take one.
  constexpr int kMostRows = (kRegisters - 1) / (kDotColumns + 1);
  for (int64_t column = 0; column < kCellWidth; column += kDotColumns) {
    for_each_tile<kMostRows>(
        job.rows, [&](int64_t row, auto rows) { add_column_dots<Form, rows()>(job, row, column); });
  }
}

}  // namespace fh::FOOTHILL_ISA
