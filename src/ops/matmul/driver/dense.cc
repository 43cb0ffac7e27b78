#include "ops/matmul/driver/dense.h"

#include <algorithm>
#include <vector>

#include "ops/matmul/driver/task.h"

namespace fh {
namespace {

// The problem's columns from `first_column` on.
struct Part {
  MatmulProblem problem;
  Schedule schedule;
  int64_t first_column = 0;
};

// A sweep takes only whole cells, so a wide weight's ragged last one goes to another kernel.
std::vector<Part> parts_of(const MatmulProblem& problem, const Tier& tier, const Host& host) {
  constexpr int64_t kLeastSweptColumns = 8 * kCellWidth;
  Part last{problem, schedule_for(problem, tier, host)};
  if (problem.n() % kCellWidth == 0 || problem.n() < kLeastSweptColumns) return {last};
  Part swept = last;
  swept.problem.out.columns -= problem.n() % kCellWidth;
  swept.schedule = schedule_for(swept.problem, tier, host);
  if (swept.schedule.kernel->sweep == nullptr) return {last};
  last.first_column = swept.problem.n();
  last.schedule.column_ranges = 1;
  return {swept, last};
}

TaskScratch scratch_for(const std::vector<Part>& parts, ScratchLayout& scratch) {
  const Schedule &first = parts.front().schedule, &last = parts.back().schedule;
  return {scratch, std::max(first.prepared_bytes(), last.prepared_bytes()),
          std::max(first.sums_bytes(), last.sums_bytes())};
}

class MatmulPlan final : public Plan {
 public:
  explicit MatmulPlan(const MatmulProblem& problem)
      : parts_(parts_of(problem, tier_, host_)),
        task_scratch_(scratch_for(parts_, scratch_)),
        x_batches_(problem.x.batches(problem.out.batch_shape)),
        weight_batches_(problem.weight.batches(problem.out.batch_shape)),
        out_batches_(problem.out.batches(problem.out.batch_shape)),
        scale_batches_(problem.scales.batches(problem.out.batch_shape)),
        exponent_batches_(problem.x_exponents.batches(problem.out.batch_shape)),
        bias_batches_(problem.bias.batches(problem.out.batch_shape)) {
    threads_ = parts_.front().schedule.threads;
  }

  const char* method() const override { return parts_.front().schedule.name; }
  std::vector<const Matrix*> matrices() const override { return {&parts_.front().problem.weight}; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    for (const Part& part : parts_) {
      multiply_blocks({kernels_, memory, scratch_, task_scratch_, workspace, threads_},
                      out_batches_.count() * part.schedule.row_blocks, part.schedule.column_ranges,
                      [&](int64_t block) { return block_at(part, block); });
    }
  }

 private:
  RowBlock block_at(const Part& part, int64_t block) const {
    const Schedule& schedule = part.schedule;
    const int64_t batch = block / schedule.row_blocks,
                  row = block % schedule.row_blocks * schedule.block_rows;
    return {.problem = part.problem,
            .schedule = schedule,
            .x_row = row,
            .out_row = row,
            .rows = std::min(schedule.block_rows, part.problem.m() - row),
            .x = x_batches_(batch),
            .out = out_batches_(batch),
            .weight = weight_batches_(batch),
            .scales = scale_batches_(batch),
            .x_exponents = exponent_batches_(batch),
            .bias = bias_batches_(batch),
            .first_column = part.first_column};
  }

  std::vector<Part> parts_;
  TaskScratch task_scratch_;
  Indexer x_batches_, weight_batches_, out_batches_, scale_batches_, exponent_batches_,
      bias_batches_;
};

// Makes the innermost batch axis more rows, if strides allow. False if they do not.
bool fold_batch_axis(Matrix& matrix) {
  const int64_t size = matrix.batch_shape.back(), stride = matrix.batch_strides.back();
  if (size > 1 && matrix.rows == 1) matrix.row_stride = stride;
  const bool evenly_spaced = size == 1 || stride == matrix.rows * matrix.row_stride;
  matrix.rows *= size;
  matrix.batch_shape.pop_back();
  matrix.batch_strides.pop_back();
  return evenly_spaced;
}

// Batches that share one weight are decoded for once, when they are rows of one matrix.
void fold_batches(MatmulProblem& problem) {
  if (!problem.weight.batch_shape.empty() || !problem.bias.batch_shape.empty() ||
      problem.x_exponents || problem.row_scales)
    return;
  while (!problem.x.batch_shape.empty()) {
    Matrix x = problem.x, out = problem.out;
    if (!fold_batch_axis(x) || !fold_batch_axis(out)) return;
    problem.x = std::move(x);
    problem.out = std::move(out);
  }
}

}  // namespace

PlanPointer plan_matmul(MatmulProblem problem) {
  fold_batches(problem);
  return std::make_shared<MatmulPlan>(problem);
}

}  // namespace fh
