// Checks what only the data shows, and shares the tasks among threads.
#include <atomic>
#include <limits>

#include "base/error.h"
#include "ops/attention/worker.h"
#include "runtime/threads.h"

namespace fh::attention {
namespace {

void require_pages(const Problem& problem, const Addresses& memory) {
  const ByHead &table = problem.table, &cache = problem.keys.of(0);
  for (int64_t i = 0; i < std::ssize(problem.sequences); ++i) {
    const int64_t pages = ceil_div(problem.sequences[i].keys, cache.token.size);
    for (int64_t page = 0; page < pages; ++page) {
      const auto block = load_unaligned<int32_t>(table.row(memory, i, page, 0));
      require(block >= 0 && block < cache.block.size, "{}[{}, {}] is {}; it must be 0 to {}",
              table.name, i, page, block, cache.block.size - 1);
    }
  }
}

void require_triangle(const ByHead& mask, const Addresses& memory) {
  const auto at = [&](int64_t query, int64_t key) {
    return mask.row(memory, 0, query, 0)[key * mask.column.stride] != 0 ? 1 : 0;
  };
  require(at(0, 0) == 0 && at(0, 1) == 1 && at(1, 0) == 0 && at(1, 1) == 0,
          "the corner of {} is [[{}, {}], [{}, {}]]; it must be that of triu(ones(2048, 2048), "
          "diagonal=1) in this sparseMode",
          mask.name, at(0, 0), at(0, 1), at(1, 0), at(1, 1));
}

// The queries past each sequence's length.
void write_padding(const Problem& problem, const Addresses& memory) {
  const ByHead& out = problem.out;
  for (int64_t block = 0; block < out.block.size; ++block) {
    const Sequence last = problem.sequences.empty() ? Sequence{}
                          : problem.is_packed       ? problem.sequences.back()
                                                    : problem.sequences[block];
    for (int64_t token = last.first_query + last.queries; token < out.token.size; ++token) {
      for (int64_t head = 0; head < out.head.size; ++head) {
        uint8_t* row = out.row(memory, block, token, head);
        for (int64_t column = 0, stride = out.column.stride; column < out.column.size; ++column)
          store_unaligned(row + column * stride, uint16_t{0});
        if (problem.log_sums) {
          store_unaligned(problem.log_sums.row(memory, block, token, head),
                          -std::numeric_limits<float>::infinity());
        }
      }
    }
  }
}

class Attention final : public Plan {
 public:
  Attention(Problem problem, bool for_any_lengths)
      : setting_(std::move(problem), tier_, host_, scratch_), schedule_(setting_.problem) {
    if (setting_.problem.outputs_are_disjoint)
      threads_ = for_any_lengths ? thread_limit() : threads_for(schedule_.cycles());
    const int64_t partials = for_any_lengths ? Schedule::kMostPartials : schedule_.partials();
    scratch_.reserve_common(4 * partials * setting_.partial_floats());
  }

  const char* method() const override {
    return schedule_.has_panels() ? "attention/panels" : "attention/direct";
  }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const Problem& problem = setting_.problem;
    if (problem.table) require_pages(problem, memory);
    if (problem.triangle) require_triangle(problem.triangle, memory);
    write_padding(problem, memory);
    if (problem.unused_log_sum) store_unaligned(problem.unused_log_sum.row(memory, 0, 0, 0), 0.0F);

    std::vector<std::atomic<int64_t>> finished(schedule_.partials());
    parallel_for(threads_, schedule_.tasks(), [&](int64_t index, int thread) {
      const Task task = schedule_.task(problem, index);
      Worker worker(setting_, memory, scratch_.share(workspace, thread), task);
      worker.attend(index + 1 < schedule_.tasks() ? schedule_.task(problem, index + 1) : task);
      if (task.parts > 1) {
        float* partials = reinterpret_cast<float*>(ScratchLayout::common(workspace)) +
                          task.first_partial * setting_.partial_floats();
        worker.leave_partial(partials + task.part * setting_.partial_floats());
        // Whichever part ends last merges them all, in their order.
        if (++finished[task.first_partial] < task.parts) return;
        worker.merge(partials);
      }
      worker.write_results();
    });
  }

 private:
  Setting setting_;
  Schedule schedule_;
};

}  // namespace

PlanPointer plan(Problem problem, bool for_any_lengths) {
  return std::make_shared<Attention>(std::move(problem), for_any_lengths);
}

}  // namespace fh::attention
