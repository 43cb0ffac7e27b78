#include <numeric>

#include "support/calls.h"
#include "support/experts.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(GroupedMatmul);

constexpr double kGroupedTolerance = 1e-5;
constexpr int kNotHere = ACLNN_ERR_INNER_FIND_KERNEL_ERROR;

GroupedCall grouped_call_of(const Experts& experts, const std::vector<int64_t>& counts,
                            Random& random) {
  const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
  const int64_t type = random.between(0, 2);
  return {place(experts.x),
          Experts::placed_weight(experts.weight, random),
          place(experts.bias),
          place(experts.scale),
          place(experts.offset),
          place(experts.antiquant_scale),
          place(experts.antiquant_offset),
          place(experts.token_scale),
          place(group_list(counts, type)),
          random.between(2, 3),
          0,
          type,
          0,
          place(Data(experts.out_type, {experts.x.size(0), experts.weight.size(-1)})),
          static_cast<int>(random.between(0, 2))};
}

int64_t total_of(const std::vector<int64_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

TEST_P(GroupedMatmul, EveryFormMatchesDoubles) {
  for (int form = 0; form <= static_cast<int>(ExpertForm::kFp4A8); ++form) {
    for_seeds(16, [&](Random& random) {
      random = Random(random.bits() + form);
      const int64_t count = random.between(1, 5), m = random.one_in(8) ? 150 : random.size(30),
                    n = 2 * random.size(40, 4);
      Experts experts(random, static_cast<ExpertForm>(form), count, m, n,
                      2 * random.size(m < 30 && random.one_in(4) ? 320 : 64));
      if (static_cast<ExpertForm>(form) == ExpertForm::kW4A8 && random.one_in(2))
        experts.offset = random.uniform(ACL_FLOAT, {count, 1, n}, -0.01, 0.01);
      const std::vector<int64_t> counts = random_counts(random, count, m);
      const GroupedCall grouped = grouped_call_of(experts, counts, random);
      ASSERT_TRUE(succeeded(grouped.run())) << form;
      const Data result = first_rows(grouped.out[0].read(), total_of(counts));
      if (result.type == ACL_INT32) {
        EXPECT_TRUE(rounds_sums(result, experts.product(counts), 0));
      } else {
        EXPECT_TRUE(near_sums(result, experts.product(counts), kGroupedTolerance)) << form;
      }
      EXPECT_TRUE(grouped.out[0].rest_is_untouched(result.count()));
    });
  }
}

TEST_P(GroupedMatmul, WholeCellsInTheServersLayoutsMatchDoubles) {
  using enum ExpertForm;
  for (const ExpertForm form : {kW8A8, kW4A16, kW4A8, kMxFp4}) {
    for_seeds(8, [&](Random& random) {
      const int64_t count = random.between(2, 5), m = random.between(2, 16);
      const Experts experts(random, form, count, m, 64 * random.between(1, 2), 256);
      const std::vector<int64_t> counts = random_counts(random, count, m);
      GroupedCall grouped = grouped_call_of(experts, counts, random);
      grouped.x = Placed(experts.x), grouped.scale = Placed(experts.scale);
      grouped.antiquant_scale = Placed(experts.antiquant_scale);
      grouped.antiquant_offset = Placed(experts.antiquant_offset);
      grouped.weight = form == kW4A16 ? Placed(experts.weight)
                                      : Placed::nz(experts.weight, form == kW8A8 ? 32 : 64);
      if (form == kMxFp4) {
        grouped.weight = Placed(experts.weight.transposed()).transposed();
        grouped.scale = Placed::strided(experts.scale, {experts.scale.count() / count, 2, 8, 1}, 0);
      }
      ASSERT_TRUE(succeeded(grouped.run()));
      EXPECT_TRUE(near_sums(first_rows(grouped.out[0].read(), total_of(counts)),
                            experts.product(counts), kGroupedTolerance));
    });
  }
}

Data rows_of(const Data& data, int64_t first, int64_t count) {
  Data rest = data;
  rest.codes.erase(rest.codes.begin(), rest.codes.begin() + first * (data.count() / data.size(0)));
  return first_rows(rest, count);
}

TEST_P(GroupedMatmul, ListsGiveWhatStacksDo) {
  for_seeds(30, [](Random& random) {
    const int64_t count = random.between(2, 4), m = random.size(20), n = 2 * random.size(40);
    const Experts experts(random,
                          random.pick({ExpertForm::kFloat, ExpertForm::kW8A8, ExpertForm::kW4A16}),
                          count, m, n, 2 * random.size(64));
    std::vector<int64_t> counts = random_counts(random, count, m);
    counts.back() += m - total_of(counts);
    GroupedCall grouped = grouped_call_of(experts, counts, random);
    const auto by_expert = [&](const Data& data) {
      std::vector<Placed> members;
      for (int64_t e = 0; data && e < count; ++e) {
        Data member = rows_of(data, e, 1);
        member.shape.erase(member.shape.begin());
        const bool is_tiled = &data == &experts.weight && random.one_in(2);
        members.push_back(is_tiled ? Placed::nz(member, 256 / reference::bits_of(member.type))
                                   : Placed::anyhow(member, random));
      }
      return members;
    };
    const auto by_rows = [&](const Data& data) {
      std::vector<Placed> members;
      for (int64_t e = 0, row = 0; data && e < count; row += counts[e++])
        members.emplace_back(rows_of(data, row, counts[e]));
      return members;
    };
    grouped.weight = by_expert(experts.weight), grouped.bias = by_expert(experts.bias),
    grouped.scale = by_expert(experts.scale);
    grouped.antiquant_scale = by_expert(experts.antiquant_scale),
    grouped.antiquant_offset = by_expert(experts.antiquant_offset);
    grouped.groups = group_list(counts, grouped.list_type %= 2);
    if (random.one_in(2)) {
      grouped.x = by_rows(experts.x), grouped.token_scale = by_rows(experts.token_scale);
      if (random.one_in(2)) grouped.groups = {}, grouped.group_type = random.between(-1, 0);
    }
    Data result(experts.out_type, {m, n});
    const bool splits = random.one_in(2);
    if (splits) grouped.out = by_rows(result), grouped.split_item = random.between(0, 1);
    ASSERT_TRUE(succeeded(grouped.run()));
    result.codes.clear();
    for (int64_t e = 0; e < (splits ? count : 1); ++e)
      std::ranges::copy(grouped.out[e].read().codes, std::back_inserter(result.codes));
    EXPECT_TRUE(near_sums(result, experts.product(counts), kGroupedTolerance));
  });
}

TEST_P(GroupedMatmul, TheThreadCountChangesNoBit) {
  Random random(1);
  const Experts experts(random, ExpertForm::kW4A16, 3, 60, 192, 256);
  const GroupedCall grouped = grouped_call_of(experts, {1, 50, 9}, random);
  expect_same_for_any_thread_count([&] {
    EXPECT_TRUE(succeeded(grouped.run()));
    return grouped.out[0].bytes();
  });
}

TEST(GroupedMatmulMemory, AnExpertWithoutTokensIsNeverRead) {
  // Only the first expert has memory, and the page after it is a guard.
  const auto with_experts = [](int64_t count) {
    GroupedCall grouped{.weight = Placed(Data(ACL_INT8, {1, 64, 8}, {2})).with([&](View& view) {
                          view.storage[0] = view.shape[0] = count;
                        }),
                        .groups = Data(ACL_INT64, {count}, {5})};
    const Outcome outcome = grouped.run();
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_EQ(grouped.out[0].read()[0], 2 * (21 * 6 + 1));
    return outcome.workspace;
  };
  EXPECT_EQ(with_experts(1), with_experts(1000));
}

TEST(GroupedMatmulResults, Int8OutSaturates) {
  const GroupedCall grouped{.bias = Placed(Data(ACL_INT32, {3, 8}, {-27})),
                            .scale = Placed(Data(ACL_INT64, {3, 8}, {0x3F000000, 0x41000000})),
                            .out = Placed(ACL_INT8, {5, 8})};
  const GroupedCall raw;
  ASSERT_TRUE(succeeded(grouped.run()) && succeeded(raw.run()));
  Data expected(ACL_INT8, {5, 8});
  for (int64_t i = 0; i < 40; ++i)
    expected.codes[i] =
        reference::quantize(ACL_INT8, (raw.out[0].read()[i] - 27) * (i % 2 == 0 ? 0.5 : 8));
  EXPECT_TRUE(same_codes(grouped.out[0].read(), expected));
}

TEST(GroupedMatmulErrors, NameTheArgumentAndTheFix) {
  expect_refusals<GroupedCall>({
      {[](auto& c) {
         c.groups = Data(ACL_INT64, {3}, {3, 2, 5});
       },
       {"groupListOptional has 2 at entry 1, after 3"}},
      {[](auto& c) {
         c.groups = Data(ACL_INT64, {3}, {3, 6, 6});
       },
       {"has 6 at entry 1", "5 rows"}},
      {[](auto& c) { c.list_type = 1; }, {"entry 1 a count of 3", "not running totals"}},
      {[](auto& c) {
         c.list_type = 2, c.groups = Data(ACL_INT64, {3, 2}, {0, 1, 3, 1, 0, 0});
       },
       {"entry 1 the group 3"}},
      {[](auto& c) { c.groups = Data(ACL_INT64, {2}); },
       {"groupListOptional has shape [2]", "[3]"}},
      {[](auto& c) { c.groups = {}; }, {"groupListOptional is null"}, 161001},
      {[](auto& c) { c.split_item = 0; }, {"out has 1 tensors", "3"}},
      {[](auto& c) {
         c.weight = Placed(ACL_INT8, {3, 63, 8});
       },
       {"weight[0] has shape [3, 63, 8]", "64"}},
      {[](auto& c) {
         c.out = Placed(ACL_INT32, {4, 8});
       },
       {"out[0] has shape [4, 8]", "[5, 8]"}},
      {[](auto& c) {
         c.scale = Placed(ACL_FLOAT, {3, 8});
       },
       {"scaleOptional[0] was given", "INT32"}},
      {[](auto& c) {
         c.out = Placed(ACL_BF16, {5, 8});
       },
       {"scale is null"},
       161001},
      {[](auto& c) {
         c.weight = Placed(ACL_INT4, {3, 64, 8}), c.scale = Placed(ACL_INT64, {3, 8}),
         c.out = Placed(ACL_BF16, {5, 8});
       },
       {"bias", "is null"},
       161001},
      {[](auto& c) {
         c.split_item = 0,
         c.out = std::vector<Placed>{{ACL_INT32, {2, 8}}, {ACL_INT32, {1, 8}}, {ACL_INT32, {2, 8}}};
       },
       {"ends entry 0 at row 3"}},
      {[](auto& c) { c.group_type = 2; }, {"groupType 2", "not implemented"}, kNotHere},
      {[](auto& c) { c.activation = 5; }, {"actType 5", "not implemented"}, kNotHere},
  });
}

struct GroupedSwigluCall {
  Placed x{ACL_INT8, {4, 32}}, weight = tiles(ACL_INT8, {2, 32, 64}, 32), bias,
                               scale{ACL_FLOAT, {2, 64}}, token_scale{ACL_FLOAT, {4}};
  Placed smoothing, groups = Data(ACL_INT64, {2}, {1, 4});
  int64_t dequant_mode = 0, quant_mode = 0, list_type = 0;
  Placed y{ACL_INT8, {4, 32}}, y_scale{ACL_FLOAT, {4}};
  bool first_version = false, wants_tiles = false;

  Outcome run() const {
    if (first_version) {
      return call(
          wants_tiles ? aclnnGroupedMatmulSwigluQuantWeightNZGetWorkspaceSize
                      : aclnnGroupedMatmulSwigluQuantGetWorkspaceSize,
          wants_tiles ? aclnnGroupedMatmulSwigluQuantWeightNZ : aclnnGroupedMatmulSwigluQuant, x,
          weight, bias, nullptr, scale, token_scale, groups, y, y_scale, nullptr);
    }
    return call(
        wants_tiles ? aclnnGroupedMatmulSwigluQuantWeightNzV2GetWorkspaceSize
                    : aclnnGroupedMatmulSwigluQuantV2GetWorkspaceSize,
        wants_tiles ? aclnnGroupedMatmulSwigluQuantWeightNzV2 : aclnnGroupedMatmulSwigluQuantV2, x,
        List(weight), List(scale), List(bias), nullptr, token_scale, smoothing, groups,
        dequant_mode, 0, quant_mode, list_type, nullptr, y, y_scale);
  }
  bool wrote_nothing() const { return y.is_untouched() && y_scale.is_untouched(); }
};

TEST_P(GroupedMatmul, TheFusedSwigluMatchesDoubles) {
  for_seeds(50, [](Random& random) {
    using enum ExpertForm;
    const ExpertForm form = random.pick({kW8A8, kW4A8, kW4A4, kFp8, kMxFp8, kMxFp4});
    const int64_t count = random.between(1, 4), m = random.size(20), width = 2 * random.size(40, 4);
    const Experts experts(random, form, count, m, 2 * width, 2 * random.size(64));
    const std::vector<int64_t> counts = random_counts(random, count, m);
    const bool is_mx = form >= kMxFp8, tiled = random.one_in(2),
               first_version = form <= kW4A8 && random.one_in(2);
    const Data smoothing = first_version || random.one_in(2)
                               ? Data()
                               : random.uniform(ACL_FLOAT, {count, width}, 0.5, 2);
    const int64_t type = first_version ? 0 : random.between(0, 1), pairs = (width + 63) / 64;
    GroupedSwigluCall fused{
        experts.x,
        Experts::placed_weight(experts.weight, random, tiled),
        experts.bias,
        experts.scale,
        experts.token_scale,
        smoothing,
        group_list(counts, type),
        std::ssize(experts.scale.shape) - 2,
        is_mx ? 2 : 0,
        type,
        Placed::anyhow(Data(form >= kFp8 ? ACL_FLOAT8_E4M3FN : ACL_INT8, {m, width}), random),
        is_mx ? Placed(ACL_FLOAT8_E8M0, {m, pairs, 2}) : Placed(ACL_FLOAT, {m}),
        first_version,
        tiled};
    if (form == kW8A8 && random.one_in(3)) {
      fused.weight = Placed::nz(experts.weight, 32).with([](View& view) {
        view.strides = foothill::row_major_strides(view.shape = view.storage),
        view.format = ACL_FORMAT_ND;
      });
    }
    ASSERT_TRUE(succeeded(fused.run()));

    const std::vector<Sum> sums = experts.product(counts);
    const Data scales = fused.y_scale.read();
    std::vector<Sum> expected;
    for (int64_t e = 0, row = 0; e < count; ++e) {
      for (const int64_t end = row + counts[e]; row < end; ++row) {
        double peak = 0, slack = 0;
        for (int64_t i = 0; i < width; ++i) {
          const Sum &a = sums[2 * row * width + i], &b = sums[(2 * row + 1) * width + i];
          const double factor = smoothing ? smoothing[e * width + i] : 1,
                       value = a.value / (1 + std::exp(-a.value)) * b.value * factor;
          const double scale = is_mx ? scales[row * pairs * 2 + i / 32] : scales[row],
                       size = 3 * a.magnitude * b.magnitude * factor;
          expected.push_back(scale == 0 ? Sum() : Sum{value / scale, size / scale});
          peak = std::max(peak, std::abs(value)), slack = std::max(slack, size);
          if (is_mx) {
            EXPECT_LT(std::abs(value / scale), 513);
          }
        }
        if (!is_mx) {
          EXPECT_NEAR(scales[row] * reference::largest(fused.y.read().type), peak,
                      slack * kGroupedTolerance);
        }
      }
    }
    EXPECT_TRUE(
        rounds_sums(first_rows(fused.y.read(), total_of(counts)), expected, kGroupedTolerance));
    EXPECT_TRUE(fused.y.rest_is_untouched(std::ssize(expected)));
  });
}

TEST(GroupedSwigluErrors, NameTheArgumentAndTheFix) {
  expect_refusals<GroupedSwigluCall>({
      {[](auto& c) {
         c.wants_tiles = true, c.weight = {ACL_INT8, {2, 32, 64}};
       },
       {"weight[0] has format ND", "FRACTAL_NZ"}},
      {[](auto& c) {
         c.groups = Data(ACL_INT64, {2}, {2, 1});
       },
       {"groupList has 1 at entry 1"}},
      {[](auto& c) { c.list_type = 2; }, {"groupListType is 2", "0 to 1"}},
      {[](auto& c) { c.dequant_mode = 2; }, {"dequantMode is 2", "must be 0"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {2, 64}};
       },
       {"weightAssistMatrix[0] was given"}},
      {[](auto& c) {
         c.y = {ACL_INT8, {4, 64}};
       },
       {"output has shape [4, 64]", "[4, 32]"}},
  });
}

