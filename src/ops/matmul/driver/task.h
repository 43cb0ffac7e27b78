// A task is one thread's piece of a matmul: a block of rows times a range of columns.
#pragma once

#include <functional>

#include "ops/matmul/driver/schedule.h"
#include "runtime/plan.h"

namespace fh {

// Where a task's buffers lie in a thread's share of the workspace.
struct TaskScratch {
  TaskScratch() = default;
  TaskScratch(ScratchLayout& scratch, int64_t prepared_bytes, int64_t sums_bytes);

  int64_t buffers = 0, prepared = 0, sums = 0;
};

struct RowBlock {
  const MatmulProblem& problem;
  Schedule schedule;
  int64_t x_row, out_row, rows;
  // Where this matrix of each stack starts.
  int64_t x, out, weight, scales, x_exponents, bias;
  int64_t expert = 0;  // In the other tables' stacks.
  int64_t first_column = 0;
};

struct TaskContext {
  const Kernels& kernels;
  const Addresses& memory;
  const ScratchLayout& layout;
  const TaskScratch& scratch;
  uint8_t* workspace;
  int threads;
};

// Multiplies each of block_at(0) to block_at(blocks - 1) in `ranges` tasks, which divide the
// columns.
void multiply_blocks(const TaskContext& context, int64_t blocks, int64_t ranges,
                     const std::function<RowBlock(int64_t)>& block_at);

}  // namespace fh
