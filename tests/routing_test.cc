#include <numeric>

#include "reference/quantizers.h"
#include "support/experts.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Routing);

// Indices by falling score; equal ones keep their order.
std::vector<int64_t> ranking_of(const std::vector<double>& scores) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  return order;
}

struct GatingCall {
  Placed x = Data(ACL_FLOAT, {2, 8}, {1, 2, 3}), bias;
  int64_t k = 2, kept_groups = 1, groups = 1, select_mode = 0, renorm = 0, norm_type = 0;
  Placed y{ACL_FLOAT, {2, 2}}, experts{ACL_INT32, {2, 2}}, chances;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnMoeGatingTopK), x, bias, k, kept_groups, groups, select_mode,
                renorm, norm_type, chances != nullptr, 2.5, 1e-20, y, experts, chances);
  }
  bool wrote_nothing() const { return y.is_untouched() && experts.is_untouched(); }
};

TEST_P(Routing, GatingMatchesDoubles) {
  for_seeds(80, [](Random& random) {
    const int64_t tokens = random.size(5), groups = random.between(1, 5),
                  length = 1 + random.size(30, 8), count = groups * length;
    const int64_t kept = random.between(1, groups),
                  k = random.between(1, std::min<int64_t>(kept * length, 9));
    // Steps of a quarter give many exact ties, and no near one.
    const auto steps = [&](const Shape& shape, aclDataType type) {
      return random.fill(type, shape,
                         [&] { return static_cast<double>(random.between(-12, 12)) / 4; });
    };
    const Data x = steps({tokens, count}, any_float(random)),
               bias = random.one_in(2) ? Data() : steps({count}, x.type);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const GatingCall gating{place(x),
                            place(bias),
                            k,
                            kept,
                            groups,
                            random.between(0, 1),
                            0,
                            random.between(0, 1),
                            place(Data(x.type, {tokens, k})),
                            place(Data(ACL_INT32, {tokens, k})),
                            place(Data(ACL_FLOAT, x.shape))};
    ASSERT_TRUE(succeeded(gating.run()));

    const Data given = gating.chances.read();
    std::vector<Sum> chances, weights;
    std::vector<double> chosen;
    for (int64_t t = 0; t < tokens; ++t) {
      double total = 0;
      for (int64_t e = 0; e < count; ++e) total += std::exp(x[t * count + e]);
      std::vector<double> scores, group_scores;
      for (int64_t e = 0; e < count; ++e) {
        const double power = std::exp(x[t * count + e]),
                     chance = power / (gating.norm_type == 1 ? 1 + power : total);
        chances.push_back({chance, chance});
        // The ranking is of the float32 scores.
        scores.push_back(static_cast<float>(given[t * count + e] + (bias ? bias[e] : 0)));
      }
      for (int64_t g = 0; g < groups; ++g) {
        std::vector<double> run(scores.begin() + g * length, scores.begin() + (g + 1) * length);
        std::ranges::sort(run, std::greater());
        group_scores.push_back(static_cast<float>(run[0] + (gating.select_mode == 1 ? run[1] : 0)));
      }
      const std::vector<int64_t> best_groups = ranking_of(group_scores);
      for (int64_t g = kept; g < groups; ++g)
        std::fill_n(scores.begin() + best_groups[g] * length, length, -INFINITY);
      const std::vector<int64_t> best = ranking_of(scores);
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += chances[t * count + best[j]].value;
      for (int64_t j = 0; j < k; ++j) {
        chosen.push_back(static_cast<double>(best[j]));
        weights.emplace_back().add(2.5 * chances[t * count + best[j]].value /
                                   (gating.norm_type == 1 ? sum : 1));
      }
    }
    EXPECT_TRUE(near_sums(given, chances, 2e-6));
    EXPECT_EQ(gating.experts.read().values(), chosen);
    EXPECT_TRUE(near_sums(gating.y.read(), weights, 3e-6));
  });
}