struct GroupedFinalizeCall {
  Placed x{ACL_INT8, {4, 32}}, weight = tiles(ACL_INT8, {2, 32, 256}, 32),
                               scale{ACL_FLOAT, {2, 256}}, bias, token_scale;
  Placed groups = Data(ACL_INT64, {2}, {1, 3}), shared, logits{ACL_FLOAT, {4}},
         tokens = Data(ACL_INT64, {4}, {0, 2});
  float shared_weight = 1;
  int64_t shared_offset = 0;
  Placed out = Data(ACL_FLOAT, {3, 256}, {7});
  int entry = 0;

  Outcome run() const {
    const auto older = [&](auto first, SecondPhase second) {
      return call(first, second, x, weight, scale, bias, token_scale, groups, shared, logits,
                  tokens, 0, shared_weight, shared_offset, false, false, 1, out);
    };
    const auto newer = [&](auto first, SecondPhase second, auto... tuning) {
      return call(first, second, x, weight, scale, bias, nullptr, nullptr, nullptr, token_scale,
                  groups, shared, logits, tokens, 0, shared_weight, shared_offset, false, false, 1,
                  tuning..., out);
    };
    if (entry == 0) return older(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRouting));
    if (entry == 1) return older(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRoutingWeightNz));
    if (entry == 2) return newer(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRoutingV2));
    if (entry == 3) return newer(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRoutingV3), nullptr);
    return newer(FOOTHILL_OP(aclnnGroupedMatmulFinalizeRoutingWeightNzV2), nullptr);
  }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST_P(GroupedMatmul, TheFusedSumMatchesDoubles) {
  for_seeds(30, [](Random& random) {
    const int64_t count = random.between(1, 4), m = random.size(20), n = 2 * random.size(40, 4),
                  tokens = random.size(9);
    const Experts experts(random, random.pick({ExpertForm::kW8A8, ExpertForm::kW4A8}), count, m, n,
                          2 * random.size(64));
    const std::vector<int64_t> counts = random_counts(random, count, m);
    const int64_t offset = random.between(0, tokens - 1);
    const Data shared = random.one_in(2)
                            ? Data()
                            : random.activations(ACL_BF16, {random.between(1, tokens - offset), n});
    const Data logits = random.uniform(ACL_FLOAT, {m}, -1, 1),
               rows = random.codes_between(random.pick({ACL_INT32, ACL_INT64}), {m}, 0, tokens - 1);
    const GroupedFinalizeCall fused{
        experts.x,
        Experts::placed_weight(experts.weight, random),
        experts.scale,
        experts.bias,
        experts.token_scale,
        group_list(counts, 1),
        Placed::anyhow(shared, random),
        logits,
        rows,
        0.75F,
        offset,
        Placed::anyhow(random.any_codes(ACL_FLOAT, {tokens, n}), random),
        static_cast<int>(random.between(0, 4))};
    ASSERT_TRUE(succeeded(fused.run()));
    const std::vector<Sum> sums = experts.product(counts);
    std::vector<Sum> expected(tokens * n);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      Sum& sum = expected[rows.codes[i / n] * n + i % n];
      sum.value += logits[i / n] * sums[i].value, sum.magnitude += sums[i].magnitude;
    }
    for (int64_t i = 0; i < shared.count(); ++i) expected[offset * n + i].add(0.75 * shared[i]);
    EXPECT_TRUE(near_sums(fused.out.read(), expected, kGroupedTolerance));
  });
}

