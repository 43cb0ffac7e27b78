// Cuts attention into tasks. The cuts follow from the shapes and lengths alone, so the number of
// threads changes no result.
#pragma once

#include "ops/attention/problem.h"

namespace fh::attention {

// A row is one head of one query. Those of a key head are numbered by query, and then by head.
struct Task {
  int64_t sequence;
  int64_t first_head, heads;  // Key heads.
  int64_t first_row, rows;    // Of each.
  int64_t begin, end, step;   // Keys.
  bool is_direct;
  // Tasks that share their rows and split the keys leave partial results, which are then merged.
  int64_t part, parts, first_partial;
};

class Schedule {
 public:
  static constexpr int64_t kMostPartials = 256;

  explicit Schedule(const Problem& problem);

  int64_t tasks() const { return tasks_; }
  int64_t partials() const { return partials_; }
  double cycles() const { return cycles_; }
  bool has_panels() const { return has_panels_; }
  Task task(const Problem& problem, int64_t index) const;

 private:
  // How one sequence is cut.
  struct Cut {
    int64_t sequence, heads, row_blocks, tiles, span, step;
    bool is_direct;
    int64_t parts = 1, first_task = 0, first_partial = 0;
  };

  std::vector<Cut> cuts_;
  int64_t tasks_ = 0, partials_ = 0;
  double cycles_ = 0;
  bool has_panels_ = false;
};

}  // namespace fh::attention
