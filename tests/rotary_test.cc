#include "reference/rotary.h"
#include "support/violations.h"

namespace {

using namespace support;
using reference::Turn;

SUITE_ON_EACH_ISA(Rotary);

constexpr double kRotaryError = 3e-7;

// Each axis but the last is whole, or 1.
Shape broadcasting_to(Shape shape, Random& random) {
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (random.one_in(2)) shape[axis] = 1;
  }
  return shape;
}

struct On950 {
  On950() { foothill::check(foothillSetSoc("950")); }
  ~On950() { foothillSetSoc(nullptr); }
};

TEST_P(Rotary, EmbedsInEveryMode) {
  const On950 chip;
  for_seeds(80, [](Random& random) {
    const aclDataType type = any_float(random);
    const int64_t mode = random.between(0, 3), width = (mode == 2 ? 4 : 2) * random.size(40, 16);
    Shape shape{random.size(3), random.size(random.one_in(8) ? 80 : 5), width};
    if (random.one_in(2)) shape.insert(shape.begin() + random.between(0, 2), random.size(3));
    const Data x = random.activations(type, shape),
               cos = random.uniform(type, broadcasting_to(shape, random), -1, 1),
               sin = random.uniform(type, broadcasting_to(shape, random), -1, 1);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Placed out = place(Data(type, shape));
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnRotaryPositionEmbedding), place(x), place(cos),
                               place(sin), mode, out)));
    EXPECT_TRUE(near_sums(out.read(), reference::rotated(x, cos, sin, Turn(mode)), kRotaryError));
    EXPECT_TRUE(out.rest_is_untouched());
  });
}

TEST(RotaryModes, TwoMeansHalvesOffThe950) {
  Random random(1);
  const Data x = random.activations(ACL_FLOAT, {2, 3, 8}),
             angles = random.activations(x.type, x.shape);
  const Placed out(x.type, x.shape);
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnRotaryPositionEmbedding), Placed(x), Placed(angles),
                             Placed(angles), 2, out)));
  EXPECT_TRUE(
      near_sums(out.read(), reference::rotated(x, angles, angles, Turn::kHalf), kRotaryError));
}

TEST_P(Rotary, TurnsByAMatrix) {
  for_seeds(20, [](Random& random) {
    const aclDataType type = any_float(random);
    const int64_t width = 2 * random.size(40);
    const Shape shape{random.size(3), random.size(3), width};
    const Data x = random.activations(type, shape), cos = random.uniform(type, shape, -1, 1),
               sin = random.uniform(type, shape, -1, 1),
               matrix = random.uniform(any_float(random), {width, width}, -1, 1);
    std::vector<Sum> expected(x.count());
    for (int64_t i = 0; i < x.count(); ++i) {
      expected[i].add(x[i] * cos[i]);
      for (int64_t j = 0; j < width; ++j)
        expected[i].add(x[i / width * width + j] * matrix[j * width + i % width] * sin[i]);
    }
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Placed out = place(Data(type, shape));
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnRotaryPositionEmbeddingV2), place(x), place(cos),
                               place(sin), 0, place(matrix), out)));
    EXPECT_TRUE(near_sums(out.read(), expected, 3e-6) && out.rest_is_untouched());
  });
}

