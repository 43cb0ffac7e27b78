// One thread's piece of a matmul: a block of rows times a range of columns.
#pragma once

#include "ops/matmul/schedule.h"
#include "runtime/plan.h"

namespace fh {

// Where a task's buffers lie in a thread's share of the workspace.
struct TaskScratch {
  TaskScratch() = default;
  TaskScratch(ScratchLayout& scratch, int64_t prepared_bytes, int64_t sums_bytes);
  // Before a run, as the workspace may hold anything.
  void forget_prepared_rows(uint8_t* share) const;

  int64_t buffers = 0, prepared = 0, sums = 0;
};

struct Placement {
  int64_t block;  // Tasks with the same number have the same rows.
  int64_t x_row, out_row, rows;
  // Where this matrix of each stack starts.
  int64_t x, out, weight, scales, x_exponents, bias;
  int64_t expert = 0;  // In the other tables' stacks.
};

struct TaskContext {
  const Kernels& kernels;
  const MatmulProblem& problem;
  const Schedule& schedule;
  const Addresses& memory;
  const TaskScratch& scratch;
  uint8_t* share;
};

// Runs range number `range` of `ranges`, which divide the columns.
void run_matmul_task(const TaskContext& context, const Placement& place, int64_t range,
                     int64_t ranges);

}  // namespace fh
