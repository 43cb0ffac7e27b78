// Checks what only the data shows, and shares the tasks among threads.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "ops/attention/worker.h"
#include "runtime/threads.h"

namespace fh::attention {
namespace {

void require_triangle_row(const ByHead& mask, const Addresses& memory, int64_t query,
                          int64_t keys) {
  const uint8_t* row = mask.row(memory, 0, query, 0);
  if (mask.column.stride == 1 && row[0] == 0 && std::memcmp(row, row + 1, query) == 0 &&
      std::memchr(row + query + 1, 0, keys - query - 1) == nullptr)
    return;
  for (int64_t key = 0; key < keys; ++key) {
    const uint8_t value = row[key * mask.column.stride];
    require((value != 0) == (key > query),
            "{} holds {} at [{}, {}]; in this sparseMode it must be triu(ones(2048, 2048), "
            "diagonal=1). Give any other mask in sparseMode 0 or 1",
            mask.name, value, query, key);
  }
}

// Only the rows that a sequence's queries could stand for, so that decoding reads just two.
void require_triangle(const Problem& problem, const Addresses& memory) {
  for (const Sequence& each : problem.sequences) {
    const int64_t size = std::clamp<int64_t>(std::max(each.queries, each.keys), 2, kTemplate),
                  rows = std::min(each.queries, size);
    for (int64_t row = 0; row < rows; ++row)
      require_triangle_row(problem.triangle, memory, row, size);
    for (int64_t row = std::max(rows, size - rows); row < size; ++row)
      require_triangle_row(problem.triangle, memory, row, size);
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
    require_pages(memory, problem.table, problem.keys.of(0), problem.sequences);
    if (problem.triangle) require_triangle(problem, memory);
    write_padding(problem, memory);
    if (problem.unused_log_sum) store_unaligned(problem.unused_log_sum.row(memory, 0, 0, 0), 0.0F);

    run_schedule(setting_, schedule_, threads_, scratch_, memory, workspace);
  }

 private:
  Setting setting_;
  Schedule schedule_;
};

}  // namespace

void write_padding(const Problem& problem, const Addresses& memory) {
  const ByHead& out = problem.out;
  for_each_padding_token(
      out, problem.sequences, problem.is_packed, [&](int64_t block, int64_t token) {
        for (int64_t head = 0; head < out.head.size; ++head) {
          uint8_t* row = out.row(memory, block, token, head);
          for (int64_t column = 0, stride = out.column.stride; column < out.column.size; ++column)
            store_unaligned(row + column * stride, uint16_t{0});
          const auto set = [&](const ByHead& tensor, float value) {
            if (tensor) store_unaligned(tensor.row(memory, block, token, head), value);
          };
          set(problem.log_sums, -std::numeric_limits<float>::infinity());
          set(problem.peaks, -std::numeric_limits<float>::infinity());
          set(problem.totals, 0);
        }
      });
}

void run_schedule(const Setting& setting, const Schedule& schedule, int threads,
                  const ScratchLayout& scratch, const Addresses& memory, uint8_t* workspace) {
  const Problem& problem = setting.problem;
  std::vector<std::atomic<int64_t>> finished(schedule.partials());
  parallel_for(threads, schedule.tasks(), [&](int64_t index, int thread) {
    const Task task = schedule.task(problem, index);
    Worker worker(setting, memory, scratch.share(workspace, thread), task);
    worker.attend(index + 1 < schedule.tasks() ? schedule.task(problem, index + 1) : task);
    if (task.parts > 1) {
      float* partials = reinterpret_cast<float*>(ScratchLayout::common(workspace)) +
                        task.first_partial * setting.partial_floats();
      worker.leave_partial(partials + task.part * setting.partial_floats());
      // Whichever part ends last merges them all, in their order.
      if (++finished[task.first_partial] < task.parts) return;
      worker.merge(partials);
    }
    worker.write_results();
  });
}

PlanPointer plan(Problem problem, bool for_any_lengths) {
  return std::make_shared<Attention>(std::move(problem), for_any_lengths);
}

}  // namespace fh::attention