TEST_P(Rotary, WorksInPlaceInEveryLayout) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = any_float(random);
    const int64_t layout = random.between(1, 4), mode = random.between(0, 2);
    const int64_t turned = (mode == 2 ? 4 : 2) * random.size(40, 16), heads = layout < 3 ? 2 : 1;
    Shape shape{random.size(3), random.size(4), random.size(4), turned + random.pick({0, 0, 3})};
    if (layout == 4) shape.erase(shape.begin());
    Shape of_key = shape, of_angles = broadcasting_to(shape, random);
    of_key[heads] = random.between(0, 2);
    of_angles[heads] = 1, of_angles.back() = turned;
    const Data cos = random.uniform(type, of_angles, -1, 1),
               sin = random.uniform(type, of_angles, -1, 1);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const std::array given{random.activations(type, shape), random.activations(type, of_key)};
    const std::array both{place(given[0]), place(given[1])};
    ASSERT_TRUE(succeeded(mode == 0 ? call(FOOTHILL_OP(aclnnApplyRotaryPosEmb), both[0], both[1],
                                           place(cos), place(sin), layout)
                                    : call(FOOTHILL_OP(aclnnApplyRotaryPosEmbV2), both[0], both[1],
                                           place(cos), place(sin), layout,
                                           text(mode == 1 ? "interleave" : "quarter"))));
    for (const int i : {0, 1}) {
      EXPECT_TRUE(near_sums(both[i].read(), reference::rotated(given[i], cos, sin, Turn(mode)),
                            kRotaryError));
      EXPECT_TRUE(both[i].rest_is_untouched());
    }
  });
}

TEST_P(Rotary, ReordersTheLatentPart) {
  for_seeds(10, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16});
    const Shape shape{random.size(3), random.size(4), random.size(4), 64},
        angles{shape[0], 1, random.pick<int64_t>({1, shape[2]}), 64};
    const Data x = random.activations(type, shape), cos = random.uniform(type, angles, -1, 1),
               sin = random.uniform(type, angles, -1, 1);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Placed out = place(Data(type, shape));
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(aclnnInterleaveRope), place(x), place(cos), place(sin), out)));
    EXPECT_TRUE(near_sums(out.read(), reference::rotated(x, cos, sin, Turn::kInterleaveHalf),
                          kRotaryError));
  });
}

// Tokens whose angles come from a table.
struct PositionedTokens {
  int64_t tokens, pairs, head_size;
  bool pairs_halves;
  Data table, positions;
  Shape section_of_pair;

  PositionedTokens(Random& random, aclDataType table_type, int64_t sections)
      : tokens(random.size(6)),
        pairs(random.size(40, 16)),
        head_size(2 * pairs + random.pick({0, 0, 5})),
        pairs_halves(random.one_in(2)),
        table(random.uniform(table_type, {9, 2 * pairs}, -1, 1)),
        positions(random.codes_between(random.pick({ACL_INT32, ACL_INT64}),
                                       sections > 0 ? Shape{sections, tokens} : Shape{tokens}, 0,
                                       8)),
        section_of_pair(pairs) {}

  Data heads(Random& random, aclDataType type, int64_t count) const {
    return random.activations(type, {tokens, count * head_size});
  }

  // The cosines or the sines, as [tokens, 1, values for each pair * pairs].
  Data angles(bool sines, int64_t each = 2) const {
    Data result(table.type, {tokens, 1, each * pairs});
    for (int64_t i = 0; i < result.count(); ++i) {
      const int64_t token = i / (each * pairs), column = i % (each * pairs);
      const int64_t pair = pairs_halves ? column % pairs : column / each;
      const uint64_t position = positions.codes[section_of_pair[pair] * tokens + token];
      result.codes[i] = table.codes[(2 * position + (sines ? 1 : 0)) * pairs + pair];
    }
    return result;
  }

  std::vector<Sum> rotated(Data x) const {
    x.shape = {tokens, x.size(1) / head_size, head_size};
    return reference::rotated(x, angles(false), angles(true),
                              pairs_halves ? Turn::kHalf : Turn::kInterleave);
  }
};

