// Which kernel multiplies a problem, and how the problem is cut up for caches and threads.
//
// A task is a block of rows times a range of columns. It takes its columns a span at a time, and a
// span down K in slabs of cells; the next slab is prefetched while one is multiplied. Only the
// kernel and the cell depth decide the order of a sum, and neither depends on the thread count.
#pragma once

#include <cstdint>

#include "kernels/tiers.h"
#include "ops/matmul/driver/problem.h"

namespace fh {

struct Schedule {
  const char* name;
  const MatmulKernel* kernel;
  int threads;
  int64_t block_rows, row_blocks, column_ranges;
  int64_t span, slab_depth, cell_depth;
  int64_t lead_columns;   // If not 0, what is prefetched lies this far ahead, not a whole slab.
  bool prefetch_near;     // Into the first-level cache.
  Fetching fetching;      // The host's way, where the layout allows it.
  bool reads_whole_rows;  // Parts of the weight's rows would be read at half the speed.
  int64_t prepared_pitch;
  // All of K when a block's prepared rows are small enough to keep from span to span, else 1.
  int64_t prepared_cells;

  int64_t prepared_bytes() const { return prepared_cells * block_rows * prepared_pitch; }
  int64_t sums_bytes() const { return span * block_rows * 4; }
};

Schedule schedule_for(const MatmulProblem& problem, const Tier& tier, const Host& host);
// For `rows` of the problem's rows, on one thread.
Schedule schedule_for_rows(const MatmulProblem& problem, const Tier& tier, const Host& host,
                           int64_t rows);
SweepOperands sweep_operands(const MatmulProblem& problem);
// Roughly, for one matrix of a stack.
double cycles_for(const MatmulProblem& problem, int64_t rows);

}  // namespace fh
