// What a capture stores: the tasks of each stream that took part, and the order among them.
#pragma once

#include <optional>
#include <vector>

#include "runtime/queues.h"

namespace fh {

// An operator call that an update may replace, even while a replay waits before it. The runtime's
// lock guards it.
using Replaceable = std::shared_ptr<StreamTask>;

// Branch 0 is the stream that began the capture. A point is one recording of an ordinary event.
class Graph {
 public:
  size_t add_branch();
  void add_task(size_t branch, StreamTask task);
  Replaceable add_replaceable(size_t branch, StreamTask task);
  size_t add_point(size_t branch);
  void add_wait(size_t branch, size_t point);

  // Whether branch 0 has waited, directly or not, for all of this one.
  bool has_returned(size_t branch) const;
  // For run_branches(), with signals of their own.
  std::vector<std::vector<StreamTask>> tasks_of_a_replay() const;

 private:
  // How many of each branch's steps are known to come before.
  using Seen = std::vector<size_t>;

  struct Step {
    StreamTask task;
    std::optional<size_t> point;
    bool sets_point = false;
  };
  struct Branch {
    std::vector<Step> steps;
    Seen seen;
  };

  void add_step(size_t branch, Step step);

  std::vector<Branch> branches_;
  std::vector<Seen> points_;
};

}  // namespace fh
