#include "runtime/graph.h"

#include <algorithm>

#include "runtime/lock.h"

namespace fh {

size_t Graph::add_branch() {
  branches_.emplace_back();
  for (Branch& branch : branches_) branch.seen.resize(branches_.size());
  return branches_.size() - 1;
}

void Graph::add_step(size_t branch, Step step) {
  branches_[branch].steps.push_back(std::move(step));
  ++branches_[branch].seen[branch];
}

void Graph::add_task(size_t branch, StreamTask task) { add_step(branch, {std::move(task)}); }

Replaceable Graph::add_replaceable(size_t branch, StreamTask task) {
  auto latest = std::make_shared<StreamTask>(std::move(task));
  add_task(branch, {latest->call, [latest](aclrtStream stream) {
                      auto lock = lock_runtime();
                      const StreamTask now = *latest;
                      lock.unlock();
                      now.run(stream);
                    }});
  return latest;
}

size_t Graph::add_point(size_t branch) {
  add_step(branch, {.point = points_.size(), .sets_point = true});
  points_.push_back(branches_[branch].seen);
  return points_.size() - 1;
}

void Graph::add_wait(size_t branch, size_t point) {
  add_step(branch, {.point = point});
  Seen& seen = branches_[branch].seen;
  for (size_t other = 0; other < points_[point].size(); ++other)
    seen[other] = std::max(seen[other], points_[point][other]);
}

bool Graph::has_returned(size_t branch) const {
  return branches_[0].seen[branch] == branches_[branch].steps.size();
}

std::vector<std::vector<StreamTask>> Graph::tasks_of_a_replay() const {
  std::vector<SignalPointer> signals(points_.size());
  std::ranges::generate(signals, [] { return std::make_shared<Signal>(); });
  std::vector<std::vector<StreamTask>> all;
  for (const Branch& branch : branches_) {
    std::vector<StreamTask>& tasks = all.emplace_back();
    tasks.reserve(branch.steps.size());
    for (const auto& [task, point, sets_point] : branch.steps)
      tasks.push_back(point ? (sets_point ? setting : awaiting)(signals[*point]) : task);
  }
  return all;
}

}  // namespace fh
