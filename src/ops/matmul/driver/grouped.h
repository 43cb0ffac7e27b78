// Runs of rows, each times its own expert's weight, in one parallel loop.
#pragma once

#include "ops/common/groups.h"
#include "ops/matmul/driver/task.h"

namespace fh {

struct GroupedJob {
  // One for all groups, or one for each.
  std::vector<MatmulProblem> problems;
  bool weight_is_stack = true;
  // Whether a group has its own x or out, rather than its run of the rows of one.
  bool x_is_list = false, out_is_list = false;
};

class GroupedProduct {
 public:
  GroupedProduct(GroupedJob job, const Tier& tier, const Host& host, ScratchLayout& scratch);

  int threads() const { return threads_; }
  std::vector<const Matrix*> weights() const;
  void run(const Addresses& memory, const ScratchLayout& scratch, uint8_t* workspace,
           std::span<const Segment> segments) const;

 private:
  std::vector<RowBlock> blocks_of(std::span<const Segment> segments) const;

  GroupedJob job_;
  const Tier& tier_;
  const Host& host_;
  TaskScratch task_scratch_;
  int threads_ = 1;
};

}  // namespace fh