TEST(GroupedFinalizeErrors, NameTheArgumentAndTheFix) {
  expect_refusals<GroupedFinalizeCall>({
      {[](auto& c) {
         c.tokens = Data(ACL_INT64, {4}, {0, 1, 2, 3});
       },
       {"rowIndex has 3 at entry 3", "0 to 2"}},
      {[](auto& c) {
         c.shared = {ACL_BF16, {2, 256}}, c.shared_offset = 2;
       },
       {"sharedInputOffset is 2"}},
      {[](auto& c) { c.logits = {}; }, {"logit is null"}, 161001},
  });
}

TEST_P(GroupedMatmul, TheDenseMatmulHasItsFormsToo) {
  for_seeds(30, [](Random& random) {
    const bool is_w4a8 = random.one_in(2);
    const int64_t m = random.size(20), n = 2 * random.size(40, 4);
    const Experts experts(random, is_w4a8 ? ExpertForm::kW4A8 : ExpertForm::kFp8, 1, m, n,
                          2 * random.size(160));
    const auto only = [](Data data) {
      if (data) data.shape.erase(data.shape.begin());
      return data;
    };
    const QuantMatmulCall dense{.x1 = experts.x,
                                .x2 = Experts::placed_weight(only(experts.weight), random),
                                .x1_scale = experts.token_scale,
                                .x2_scale = only(experts.scale),
                                .out = {experts.out_type, {m, n}},
                                .y_offset = only(experts.bias)};
    ASSERT_TRUE(succeeded(dense.run()));
    EXPECT_TRUE(near_sums(dense.out.read(), experts.product({m}), kGroupedTolerance));
  });
}