TEST_P(Routing, SoftmaxGatingKnowsFinishedTokensMasksAndNan) {
  const Placed y(ACL_FLOAT, {1, 3, 2}), experts(ACL_INT32, {1, 3, 2}), rows(ACL_INT32, {1, 3, 2});
  const Data x(ACL_FLOAT, {1, 3, 3}, {-INFINITY, 1000, -INFINITY, 0, 0, 0, 1, NAN, 2});
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeGatingTopKSoftmax), Placed(x),
                             Placed(Data(ACL_BOOL, {1, 3}, {0, 1, 0})), 2, y, experts, rows)));
  EXPECT_TRUE(same_codes(y.read(), {ACL_FLOAT, {1, 3, 2}, {1, 0, 1.0F / 3, 1.0F / 3, NAN, NAN}}));
  EXPECT_EQ(experts.read().values(), (std::vector<double>{1, 0, 3, 3, 0, 1}));
  EXPECT_EQ(rows.read().values(), (std::vector<double>{0, 3, 1, 4, 2, 5}));
}

struct InitRoutingCall {
  Placed x = Data(ACL_BF16, {3, 4}, {1, 2, 3, 4, 5}),
         experts = Data(ACL_INT32, {3, 2}, {2, 0, 0, 3, 2, 3}), scale, offset;
  int64_t active = -1, capacity = -1, expert_count = 4, drop_mode = 0, count_type = 1,
          quant_mode = -1;
  Shape range;
  int64_t index_type = 0;
  Placed rows{ACL_BF16, {6, 4}}, index{ACL_INT32, {6}}, counts{ACL_INT64, {4}}, row_scales;

  Outcome run() const {
    const auto array = array_of(range);
    return call(FOOTHILL_OP(aclnnMoeInitRoutingV3), x, experts, scale, offset, active, capacity,
                expert_count, drop_mode, count_type, counts != nullptr, quant_mode, array.get(),
                index_type, rows, index, counts, row_scales);
  }
  bool wrote_nothing() const { return rows.is_untouched() && index.is_untouched(); }
};

Data gathered(const Data& data, const std::vector<int64_t>& rows) {
  Shape shape = data.shape;
  shape[0] = std::ssize(rows);
  Data result(data.type, shape);
  const int64_t width = data.count() / data.size(0);
  for (int64_t i = 0; i < result.count(); ++i)
    result.codes[i] = rows[i / width] < 0 ? 0 : data.codes[rows[i / width] * width + i % width];
  return result;
}

void expect_quantized_rows(const InitRoutingCall& routing, const Data& rows,
                           const std::vector<int64_t>& tables) {
  const int64_t count = rows.size(0), width = rows.size(1);
  const Data codes = first_rows(routing.rows.read(), count);
  if (routing.quant_mode > 1) {
    const reference::MxQuantizer quantizer{.type = codes.type,
                                           .algorithm = routing.quant_mode == 9 ? 0 : 1};
    const auto expected = quantizer.quantize_rows(rows);
    EXPECT_TRUE(same_codes(codes, expected.codes));
    EXPECT_EQ(first_rows(routing.row_scales.read(), count).codes, expected.exponents.codes);
    return;
  }
  const Data scale = routing.scale == nullptr ? Data(ACL_FLOAT, {1}, {1}) : routing.scale.read();
  std::vector<Sum> values(rows.count()), scales(count);
  for (int64_t i = 0; i < rows.count(); ++i) {
    values[i].add(rows[i] * scale.cyclic(tables[i / width] * width + i % width));
    if (routing.quant_mode == 0) values[i].add(routing.offset.read()[0]);
    scales[i / width].value = scales[i / width].magnitude =
        std::max(scales[i / width].value, values[i].magnitude / 127);
  }
  for (int64_t i = 0; routing.quant_mode == 1 && i < rows.count(); ++i) {
    const double by = scales[i / width].value;
    values[i] = by == 0 ? Sum() : Sum{values[i].value / by, values[i].magnitude / by};
  }
  EXPECT_TRUE(rounds_sums(codes, values, 1e-5));
  if (routing.quant_mode == 1) {
    EXPECT_TRUE(near_sums(first_rows(routing.row_scales.read(), count), scales, 1e-6));
  }
}