TEST_P(Rotary, FollowsPositionsAndSections) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = any_float(random);
    const int64_t count = random.pick({0, 3, 4}),
                  cache_mode = count == 3 ? random.between(0, 1) : 0;
    PositionedTokens given(random, type, count);
    Shape sections(count > 0 ? count : 3);
    for (int64_t pair = 0; count > 0 && pair < given.pairs; ++pair)
      ++sections[given.section_of_pair[pair] = random.between(0, count - 1)];
    std::sort(given.section_of_pair.begin(), given.section_of_pair.end());
    for (int64_t pair = 0; cache_mode == 1 && pair < given.pairs; ++pair)
      given.section_of_pair[pair] = pair < 3 * sections[1] ? pair % 3 : 0;
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Data query = given.heads(random, type, random.size(random.one_in(8) ? 70 : 4)),
               key = given.heads(random, type, random.size(2));
    const Placed query_out = place(Data(type, query.shape)), key_out = place(Data(type, key.shape));
    const auto run = [&](auto first, auto second, auto... mode) {
      return call(first, second, place(given.positions), place(query), place(key),
                  place(given.table), array_of(sections).get(), given.head_size, given.pairs_halves,
                  mode..., query_out, key_out);
    };
    ASSERT_TRUE(succeeded(cache_mode == 0
                              ? run(FOOTHILL_OP(aclnnRopeWithSinCosCache))
                              : run(FOOTHILL_OP(aclnnRopeWithSinCosCacheV2), cache_mode)));
    EXPECT_TRUE(near_sums(query_out.read(), given.rotated(query), kRotaryError));
    EXPECT_TRUE(near_sums(key_out.read(), given.rotated(key), kRotaryError));
    EXPECT_TRUE(query_out.rest_is_untouched() && key_out.rest_is_untouched());
  });
}

TEST_P(Rotary, WorksInPlaceByPairs) {
  for_seeds(40, [](Random& random) {
    const aclDataType type = any_float(random);
    const PositionedTokens given(random, random.pick({type, ACL_FLOAT}), 0);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Data query = given.heads(random, type, random.size(4)),
               key = given.heads(random, type, 2);
    Data split_key = key, cos = given.angles(false, 1), sin = given.angles(true, 1);
    split_key.shape = {given.tokens, 2, given.head_size};
    cos.shape = sin.shape = {given.tokens, given.pairs};
    const bool looks_up = random.one_in(2);
    const Placed query_ref = place(query), key_ref = place(split_key);
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(foothillRopeInPlace), place(looks_up ? given.positions : Data()),
                       query_ref, key_ref, place(looks_up ? given.table : cos),
                       place(looks_up ? Data() : sin), given.head_size, given.pairs_halves)));
    EXPECT_TRUE(near_sums(query_ref.read(), given.rotated(query), kRotaryError));
    EXPECT_TRUE(near_sums(key_ref.read(), given.rotated(key), kRotaryError));
    EXPECT_TRUE(query_ref.rest_is_untouched() && key_ref.rest_is_untouched());
  });
}

// Without a turn the results are the norms as stored, and those are what a turn must start from.
TEST_P(Rotary, SplitsNormsAndTurns) {
  for_seeds(30, [](Random& random) {
    const aclDataType type = any_float(random);
    PositionedTokens given(random, random.pick({type, ACL_FLOAT}), 0);
    given.pairs_halves = true;
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const auto table = [&](bool is_given) {
      return is_given ? random.activations(any_float(random), {given.head_size}) : Data();
    };
    const std::array parts{given.heads(random, type, random.size(4)), given.heads(random, type, 2),
                           given.heads(random, type, 1)};
    const std::array gammas{table(true), table(true)},
        betas{table(random.one_in(2)), table(random.one_in(2))};
    Data qkv(type, {given.tokens, parts[0].size(1) + 3 * given.head_size});
    auto to = qkv.codes.begin();
    for (int64_t token = 0; token < given.tokens; ++token) {
      for (const Data& part : parts)
        to = std::copy_n(&part.codes[token * part.size(1)], part.size(1), to);
    }
    const auto run = [&](const Data& angles) {
      std::array<Placed, 3> out;
      for (const int i : {0, 1, 2}) out[i] = place(Data(type, parts[i].shape));
      EXPECT_TRUE(
          succeeded(call(FOOTHILL_OP(foothillSplitRmsNormRope), place(qkv), place(given.positions),
                         place(angles), place(gammas[0]), place(gammas[1]), place(betas[0]),
                         place(betas[1]), 1e-3, out[0], out[1], out[2])));
      return out;
    };
    const auto norms = run(reference::no_turns(given.table)), results = run(given.table);
    for (const int i : {0, 1}) {
      EXPECT_TRUE(near_sums(norms[i].read(),
                            reference::normed_heads(parts[i], gammas[i], betas[i], 1e-3), 3e-6));
      EXPECT_TRUE(near_sums(results[i].read(), given.rotated(norms[i].read()), kRotaryError));
    }
    EXPECT_TRUE(same_codes(results[2].read(), parts[2]));
  });
}