TEST(GroupedMatmulErrors, SplittingKIsLackingOnEveryChip) {
  GroupedCall grouped;
  grouped.x = Placed(ACL_INT8, {64, 5}).transposed(), grouped.group_type = 2;
  for (const char* chip : {"a2", "950", static_cast<const char*>(nullptr)}) {
    ASSERT_EQ(foothillSetSoc(chip), 0);
    EXPECT_TRUE(refused(grouped.run(), {"groupType 2", "not implemented"}, 561003));
  }
}

CHIP_VIOLATIONS(grouped, list) {
  static const auto make_w8a16 = [](GroupedCall& c) {
    c.x = Placed(ACL_BF16, {5, 64}), c.antiquant_scale = Placed(ACL_BF16, {3, 8}),
    c.out = Placed(ACL_BF16, {5, 8});
  };
  add<GroupedCall>(
      list, "a2", {},
      {
          {"weight[0]",
           [](auto& c) {
             make_w8a16(c), c.weight = Placed(ACL_FLOAT8_E4M3FN, {3, 64, 8});
           }},
          {"weight[0]",
           [](auto& c) {
             c.weight = Placed(ACL_INT8, {1025, 64, 8}), c.groups = {ACL_INT64, {1025}};
           }},
          {"x[0]",
           [](auto& c) {
             c.x = Placed(ACL_INT8, {64, 5}).transposed();
           }},
          {"weight[0]",
           [](auto& c) {
             c.weight = gapped(ACL_INT8, {3, 64, 8});
           }},
          {"x[0]",
           [](auto& c) {
             c.x = Placed(ACL_INT8, {5, 65536}), c.weight = Placed(ACL_INT8, {3, 65536, 1}),
             c.out = Placed(ACL_INT32, {5, 1});
           }},
          {"weight[0]",
           [](auto& c) {
             make_w8a16(c), c.weight = Placed(ACL_INT4, {3, 64, 7});
             c.antiquant_scale = Placed(ACL_BF16, {3, 7}), c.out = Placed(ACL_BF16, {5, 7});
           }},
          {"groupListType",
           [](auto& c) {
             make_w8a16(c), c.list_type = 2, c.groups = {ACL_INT64, {3, 2}};
           }},
          {"antiquantScaleOptional[0]",
           [](auto& c) {
             make_w8a16(c), c.antiquant_scale = Placed(ACL_BF16, {3, 2, 8});
           }},
      });
  static const auto make_w4a8 = [](GroupedSwigluCall& c, int64_t k) {
    c.x = {ACL_INT8, {4, k}}, c.weight = {ACL_INT4, {2, k, 2}}, c.scale = {ACL_INT64, {2, 2}};
    c.bias = {ACL_FLOAT, {2, 2}}, c.y = {ACL_INT8, {4, 1}};
  };
  for (const bool first_version : {true, false}) {
    add<GroupedSwigluCall>(
        list, "a2", {.first_version = first_version},
        {
            {"output",
             [](auto& c) {
               c.y = {ACL_FLOAT8_E5M2, {4, 32}};
             }},
            {"output",
             [](auto& c) {
               c.x = {ACL_INT8, {4, 1}}, c.weight = tiles(ACL_INT8, {2, 1, 10242}, 32);
               c.scale = {ACL_FLOAT, {2, 10242}}, c.y = {ACL_INT8, {4, 5121}};
             }},
            {"x", [](auto& c) { make_w4a8(c, 20000); }},
            {first_version ? "weight" : "weight[0]",
             [](auto& c) {
               c.weight = {ACL_INT8, {2, 32, 64}};
             }},
        });
  }
  add<GroupedSwigluCall>(list, "950", {},
                         {
                             {"weight[0]", [](auto& c) { make_w4a8(c, 32); }},
                             {"output",
                              [](auto& c) {
                                c.x = {ACL_FLOAT8_E4M3FN, {4, 32}},
                                c.weight = {ACL_FLOAT8_E4M3FN, {2, 32, 64}}, c.dequant_mode = 2;
                                c.scale = {ACL_FLOAT8_E8M0, {2, 1, 64, 2}},
                                c.token_scale = {ACL_FLOAT8_E8M0, {4, 1, 2}};
                              }},
                         });
  add<GroupedFinalizeCall>(
      list, "a2", {},
      {
          {"x1",
           [](auto& c) {
             c.x = {ACL_HIFLOAT8, {4, 32}}, c.weight = {ACL_HIFLOAT8, {2, 32, 256}};
           }},
          {"x2",
           [](auto& c) {
             c.weight = {ACL_INT8, {2, 32, 256}};
           }},
          {"x2",
           [](auto& c) {
             c.weight = {ACL_INT4, {2, 32, 256}}, c.scale = {ACL_INT64, {2, 256}},
             c.bias = {ACL_FLOAT, {2, 256}};
           }},
      });
}

}  // namespace