TEST_P(Routing, SortingMatchesAPlainLoop) {
  for_seeds(100, [](Random& random) {
    const int64_t tokens = random.size(9), k = random.between(1, 4), count = random.between(1, 6),
                  width = 2 * random.size(50, 16);
    const int64_t lowest = random.between(0, count - 1), end = random.between(lowest + 1, count),
                  mode = random.pick({-1, -1, 0, 1, 1, 2, 3, 9});
    const int64_t active = random.one_in(3) ? random.between(1, tokens * k) : -1,
                  kept = active > 0 ? active : tokens * k;
    const Data x =
        random.activations(mode == 2 || mode == 3 ? ACL_BF16 : any_float(random), {tokens, width});
    const Data experts = random.fill(
        ACL_INT32, {tokens, k}, [&] { return static_cast<double>(random.between(-1, count)); });
    const Data scale =
        mode > 1 || (mode != 0 && random.one_in(2))
            ? Data()
            : random.uniform(ACL_FLOAT,
                             mode == -1  ? Shape{tokens}
                             : mode == 0 ? Shape{1}
                                         : Shape{random.pick({int64_t{1}, end - lowest}), width},
                             1, 9);
    const aclDataType type = mode == -1  ? x.type
                             : mode < 2  ? ACL_INT8
                             : mode == 2 ? ACL_FLOAT8_E5M2
                             : mode == 3 ? ACL_FLOAT8_E4M3FN
                                         : ACL_FLOAT4_E2M1;
    const int64_t count_type = random.between(0, 2);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const InitRoutingCall routing{
        place(x),
        place(experts),
        place(scale),
        mode == 0 ? Data(ACL_FLOAT, {1}, {-3.5}) : Data(),
        active,
        -1,
        count,
        0,
        count_type,
        mode,
        {lowest, end},
        random.between(0, 1),
        place(Data(type, {kept, width})),
        place(Data(ACL_INT32, {tokens * k})),
        place(random.any_codes(ACL_INT64, count_type == 2 ? Shape{count, 2} : Shape{end - lowest})),
        mode > 1 ? Placed(ACL_FLOAT8_E8M0, {kept, (width + 63) / 64 * 2})
                 : place(Data(ACL_FLOAT, {kept}))};
    ASSERT_TRUE(succeeded(routing.run()));

    std::vector<double> slots, positions(tokens * k, -1), counts;
    std::vector<int64_t> sources, tables;
    for (int64_t e = lowest; e < end; ++e) {
      const size_t before = slots.size();
      for (int64_t slot = 0; slot < tokens * k; ++slot) {
        if (experts[slot] != static_cast<double>(e)) continue;
        positions[slot] = static_cast<double>(slots.size());
        slots.push_back(static_cast<double>(slot));
        if (std::ssize(sources) < kept) sources.push_back(slot / k), tables.push_back(e - lowest);
      }
      if (count_type == 2 && slots.size() == before) continue;
      if (count_type == 2) counts.push_back(static_cast<double>(e));
      counts.push_back(static_cast<double>(slots.size() - (count_type == 0 ? 0 : before)));
    }
    counts.resize(routing.counts.read().count());
    EXPECT_EQ(routing.counts.read().values(), counts);
    for (int64_t rank = end; rank <= count + 1; ++rank) {
      for (int64_t slot = 0; slot < tokens * k; ++slot) {
        const auto expert = static_cast<int64_t>(experts[slot]);
        if ((expert < lowest ? count + 1 : expert) == rank)
          slots.push_back(static_cast<double>(slot));
      }
    }
    EXPECT_EQ(routing.index.read().values(), routing.index_type == 0 ? positions : slots);
    EXPECT_TRUE(routing.rows.rest_is_untouched(std::ssize(sources) * width));
    if (mode != -1) return expect_quantized_rows(routing, gathered(x, sources), tables);
    EXPECT_TRUE(
        same_codes(first_rows(routing.rows.read(), std::ssize(sources)), gathered(x, sources)));
    if (scale) {
      EXPECT_TRUE(same_codes(first_rows(routing.row_scales.read(), std::ssize(sources)),
                             gathered(scale, sources)));
    }
  });
}

