#include "ops/matmul/driver/grouped.h"

#include <tuple>
#include <utility>

#include "ops/matmul/driver/sources.h"

namespace fh {
namespace {

// Each count up to this has its schedule tried, to size the workspace before the counts are known.
constexpr int64_t kMostGroupRows = 132;
constexpr int64_t kTasksPerThread = 8;

auto schedule_inputs(const MatmulProblem& problem) {
  return std::tuple(problem.m(), problem.n(), problem.k(), problem.weight.nz,
                    problem.weight.transposed, sweep_operands(problem));
}

}  // namespace

GroupedProduct::GroupedProduct(GroupedJob job, const Tier& tier, const Host& host,
                               ScratchLayout& scratch)
    : job_(std::move(job)), tier_(tier), host_(host) {
  int64_t prepared_bytes = 0, sums_bytes = 0;
  double cycles = 0;
  bool disjoint = true;
  const MatmulProblem* previous = nullptr;
  for (const MatmulProblem& problem : job_.problems) {
    disjoint = disjoint && problem.out_rows_are_disjoint;
    cycles = std::max(cycles, cycles_for(problem, problem.m()));
    if (problem.n() == 0 ||
        (previous != nullptr && schedule_inputs(*previous) == schedule_inputs(problem)))
      continue;
    previous = &problem;
    for (int64_t rows = 1; rows <= std::min(problem.m(), kMostGroupRows); ++rows) {
      const Schedule schedule = schedule_for_rows(problem, tier_, host_, rows);
      prepared_bytes = std::max(prepared_bytes, schedule.prepared_bytes());
      sums_bytes = std::max(sums_bytes, schedule.sums_bytes());
    }
  }
  task_scratch_ = {scratch, prepared_bytes, sums_bytes};
  threads_ = disjoint ? threads_for(cycles) : 1;
}

std::vector<const Matrix*> GroupedProduct::weights() const {
  std::vector<const Matrix*> matrices;
  matrices.reserve(job_.problems.size());
  for (const MatmulProblem& problem : job_.problems) matrices.push_back(&problem.weight);
  return matrices;
}

// How rows are cut depends on their count alone, so the thread count changes no sum's order.
std::vector<RowBlock> GroupedProduct::blocks_of(std::span<const Segment> segments) const {
  std::vector<RowBlock> blocks;
  int64_t begin = 0;
  for (const auto& [end, group] : segments) {
    const int64_t count = end - std::exchange(begin, end), first = end - count;
    if (count == 0) continue;
    const MatmulProblem& problem = job_.problems[job_.problems.size() > 1 ? group : 0];
    if (problem.n() == 0) continue;
    const int64_t expert = job_.weight_is_stack ? group : 0;
    const Schedule schedule =
        schedule_for_rows(problem, tier_, host_, ceil_div(count, ceil_div(count, kMostGroupRows)));
    for (int64_t done = 0; done < count; done += schedule.block_rows) {
      blocks.push_back({.problem = problem,
                        .schedule = schedule,
                        .x_row = done + (job_.x_is_list ? 0 : first),
                        .out_row = done + (job_.out_is_list ? 0 : first),
                        .rows = std::min(schedule.block_rows, count - done),
                        .weight = start_of(problem.weight, expert),
                        .scales = start_of(problem.scales, expert),
                        .bias = start_of(problem.bias, expert),
                        .expert = expert});
    }
  }
  return blocks;
}

void GroupedProduct::run(const Addresses& memory, const ScratchLayout& scratch, uint8_t* workspace,
                         std::span<const Segment> segments) const {
  const std::vector<RowBlock> blocks = blocks_of(segments);
  if (blocks.empty()) return;
  const bool whole_rows = std::ranges::any_of(
      blocks, [](const RowBlock& block) { return block.schedule.reads_whole_rows; });
  const int64_t ranges =
      threads_ == 1 ? 1
                    : ceil_div((whole_rows ? 1 : kTasksPerThread) * threads_, std::ssize(blocks));
  multiply_blocks({tier_.kernels, memory, scratch, task_scratch_, workspace, threads_},
                  std::ssize(blocks), ranges, [&](int64_t block) { return blocks[block]; });
}

}  // namespace fh
