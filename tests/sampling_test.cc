#include <numeric>

#include "support/harness.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(TopKTopP);

// By a full sort: whether each value stays.
std::vector<bool> kept_logits(const std::vector<double>& row, int64_t k, std::optional<double> p) {
  const int64_t width = std::ssize(row);
  Shape order(width);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return row[a] < row[b]; });
  const double least = row[order[std::max<int64_t>(width - k, 0)]], highest = row[order.back()];
  const auto weight = [&](double value) { return value < least ? 0 : std::exp(value - highest); };
  double total = 0, running = 0;
  for (const double value : row) total += weight(value);
  std::vector<bool> kept(width);
  for (const int64_t i : order) {
    running += weight(row[i]) / total;
    kept[i] = row[i] >= least && (!p || running > 1 - *p || i == order.back());
  }
  return kept;
}

struct SamplingCall {
  Placed logits{ACL_FLOAT, {2, 5}}, p = Data(ACL_FLOAT, {2}, {0.5}), k = Data(ACL_INT32, {2}, {2});
  Placed out = Data(ACL_FLOAT, {2, 5}, {7});

  Outcome run() const { return call(FOOTHILL_OP(aclnnApplyTopKTopP), logits, p, k, out); }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST_P(TopKTopP, MatchesASort) {
  for_seeds(100, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
    const int64_t rows = random.size(3), width = random.size(random.one_in(10) ? 5000 : 100);
    const int64_t levels = random.pick({1, 3, 40, 1 << 20}), given = random.between(0, 2);
    Data logits = random.fill(type, {rows, width}, [&] {
      const auto level = static_cast<double>(random.between(-levels, levels));
      return random.one_in(20) ? -INFINITY : 6 * level / static_cast<double>(levels);
    });
    for (int64_t row = 0; row < rows; ++row) logits.codes[row * width] = 0;
    const auto chance = [&] {
      return static_cast<double>(std::clamp<int64_t>(random.between(-9, 109), 0, 100)) / 100;
    };
    const Data p = given == 0 ? Data() : random.fill(type, {rows}, chance);
    const Data k = given == 1 ? Data() : random.codes_between(ACL_INT32, {rows}, 1, width + 2);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const SamplingCall sampling{place(logits), place(p), place(k), place(Data(type, logits.shape))};
    ASSERT_TRUE(succeeded(sampling.run()) && sampling.out.rest_is_untouched());
    const std::vector<double> values = logits.values(), results = sampling.out.read().values();
    for (int64_t row = 0; row < rows; ++row) {
      // A running sum that is this near 1 - p may fall on either side.
      const auto kept = [&](double error) {
        return kept_logits({&values[row * width], &values[row * width] + width},
                           k ? static_cast<int64_t>(k[row]) : width,
                           p ? std::optional(1 - (1 - p[row]) * (1 + error)) : std::nullopt);
      };
      const std::vector<bool> must = kept(3e-6), may = kept(-3e-6);
      for (int64_t i = 0, at = row * width; i < width; ++i, ++at) {
        ASSERT_TRUE((may[i] && results[at] == values[at]) || (!must[i] && results[at] == -INFINITY))
            << "row " << row << ", column " << i;
      }
    }
  });
}

TEST_P(TopKTopP, TakesRowsWithoutProbabilities) {
  const double inf = INFINITY;
  const Data logits(ACL_FLOAT, {3, 3}, {1, NAN, 2, 1, inf, 2, -inf, -inf, -inf});
  const SamplingCall sampling{
      logits, Data(ACL_FLOAT, {3}, {0.1}), Data(ACL_INT32, {3}, {2}), {ACL_FLOAT, {3, 3}}};
  ASSERT_TRUE(succeeded(sampling.run()));
  EXPECT_TRUE(same_codes(sampling.out.read(),
                         {ACL_FLOAT, {3, 3}, {1, NAN, 2, -inf, inf, 2, -inf, -inf, -inf}}));
}

TEST(TopKTopPCall, Refuses) {
  expect_refusals<SamplingCall>({
      {[](auto& c) {
         c.k = Data(ACL_INT32, {2}, {1, 0});
       },
       {"k[1] is 0"}},
      {[](auto& c) {
         c.k = {ACL_INT64, {2}};
       },
       {"k has dtype"}},
      {[](auto& c) {
         c.p = {ACL_FLOAT16, {2}};
       },
       {"p has dtype"}},
      {[](auto& c) {
         c.p = {ACL_FLOAT, {1}};
       },
       {"p has shape"}},
      {[](auto& c) { c.p = c.k = Placed(); }, {"both null"}},
      {[](auto& c) {
         c.out = {ACL_FLOAT, {2, 4}};
       },
       {"out has shape"}},
  });
}

TEST(TopKTopPCall, DoesNotDependOnThreads) {
  Random random(5);
  SamplingCall sampling{
      random.activations(ACL_FLOAT, {9, 7000}, 0.1), random.uniform(ACL_FLOAT, {9}, 0, 1), {}};
  expect_same_for_any_thread_count([&] {
    sampling.out = {ACL_FLOAT, {9, 7000}};
    EXPECT_TRUE(succeeded(sampling.run()));
    return sampling.out.bytes();
  });
}

}  // namespace