TEST_P(Routing, AHalfPeakIsCutBeforeItBecomesAScale) {
  // 449 is above E4M3's largest value, and as BFLOAT16 is not.
  const InitRoutingCall routing{.x = Data(ACL_FLOAT16, {3, 34}, {449, -3}),
                                .quant_mode = 3,
                                .rows = {ACL_FLOAT8_E4M3FN, {6, 34}},
                                .row_scales = {ACL_FLOAT8_E8M0, {6, 2}}};
  ASSERT_TRUE(succeeded(routing.run()));
  EXPECT_TRUE(same_codes(routing.row_scales.read(), {ACL_FLOAT8_E8M0, {6, 2}, {1}}));
  EXPECT_TRUE(same_codes(routing.rows.read(), {ACL_FLOAT8_E4M3FN, {6, 34}, {448, -3}}));
}

TEST(RoutingForms, AgreeOnOneExample) {
  using Values = std::vector<double>;
  const InitRoutingCall given;
  const Data sorted = gathered(given.x.read(), {0, 1, 0, 2, 1, 2});
  const Placed rows(ACL_BF16, {6, 4}), index(ACL_INT32, {6}), experts(ACL_INT32, {6}),
      counts(ACL_INT32, {4});
  const Placed columns = Data(ACL_INT32, {3, 2}, {0, 3, 1, 4, 2, 5});
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeInitRouting), given.x, columns, given.experts, 3,
                             rows, index, experts)));
  EXPECT_TRUE(same_codes(rows.read(), sorted));
  EXPECT_EQ(index.read().values(), (Values{2, 1, 3, 0, 4, 5}));
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeComputeExpertTokens), experts, 4, counts)));
  EXPECT_EQ(counts.read().values(), (Values{2, 2, 4, 6}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnMoeComputeExpertTokens),
                           Placed(Data(ACL_INT32, {2}, {1, 0})), 4, counts),
                      {"0 at entry 1", "sorted"}));

  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeInitRoutingV2), given.x, given.experts, 0, 0, 4, 0,
                             2, false, rows, index, counts, nullptr)));
  EXPECT_EQ(index.read().values(), (Values{2, 0, 1, 4, 3, 5}));
  EXPECT_EQ(counts.read().values(), (Values{2, 0, 2, 2}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnMoeInitRoutingV2), given.x, given.experts, 0, 0, 3, 0,
                           0, false, rows, index, nullptr, nullptr),
                      {"expertIdx has 3 at entry 3"}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnMoeInitRoutingV2), given.x,
                           Placed(Data(ACL_INT32, {3, 2}, {0, 1, 2, 0, -1, 1})), 0, 0, 3, 0, 0,
                           false, rows, index, nullptr, nullptr),
                      {"expertIdx has -1 at entry 4", "0 to 2"}));

  const Placed fewer(ACL_BF16, {4, 4});
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnMoeTokenPermute), given.x,
                             Placed(Data(ACL_INT64, {3, 2}, given.experts.read().values())), -2,
                             false, fewer, experts)));
  EXPECT_TRUE(same_codes(fewer.read(), first_rows(sorted, 4)) &&
              same_codes(experts.read(), index.read()));

  const InitRoutingCall capped{
      .capacity = 1, .drop_mode = 1, .rows = Data(ACL_BF16, {4, 1, 4}, {9})};
  ASSERT_TRUE(succeeded(capped.run()));
  EXPECT_EQ(capped.rows.read().codes, gathered(given.x.read(), {0, -1, 0, 1}).codes);
  EXPECT_EQ(capped.index.read().values(), (Values{2, 0, -1, 3, -1, -1}));
  EXPECT_EQ(capped.counts.read().values(), (Values{2, 0, 2, 2}));
}

struct CombineCall {
  Placed rows = Data(ACL_FLOAT, {4, 3}, {1}), index = Data(ACL_INT32, {4}, {3, 1, 0, 2}), first,
         second, bias, weights{ACL_FLOAT, {2, 2}}, experts;
  int64_t mode = 0;
  Placed out = Data(ACL_FLOAT, {2, 3}, {7});
  enum Entry { kV2, kOldest, kUnpermute } entry = kV2;
  Shape restored;