struct RopeCall {
  Placed positions = Data(ACL_INT64, {2}, {0, 3});
  Placed query{ACL_BF16, {2, 64}}, key{ACL_BF16, {2, 64}}, table{ACL_BF16, {4, 32}};
  Shape sections{0, 0, 0};
  int64_t head_size = 32, cache_mode = 0;
  Placed query_out = Data(ACL_BF16, {2, 64}, {7}), key_out = Data(ACL_BF16, {2, 64}, {7});

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnRopeWithSinCosCacheV2), positions, query, key, table,
                array_of(sections).get(), head_size, true, cache_mode, query_out, key_out);
  }
  bool wrote_nothing() const { return query_out.is_untouched() && key_out.is_untouched(); }
};

TEST(RotaryByPositions, Refuses) {
  expect_refusals<RopeCall>({
      {[](auto& c) {
         c.positions = Data(ACL_INT32, {2}, {0, 4});
       },
       {"positions[1] is 4", "0 to 3"}},
      {[](auto& c) {
         c.positions = Data(ACL_INT64, {2}, {-1, 0});
       },
       {"positions[0] is -1"}},
      {[](auto& c) {
         c.positions = {ACL_INT64, {3}};
       },
       {"queryIn", "3 tokens"}},
      {[](auto& c) {
         c.positions = {ACL_INT64, {2, 2}};
       },
       {"positions", "3 rows"}},
      {[](auto& c) {
         c.positions = {ACL_INT64, {3, 2}};
       },
       {"mropeSection", "sum to 16"}},
      {[](auto& c) {
         c.sections = {4, 4, 8};
       },
       {"mropeSection", "zeros"}},
      {[](auto& c) {
         c.table = {ACL_FLOAT, {4, 32}};
       },
       {"cosSinCache", "dtype"}},
      {[](auto& c) { c.head_size = 16; }, {"cosSinCache", "head size, 16"}},
      {[](auto& c) { c.head_size = 0; }, {"headSize is 0"}},
      {[](auto& c) { c.head_size = 48; }, {"queryIn", "whole heads of 48"}},
      {[](auto& c) { c.cache_mode = 2; }, {"cacheMode is 2"}},
      {[](auto& c) {
         c.key_out = {ACL_BF16, {2, 32}};
       },
       {"keyOut", "shape"}},
  });
}

TEST(RotaryByPositions, DoesNotDependOnThreads) {
  Random random(2);
  const Shape shape{333, 7 * 96};
  RopeCall rope{random.codes_between(ACL_INT32, {3, 333}, 0, 3),
                random.activations(ACL_BF16, shape),
                random.activations(ACL_BF16, {333, 96}),
                random.activations(ACL_BF16, {4, 32}),
                {4, 5, 7},
                96};
  expect_same_for_any_thread_count([&] {
    rope.query_out = {ACL_BF16, shape}, rope.key_out = {ACL_BF16, {333, 96}};
    EXPECT_TRUE(succeeded(rope.run()));
    std::vector<uint8_t> bytes = rope.query_out.bytes();
    for (const uint8_t byte : rope.key_out.bytes()) bytes.push_back(byte);
    return bytes;
  });
}

struct ApplyRotaryCall {
  Placed query = Data(ACL_FLOAT16, {1, 2, 1, 64}, {7}), key = Data(ACL_FLOAT16, {1, 2, 1, 64}, {7});
  Placed cos{ACL_FLOAT16, {1, 1, 1, 64}}, sin = cos;
  int64_t layout = 1;
  const char* mode = "half";

