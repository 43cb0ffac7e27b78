// Which product multiplies a problem, and how the problem is cut up for caches and threads.
//
// A task is a block of rows times a range of columns. It takes its columns a span at a time, and a
// span down K in slabs of cells; the next slab is prefetched while one is multiplied. Only the
// product and the cell depth decide the order of a sum, and neither depends on the thread count.
#pragma once

#include <cstdint>

#include "kernels/tiers.h"
#include "ops/matmul/problem.h"

namespace fh {

struct Schedule {
  const Product* product;
  int threads;
  int64_t block_rows, row_blocks, column_ranges;
  int64_t span, slab_depth, cell_depth;
  bool prefetch_near;  // Into the first-level cache.
  int64_t prepared_pitch;
  // All of K when a block's prepared rows are small enough to keep from span to span, else 1.
  int64_t prepared_cells;
};

Schedule schedule_for(const MatmulProblem& problem, const Tier& tier);

}  // namespace fh