  Outcome run() const {
    if (entry == kUnpermute)
      return call(FOOTHILL_OP(aclnnMoeTokenUnpermute), rows, index, weights, false,
                  array_of(restored).get(), out);
    if (entry == kOldest)
      return call(FOOTHILL_OP(aclnnMoeFinalizeRouting), rows, first, second, bias, weights, index,
                  experts, out);
    return call(FOOTHILL_OP(aclnnMoeFinalizeRoutingV2), rows, index, first, second, bias, weights,
                experts, mode, out);
  }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST_P(Routing, CombiningMatchesDoubles) {
  for_seeds(80, [](Random& random) {
    const auto entry = static_cast<CombineCall::Entry>(random.between(0, 2));
    const bool unpermutes = entry == CombineCall::kUnpermute;
    const int64_t mode = unpermutes ? 2 : entry == CombineCall::kOldest ? 0 : random.between(0, 3);
    const int64_t tokens = random.size(6), k = random.between(1, 4), width = random.size(70),
                  count = 2 * random.size(6);
    const aclDataType type = any_float(random);
    const auto maybe = [&](const Shape& shape) {
      return unpermutes || (entry == CombineCall::kV2 && random.one_in(2))
                 ? Data()
                 : random.activations(type, shape);
    };
    const Data rows =
        random.activations(type, mode % 2 == 1 ? Shape{2, count / 2, width} : Shape{count, width});
    const Data index = random.fill(ACL_INT32, {tokens * k}, [&] {
      return static_cast<double>(random.between(unpermutes || mode % 2 == 1 ? -1 : 0, count - 1));
    });
    const Data first = maybe({tokens, width}), second = first ? maybe({tokens, width}) : Data(),
               bias = maybe({3, width});
    const Data weights = random.uniform(any_float(random), {tokens, k}, -1, 1),
               experts = random.codes_between(ACL_INT32, {tokens, k}, 0, 2);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const CombineCall combine{
        place(rows),    place(index), place(first),
        place(second),  place(bias),  place(weights),
        place(experts), mode,         place(random.any_codes(type, {tokens, width})),
        entry};
    ASSERT_TRUE(succeeded(combine.run()));
    std::vector<Sum> expected(tokens * width);
    for (int64_t i = 0; i < tokens * width; ++i) {
      const int64_t t = i / width, column = i % width;
      if (first) expected[i].add(first[i]);
      if (second) expected[i].add(second[i]);
      for (int64_t j = 0; j < k; ++j) {
        const auto position = static_cast<int64_t>(index[mode >= 2 ? t * k + j : j * tokens + t]);
        if (position >= 0) expected[i].add(weights[t * k + j] * rows[position * width + column]);
        if (bias)
          expected[i].add(weights[t * k + j] *
                          bias[static_cast<int64_t>(experts[t * k + j]) * width + column]);
      }
    }
    EXPECT_TRUE(near_sums(combine.out.read(), expected, 1e-6));
    EXPECT_TRUE(combine.out.rest_is_untouched());
  });
}

TEST(RoutingErrors, NameTheArgumentAndTheFix) {
  expect_refusals<GatingCall>({
      {[](auto& c) { c.groups = 3; }, {"groupCount is 3", "8 experts"}},
      {[](auto& c) { c.groups = 8; }, {"k is 2", "1 to 1"}},
      {[](auto& c) { c.renorm = 1; }, {"renorm is 1"}},
      {[](auto& c) {
         c.bias = {ACL_BF16, {8}};
       },
       {"biasOptional has dtype BFLOAT16"}},
  });
  expect_refusals<InitRoutingCall>({
      {[](auto& c) {
         c.range = {2, 5};
       },
       {"activeExpertRangeOptional is [2, 5]"}},
      {[](auto& c) { c.expert_count = -1; }, {"expertNum is -1"}},
      {[](auto& c) { c.active = 4; }, {"expandedXOut has shape [6, 4]", "[4, 4]"}},
      {[](auto& c) { c.quant_mode = 0; }, {"scaleOptional is null"}, 161001},
      {[](auto& c) {
         c.quant_mode = 13, c.x = {ACL_INT4, {3, 4}};
       },
       {"quantMode 13", "not implemented"},
       561003},
      {[](auto& c) { c.quant_mode = 6; }, {"quantMode 6", "not implemented"}, 561003},
  });
  expect_refusals<CombineCall>({
      {[](auto& c) {
         c.index = Data(ACL_INT32, {4}, {0, 1, 4, 2});
       },
       {"expandedRowIdx has 4 at entry 2", "0 to 3"}},
      {[](auto& c) {
         c.index = Data(ACL_INT32, {4}, {0, -1});
       },
       {"has -1 at entry 1"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {2, 3}}, c.experts = Data(ACL_INT32, {2, 2}, {0, 2});
       },
       {"expertIdxOptional has 2 at entry 1"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {2, 3}};
       },
       {"expertIdxOptional is null"},
       161001},
  });
}

