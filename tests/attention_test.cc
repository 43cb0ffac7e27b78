#include "support/attention.h"

#include "aclnnop/aclnn_ops_transformer.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Attention);

void expect_attention(const AttentionCase& made) {
  const AttentionCall& given = made.call;
  ASSERT_TRUE(succeeded(given.run()));
  EXPECT_TRUE(near_sums(given.out.read(), made.out, 1e-5) && given.out.rest_is_untouched())
      << given.layout << " in mode " << given.sparse_mode << ", pages of " << given.page;
  if (given.log_sums != nullptr) {
    EXPECT_TRUE(near_sums(given.log_sums.read(), made.log_sums, 2e-6));
  }
}

TEST_P(Attention, MatchesItsDefinition) {
  for_seeds(200, [](Random& random) {
    expect_attention(random_attention(random, random.pick({5, 70, 150})));
  });
}

TEST_P(Attention, PartsOfLongSequencesMergeToTheSame) {
  for_seeds(20, [](Random& random) { expect_attention(random_attention(random, 1400)); });
}

TEST(AttentionCalls, TheThreadCountChangesNoBit) {
  for_seeds(12, [](Random& random) {
    const AttentionCall given = random_attention(random, 1400).call;
    expect_same_for_any_thread_count([&] {
      EXPECT_TRUE(succeeded(given.run()));
      return given.out.bytes();
    });
  });
}

AttentionCall on_pages(int64_t queries, int64_t page, int64_t keys) {
  const int64_t pages = (keys + page - 1) / page;
  return {.query = {ACL_BF16, {1, queries, 2, 16}},
          .keys = {Placed(ACL_BF16, {1, page, 16})},
          .table = {ACL_INT32, {1, pages}},
          .key_lengths = {keys},
          .page = page,
          .out = Data(ACL_BF16, {1, queries, 2, 16}, {7})};
}