  void resize(int64_t head_size, int64_t turned) {
    query = {ACL_FLOAT16, {1, 1, 1, head_size}}, key = {ACL_FLOAT16, {1, 1, 1, head_size}};
    cos = sin = {ACL_FLOAT16, {1, 1, 1, turned}};
  }
  Outcome run() const {
    if (mode == nullptr)
      return call(FOOTHILL_OP(aclnnApplyRotaryPosEmb), query, key, cos, sin, layout);
    return call(FOOTHILL_OP(aclnnApplyRotaryPosEmbV2), query, key, cos, sin, layout, text(mode));
  }
  bool wrote_nothing() const { return query.is_untouched() && key.is_untouched(); }
};

TEST(RotaryInPlace, Refuses) {
  expect_refusals<ApplyRotaryCall>({
      {[](auto& c) { c.layout = 0; }, {"layout is 0"}},
      {[](auto& c) { c.layout = 4; }, {"queryRef has rank 4"}},
      {[](auto& c) { c.mode = "whole"; }, {"rotaryMode is \"whole\""}},
      {[](auto& c) {
         c.key = {ACL_FLOAT16, {1, 3, 1, 64}};
       },
       {"keyRef", "shape"}},
      {[](auto& c) {
         c.cos = c.sin = {ACL_FLOAT16, {1, 3, 1, 64}};
       },
       {"cos", "broadcast"}},
      {[](auto& c) {
         c.cos = c.sin = {ACL_FLOAT16, {1, 2, 2, 64}};
       },
       {"cos", "one head"}},
      {[](auto& c) { c.resize(64, 66); }, {"cos", "head size, 64"}},
      {[](auto& c) { c.resize(64, 6), c.mode = "quarter"; }, {"cos", "multiple of 4"}},
      {[](auto& c) {
         c.sin = {ACL_BF16, {1, 1, 1, 64}};
       },
       {"sin", "dtype"}},
  });
}

CHIP_VIOLATIONS(rotary, list) {
  for (const char* mode : std::initializer_list<const char*>{nullptr, "half"}) {
    add<ApplyRotaryCall>(list, "a2", {.cos = {ACL_FLOAT16, {1, 2, 1, 64}}, .mode = mode},
                         {{"layout", [](auto& c) { c.layout = 2; }},
                          {"cos",
                           [](auto& c) {
                             c.cos = c.sin = {ACL_FLOAT16, {1, 1, 1, 64}};
                           }},
                          {"queryRef",
                           [](auto& c) {
                             c.query = c.key = c.cos = c.sin = {ACL_FLOAT16, {1, 0, 1, 64}};
                           }},
                          {"queryRef", [](auto& c) { c.resize(32, 32); }},
                          {"cos", [](auto& c) { c.resize(64, 32); }}});
    add<ApplyRotaryCall>(list, "950", {.mode = mode},
                         {{"queryRef", [](auto& c) { c.resize(1026, 2); }}});
  }
  add<ApplyRotaryCall>(list, "a3", {.cos = {ACL_FLOAT16, {1, 2, 1, 64}}},
                       {{"rotaryMode", [](auto& c) { c.mode = "interleave"; }}});
  add<RopeCall>(list, "a2", {},
                {{"headSize",
                  [](auto& c) {
                    c.head_size = 16, c.table = {ACL_BF16, {4, 16}};
                  }},
                 {"cosSinCache", [](auto& c) {
                    c.table = {ACL_BF16, {4, 16}};
                  }}});
  const auto add_embedding = [&](const char* argument, int64_t width, int64_t mode) {
    list.push_back({"a2", argument, [=] {
                      const Placed x(ACL_FLOAT, {1, 1, width});
                      return call(FOOTHILL_OP(aclnnRotaryPositionEmbedding), x, x, x, mode,
                                  Placed(ACL_FLOAT, {1, 1, width}));
                    }});
  };
  add_embedding("x", 896, 0);
  add_embedding("mode", 8, 3);
}

}  // namespace
