#pragma once

#include <vector>

#include "runtime/plan.h"
#include "tensor/scale_table.h"

namespace fh {

struct BlockScales {
  ScaleTable table;
  int64_t block_size;
  bool along_rows;  // A block is a run of stored rows, not of columns.
};

struct DecodeJob {
  Matrix from, to;
  std::vector<BlockScales> scales;  // Applied in order, in float32.
  bool to_rows_are_disjoint;
};

PlanPointer make_decode_plan(DecodeJob job);

}  // namespace fh