TEST(AttentionCalls, TheLargestWorkspaceServesAnyLengths) {
  AttentionCall given = on_pages(1, 128, 1 << 20);
  const OnlyPlanning planning;
  given.key_lengths = {1};
  given.asks_for_most_workspace = true;
  const uint64_t most = given.run().workspace;
  given.asks_for_most_workspace = false;
  const uint64_t least = given.run().workspace;
  for (const int64_t length : {300, 32'767, 32'768, 33'000, 1 << 20}) {
    given.key_lengths = {length};
    const uint64_t needed = given.run().workspace;
    EXPECT_TRUE(needed > least && needed <= most) << length;
  }
}

TEST(AttentionCalls, TheWorkspaceDoesNotGrowWithAPrefill) {
  const auto workspace_for = [](int64_t length) {
    const auto rows = [&](int64_t heads) {
      return Placed(ACL_BF16, {1, 1, heads, 16}).with([&](View& view) { view.shape[1] = length; });
    };
    const OnlyPlanning planning;
    return AttentionCall{.query = rows(2), .keys = {rows(1)}, .out = rows(2)}.run().workspace;
  };
  EXPECT_GT(workspace_for(1 << 14), 0);
  EXPECT_EQ(workspace_for(1 << 20), workspace_for(1 << 14));
}

TEST_P(Attention, NaNReachesOnlyTheRowsThatSeeIt) {
  for (const int64_t length : {3, 40}) {
    Data keys(ACL_BF16, {1, length, 1, 16}, {0.5});
    keys.codes.back() = reference::cast(ACL_BF16, NAN);
    const AttentionCall given{.query = Data(ACL_BF16, {1, length, 2, 16}, {1}),
                              .keys = {keys},
                              .values = {Data(ACL_BF16, keys.shape, {3})},
                              .mask = triangle(),
                              .sparse_mode = 2,
                              .out = {ACL_BF16, {1, length, 2, 16}}};
    ASSERT_TRUE(succeeded(given.run()));
    Data expected(ACL_BF16, {1, length, 2, 16}, {3});
    std::fill(expected.codes.end() - 32, expected.codes.end(), keys.codes.back());
    EXPECT_TRUE(same_codes(given.out.read(), expected));
  }
}

TEST_P(Attention, ScoresFarApartNeitherOverflowNorVanish) {
  for (const auto& [queries, sign] : {std::pair(1, 1), {1, -1}, {20, 1}, {20, -1}}) {
    Data keys(ACL_BF16, {1, 600, 1, 16}, {sign * 1e17}), values(ACL_BF16, keys.shape, {1});
    for (const auto& [winner, value] : {std::pair(70, 1), {590, 8}}) {
      std::fill_n(&keys.codes[winner * 16], 16, reference::cast(ACL_BF16, sign * 1e17 + 5e16));
      std::fill_n(&values.codes[winner * 16], 16, reference::cast(ACL_BF16, value));
    }
    const AttentionCall given{.query = Data(ACL_BF16, {1, queries, 2, 16}, {1e17}),
                              .keys = {keys},
                              .values = {values},
                              .out = {ACL_BF16, {1, queries, 2, 16}}};
    ASSERT_TRUE(succeeded(given.run()));
    EXPECT_TRUE(same_codes(given.out.read(), Data(ACL_BF16, {1, queries, 2, 16}, {4.5})));
  }
}

TEST(AttentionCalls, MistakesAreRefused) {
  using Call = AttentionCall;
  constexpr int kLacking = ACLNN_ERR_INNER_FIND_KERNEL_ERROR;
  expect_refusals<Call>({
      {[](Call& c) { c.layout = "SBH"; }, {"inputLayout is \"SBH\"", "BSH, BSND"}},
      {[](Call& c) { c.heads = 4; }, {"query has shape [1, 2, 2, 16]", "4 heads in BSND"}},
      {[](Call& c) { c.heads = 0; }, {"numHeads is 0"}},
      {[](Call& c) {
         c.keys = {Placed(ACL_BF16, {1, 3, 1, 8})};
       },
       {"key[0]", "the query's 16"}},
      {[](Call& c) {
         c.values = {Placed(ACL_BF16, {1, 4, 1, 16})};
       },
       {"value[0] is [1, 4, 1]"}},
      {[](Call& c) { c.keys.push_back(c.keys[0]); }, {"key has 2 tensors"}},
      {[](Call& c) { c.key_lengths = {4}; }, {"actualSeqLengthsKvOptional is [4]", "0 to 3"}},
      {[](Call& c) { c.sparse_mode = 3; }, {"attenMaskOptional is null", "sparseMode 3"}},
      {[](Call& c) {
         c.mask = {ACL_BOOL, {2, 4}};
       },
       {"attenMaskOptional", "[1, 2, 2, 3]"}},
      {[](Call& c) { c.mask = triangle().transposed(), c.sparse_mode = 2; }, {"holds 0 at [0, 1]"}},
      {[](Call& c) {
         c.shift = {ACL_BF16, {1, 2, 2, 2}};
       },
       {"pseShiftOptional", "[1, 2, 2, 3]"}},
      {[](Call& c) {
         c.sinks = {ACL_FLOAT, {2}};
       },
       {"learnableSinkOptional has dtype FLOAT"}},
      {[](Call& c) { c.query_rope = c.query; }, {"keyRopeOptional is null"}},
      {[](Call& c) {
         c.scales[1] = {ACL_BF16, {1}};
       },
       {"valueAntiquantScaleOptional", "INT8"}},
      {[](Call& c) {
         c.keys = c.values = {Placed(ACL_INT8, {1, 3, 1, 16})};
       },
       {"keyAntiquantScaleOptional is null"}},
      {[](Call& c) {
         c.log_sums = {ACL_FLOAT, {1, 2, 2}};
       },
       {"softmaxLse", "[1, 2, 2, 1]"}},
      {[](Call& c) {
         c = on_pages(1, 16, 40), c.table = Data(ACL_INT32, {1, 3}, {0, 0, 1});
       },
       {"blockTableOptional[0, 2] is 1", "0 to 0"}},
      {[](Call& c) { c = on_pages(1, 16, 40), c.page = 32; }, {"key[0]", "blockSize is 32"}},
      {[](Call& c) { c.sparse_mode = 6; }, {"sparseMode is 6"}, kLacking},
      {[](Call& c) {
         c.padding = {ACL_INT64, {1}};
       },
       {"queryPaddingSizeOptional"},
       kLacking},
  });
}

void give_heads(AttentionCall& c, int64_t heads, int64_t key_heads, int64_t width) {
  c.heads = heads, c.key_heads = key_heads;
  c.query = {ACL_BF16, {1, 2, heads, width}}, c.out = {ACL_BF16, {1, 2, heads, width}};
  c.keys = c.values = {Placed(ACL_BF16, {1, 3, key_heads, width})};
}

AttentionCall packed(int64_t tokens, int64_t width, const Shape& totals) {
  const std::vector keys{Placed(ACL_BF16, {tokens, 1, width})};
  return {.query = {ACL_BF16, {tokens, 2, width}},
          .keys = keys,
          .values = keys,
          .query_lengths = totals,
          .key_lengths = totals,
          .layout = "TND",
          .out = Data(ACL_BF16, {tokens, 2, width}, {7})};
}

TEST(AttentionMask, ThatIsNotTheTemplateIsRefusedWhereAQueryWouldReadIt) {
  const Data whole = triangle().read();
  for (const auto& [queries, row, column] :
       {std::tuple(40, 30, 2), {40, 7, 39}, {1, 39, 0}, {1, 39, 39}, {1, 0, 17}}) {
    AttentionCall changed = packed(40, 16, {40});
    changed.query = {ACL_BF16, {queries, 2, 16}}, changed.query_lengths = {queries};
    changed.out = Data(ACL_BF16, {queries, 2, 16}, {7});
    Data mask = whole;
    mask.codes[row * 2048 + column] ^= 1;
    changed.mask = mask, changed.sparse_mode = 3;
    const std::string place = "at [" + std::to_string(row) + ", " + std::to_string(column) + "]";
    EXPECT_TRUE(refused(changed.run(), {"attenMaskOptional", place}) && changed.wrote_nothing());
  }
}

CHIP_VIOLATIONS(attention, list) {
  using Call = AttentionCall;
  add<Call>(list, "a2", {},
            {{"numHeads", [](Call& c) { give_heads(c, 260, 130, 16); }},
             {"numKeyValueHeads", [](Call& c) { give_heads(c, 65, 1, 16); }},
             {"query", [](Call& c) { give_heads(c, 2, 1, 520); }},
             {"blockSize", [](Call& c) { c = on_pages(1, 528, 9); }},
             {"blockSize", [](Call& c) { c = on_pages(2, 16, 9); }},
             {"keyAntiquantMode",
              [](Call& c) {
                c.keys = c.values = {Placed(ACL_INT8, {1, 3, 1, 16})};
                c.scales.fill({ACL_BF16, {1}});
                c.modes = {2, 2};
              }},
             {"query", [](Call& c) { give_heads(c, 2, 1, 20); }},
             {"value[0]",
              [](Call& c) {
                c.values = {Placed(ACL_BF16, {1, 3, 1, 24})}, c.out = {ACL_BF16, {1, 2, 2, 24}};
              }},
             {"query", [](Call& c) { c = packed(2, 512, {2}); }},
             {"query", [](Call& c) { c = packed(2, 16, Shape(4097, 2)); }},
             {"actualSeqLengthsOptional is a list that ends at 5, for 8",
              [](Call& c) { c = packed(8, 16, {5}); }},
             {"innerPrecise", [](Call& c) { c = on_pages(1, 16, 9), c.inner_precise = 2; }},
             {"key[0]",
              [](Call& c) {
                c = on_pages(1, 16, 9);
                c.keys = c.values = {Placed(ACL_BF16, {1, 1, 16, 16})};
              }},
             {"attenMaskOptional",
              [](Call& c) {
                c.mask = {ACL_BOOL, {1, 2, 2, 3}};
              }},
             {"attenMaskOptional", [](Call& c) {
                c = on_pages(1, 16, 9), c.mask = {ACL_BOOL, {1, 9}};
              }}});
}

TEST_P(Attention, AnUpdateWeighsPartsByTheirSums) {
  for_seeds(20, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
    const int64_t rows = random.size(9), width = random.size(130), count = random.size(16);
    std::vector<Data> sums, parts;
    std::vector<Placed> placed_sums, placed_parts;
    for (int64_t i = 0; i < count; ++i) {
      sums.push_back(random.fill(ACL_FLOAT, {rows}, [&] {
        return random.one_in(4) ? -INFINITY : static_cast<double>(random.between(2000, 2090)) / 10;
      }));
      parts.push_back(random.activations(type, {rows, width}));
      placed_sums.push_back(Placed::anyhow(sums[i], random));
      placed_parts.push_back(Placed::anyhow(parts[i], random));
    }
    std::vector<Sum> expected(rows * width), logs(rows);
    for (int64_t row = 0; row < rows; ++row) {
      double total = 0;
      for (const Data& each : sums) total += std::exp(each[row]);
      logs[row] = {std::log(total), 200};
      for (int64_t i = 0; total > 0 && i < count; ++i) {
        for (int64_t at = row * width; at < (row + 1) * width; ++at)
          expected[at].add(std::exp(sums[i][row]) / total * parts[i][at]);
      }
    }
    const Placed out = Placed::anyhow(Data(type, {rows, width}), random), merged(ACL_FLOAT, {rows});
    const auto update = [&](int64_t kind) {
      return call(FOOTHILL_OP(aclnnAttentionUpdate), list_of(placed_sums).get(),
                  list_of(placed_parts).get(), kind, out, merged);
    };
    EXPECT_TRUE(refused(update(0), {"lseOut was given"}) && out.is_untouched());
    ASSERT_TRUE(succeeded(update(1)));
    EXPECT_TRUE(near_sums(out.read(), expected, 2e-6) && near_sums(merged.read(), logs, 2e-7));
  });
}

}  // namespace
