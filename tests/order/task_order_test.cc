// Which thread takes which task, and when, is up to the system. Here the test decides it.
#include <numeric>

#include "runtime/threads.h"
#include "support/experts.h"

namespace {

using namespace support;

Random* shuffler = nullptr;  // Without one, the first thread takes all tasks in order.
int64_t shuffled_tasks = 0;

}  // namespace

extern "C" void __wrap__ZN2fh9run_tasksEilPFvPKvliES1_(int threads, int64_t tasks,
                                                       fh::TaskFunction function,
                                                       const void* context) {
  std::vector<int64_t> order(tasks);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < tasks; ++i) {
    int thread = 0;
    if (shuffler != nullptr) {
      std::swap(order[i], order[shuffler->between(i, tasks - 1)]);
      thread = shuffler->one_in(4) ? threads - 1 : 0;
      ++shuffled_tasks;
    }
    function(context, order[i], thread);
  }
}

namespace {

// A large tensor whose rows are overlapping windows on a few values.
Placed windows_on(const Data& values, const Shape& shape, const Shape& strides) {
  return Placed(values).with([&](View& view) { view.shape = shape, view.strides = strides; });
}

// At this depth, a thread keeps a small group's prepared rows and has no room for a large one's.
TEST(TaskOrders, LeaveADeepGroupedMatmulOfUnevenGroupsUnchanged) {
  constexpr int64_t kK = 24576, kN = 192, kM = 198;
  Random random(1);
  const Data x = random.activations(ACL_FLOAT16, {kK + 7 * kM}),
             weight = random.activations(ACL_FLOAT16, {3 * kK + kN + 20}, 0.02);
  const std::vector<double> x_values = x.values(), weights = weight.values();
  foothill::check(foothillSetNumThreads(2));
  for (const std::vector<int64_t>& counts : {std::vector<int64_t>{132, 2, 64}, {1, 180, 17}}) {
    const GroupedCall grouped{.x = windows_on(x, {kM, kK}, {7, 1}),
                              .weight = windows_on(weight, {3, kK, kN}, {10, 3, 1}),
                              .groups = group_list(counts, 0),
                              .out = Placed(ACL_FLOAT16, {kM, kN})};
    shuffler = nullptr;
    ASSERT_TRUE(succeeded(grouped.run()));
    const Data in_order = grouped.out[0].read();
    for (int64_t expert = 0, row = 0; expert < 3; row += counts[expert++]) {
      for (const int64_t n : {int64_t{0}, kN - 1}) {
        Sum sum;
        for (int64_t k = 0; k < kK; ++k)
          sum.add(x_values[7 * row + k] * weights[10 * expert + 3 * k + n]);
        EXPECT_TRUE(near_sums(Data(ACL_FLOAT16, {1}, {in_order[row * kN + n]}), {sum}, 1e-5));
      }
    }
    shuffler = &random;
    for (int order = 0; order < 8; ++order) {
      ASSERT_TRUE(succeeded(grouped.run()));
      EXPECT_TRUE(same_codes(grouped.out[0].read(), in_order)) << "order " << order;
    }
  }
  EXPECT_GT(shuffled_tasks, 100);
}

}  // namespace
