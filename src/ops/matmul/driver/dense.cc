#include "ops/matmul/driver/dense.h"

#include "ops/matmul/driver/task.h"

namespace fh {
namespace {

class MatmulPlan final : public Plan {
 public:
  explicit MatmulPlan(MatmulProblem problem)
      : problem_(std::move(problem)),
        schedule_(schedule_for(problem_, tier_, host_)),
        task_scratch_(scratch_, schedule_.prepared_bytes(), schedule_.sums_bytes()),
        x_batches_(problem_.x.batches(problem_.out.batch_shape)),
        weight_batches_(problem_.weight.batches(problem_.out.batch_shape)),
        out_batches_(problem_.out.batches(problem_.out.batch_shape)),
        scale_batches_(problem_.scales.batches(problem_.out.batch_shape)),
        exponent_batches_(problem_.x_exponents.batches(problem_.out.batch_shape)),
        bias_batches_(problem_.bias.batches(problem_.out.batch_shape)) {
    threads_ = schedule_.threads;
  }

  const char* method() const override { return schedule_.name; }
  std::vector<const Matrix*> matrices() const override { return {&problem_.weight}; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    multiply_blocks({kernels_, memory, scratch_, task_scratch_, workspace, threads_},
                    out_batches_.count() * schedule_.row_blocks, schedule_.column_ranges,
                    [this](int64_t block) { return block_at(block); });
  }

 private:
  RowBlock block_at(int64_t block) const {
    const int64_t batch = block / schedule_.row_blocks,
                  row = block % schedule_.row_blocks * schedule_.block_rows;
    return {.problem = problem_,
            .schedule = schedule_,
            .x_row = row,
            .out_row = row,
            .rows = std::min(schedule_.block_rows, problem_.m() - row),
            .x = x_batches_(batch),
            .out = out_batches_(batch),
            .weight = weight_batches_(batch),
            .scales = scale_batches_(batch),
            .x_exponents = exponent_batches_(batch),
            .bias = bias_batches_(batch)};
  }

  MatmulProblem problem_;
  Schedule schedule_;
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
  return std::make_shared<MatmulPlan>(std::move(problem));
}

}  // namespace fh