TEST(Unpermute, RefusesAShapeThatItWouldNotRestore) {
  EXPECT_TRUE(refused(CombineCall{.entry = CombineCall::kUnpermute, .restored = {99, 1}}.run(),
                      {"restoreShapeOptional is [99, 1]"}));
}

CHIP_VIOLATIONS(routing, list) {
  add<GatingCall>(list, "a2", {}, {{"x", [](auto& c) {
                                      c.x = {ACL_FLOAT, {2, 130}}, c.groups = 65;
                                    }}});
  add<InitRoutingCall>(list, "a2", {},
                       {
                           {"expertNum",
                            [](auto& c) {
                              c.expert_count = 10241, c.range = {0, 4};
                            }},
                           {"activeNum", [](auto& c) { c.active = -5; }},
                           {"expertCapacity",
                            [](auto& c) {
                              c.drop_mode = 1, c.capacity = 5, c.rows = {ACL_BF16, {4, 5, 4}};
                            }},
                           {"quantMode",
                            [](auto& c) {
                              c.quant_mode = 3, c.rows = {ACL_FLOAT8_E4M3FN, {6, 4}},
                              c.row_scales = {ACL_FLOAT8_E8M0, {6, 2}};
                            }},
                       });
  add<CombineCall>(list, "a2", {.entry = CombineCall::kUnpermute},
                   {{"probsOptional", [](auto& c) {
                       c.weights = {ACL_FLOAT, {2, 513}}, c.index = {ACL_INT32, {1026}};
                     }}});
  list.push_back({"a2", "k", [] {
                    const Shape shape{1, 1025};
                    return call(FOOTHILL_OP(aclnnMoeGatingTopKSoftmax), Placed(ACL_FLOAT, shape),
                                nullptr, 1025, Placed(ACL_FLOAT, shape), Placed(ACL_INT32, shape),
                                Placed(ACL_INT32, shape));
                  }});
  list.push_back({"a2", "indices", [] {
                    return call(FOOTHILL_OP(aclnnMoeTokenPermute), Placed(ACL_FLOAT, {1, 1}),
                                Placed(ACL_INT32, {1, 513}), 0, false, Placed(ACL_FLOAT, {513, 1}),
                                Placed(ACL_INT32, {513}));
                  }});
  list.push_back({"a2", "numExperts", [] {
                    return call(FOOTHILL_OP(aclnnMoeComputeExpertTokens), Placed(ACL_INT32, {1}),
                                2049, Placed(ACL_INT32, {2049}));
                  }});
  list.push_back({"a2", "sortedExperts", [] {
                    const Placed many = Placed(ACL_INT32, {1}).with([](View& view) {
                      view.shape = {1 << 24}, view.strides = {0};
                    });
                    uint64_t bytes = 0;
                    aclOpExecutor* executor = nullptr;
                    Outcome outcome = outcome_of(aclnnMoeComputeExpertTokensGetWorkspaceSize(
                        many, 1, Placed(ACL_INT32, {1}), &bytes, &executor));
                    if (executor != nullptr) aclDestroyAclOpExecutor(executor);
                    return outcome;
                  }});
}

}  // namespace
