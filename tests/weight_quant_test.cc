#include <bit>

#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(WeightQuantMatmul);

constexpr std::initializer_list<aclDataType> kWeightTypes = {
    ACL_INT4, ACL_INT4,     ACL_INT4,          ACL_FLOAT4_E2M1,
    ACL_INT8, ACL_HIFLOAT8, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2};

struct Problem {
  Data x, weight, scale, offset, bias;
  int group_size = 0;

  Shape y_shape() const {
    Shape shape = x.shape.size() >= weight.shape.size() ? x.shape : weight.shape;
    shape[shape.size() - 2] = x.size(-2);
    shape.back() = weight.size(-1);
    return shape;
  }
  double tolerance() const {
    return 4 * (std::ceil(static_cast<double>(x.size(-1)) / 32) + 20) * 0x1p-24;
  }
  std::vector<Sum> sums() const {
    std::vector<Sum> result = reference::matmul(
        x.values(), x.shape, reference::dequantize_weight(weight, scale, offset, group_size),
        weight.shape);
    for (int64_t i = 0; bias && i < std::ssize(result); ++i) result[i].add(bias.cyclic(i));
    return result;
  }
};

Problem random_problem(Random& random, aclDataType weight_type, int64_t m, int64_t n, int64_t k) {
  const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16});
  Problem problem{random.activations(type, {m, k}), random.finite_codes(weight_type, {k, n})};
  if (weight_type == ACL_FLOAT4_E2M1 && random.one_in(2)) {
    problem.group_size = 32;
    problem.scale = random.codes_between(ACL_FLOAT8_E8M0, {(k + 31) / 32, n}, 118, 128);
  } else {
    if (k > 32 && !random.one_in(3))
      problem.group_size = 32 * static_cast<int>(random.size((k - 1) / 32, 4));
    const Shape shape = problem.group_size != 0
                            ? Shape{(k + problem.group_size - 1) / problem.group_size, n}
                            : random.pick<Shape>({{1}, {1, 1}, {n}, {1, n}});
    const double scale = 1 / reference::largest(weight_type);
    problem.scale = random.uniform(type, shape, -scale / 2, scale);
    if (random.one_in(3)) problem.offset = random.uniform(type, shape, -14, 14);
  }
  if (random.one_in(2))
    problem.bias = random.activations(type == ACL_FLOAT16 ? type : ACL_FLOAT,
                                      random.pick<Shape>({{n}, {1, n}}));
  return problem;
}

Placed place_weight(const Data& weight, Random& random) {
  const bool transposed = random.one_in(2), nibbles = reference::bits_of(weight.type) == 4;
  const Data stored = transposed ? weight.transposed() : weight;
  const int64_t layout = random.between(0, 4);
  if (layout == 0) return Placed::anyhow(weight, random);
  Placed placed = layout <= 2 ? Placed(stored)
                              : Placed::nz(stored, layout == 3 ? (nibbles ? 64 : 32)
                                                               : random.pick({16, 32, 64}));
  if (nibbles && stored.size(-1) % 8 == 0 && random.one_in(2))
    placed = placed.carried_in(weight.type == ACL_INT4 ? ACL_INT32 : ACL_FLOAT);
  return transposed ? placed.transposed() : placed;
}

WeightQuantCall call_for(const Problem& problem, Random& random) {
  const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
  WeightQuantCall matmul{place(problem.x),
                         place_weight(problem.weight, random),
                         place(problem.scale),
                         place(problem.offset),
                         {},
                         {},
                         place(problem.bias),
                         problem.group_size,
                         place(Data(problem.x.type, problem.y_shape()))};
  if (problem.scale.type == ACL_FLOAT8_E8M0 && random.one_in(2))
    matmul.scale = matmul.scale.with_dtype(ACL_UINT8);
  matmul.entry = random.pick({WeightQuantCall::kV2, WeightQuantCall::kV3, WeightQuantCall::kNz});
  matmul.inner_precise = random.pick({0, 1});
  return matmul;
}

void expect_matches_reference(const Problem& problem, Random& random) {
  const WeightQuantCall matmul = call_for(problem, random);
  const Outcome outcome = matmul.run();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(near_sums(matmul.y.read(), problem.sums(), problem.tolerance())) << outcome.kernel;
  EXPECT_TRUE(matmul.y.rest_is_untouched());
}

void expect_same_on_any_threads(const Problem& problem, uint64_t seed) {
  expect_same_for_any_thread_count([&] {
    Random random(seed);
    const WeightQuantCall matmul = call_for(problem, random);
    EXPECT_TRUE(succeeded(matmul.run()));
    return matmul.y.bytes();
  });
}

TEST_P(WeightQuantMatmul, MatchesTheReference) {
  for_seeds(400, [](Random& random) {
    const aclDataType type = random.pick(kWeightTypes);
    const int64_t m = random.one_in(4) ? 1 : random.size(random.one_in(4) ? 30 : 12),
                  n = random.size(140, 64), k = random.size(random.one_in(4) ? 1100 : 300);
    expect_matches_reference(random_problem(random, type, m, n, k), random);
  });
}

TEST_P(WeightQuantMatmul, SpansSeveralBlocksOfRowsAndColumns) {
  for_seeds(6, [](Random& random) {
    for (const auto& [m, n, k] :
         {std::tuple(270, 66, 130), {34, 1100, 64}, {1, 2200, 96}, {2, 66, 2200}}) {
      expect_matches_reference(random_problem(random, random.pick({ACL_INT4, ACL_INT8}), m, n, k),
                               random);
    }
  });
}

TEST_P(WeightQuantMatmul, BatchesOnEitherSideOrBoth) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = random.pick(kWeightTypes);
    const int64_t m = random.size(6), n = random.size(70, 8), k = random.size(100),
                  sides = random.between(1, 3);
    Problem problem = random_problem(random, type, m, n, k);
    if (sides != 1) problem.x = random.activations(problem.x.type, {2, 3, m, k});
    if (sides != 2) problem.weight = random.finite_codes(type, {2, 3, k, n});
    expect_matches_reference(problem, random);
  });
}

// With one non-zero weight in a column, any bit of x that is dropped shows in the result.
TEST_P(WeightQuantMatmul, ActivationsAreNeverRounded) {
  for_seeds(24, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16});
    Data x = random.one_in(2) ? random.finite_codes(type, {random.size(20), 128})
                              : random.activations(type, {random.size(20), 128});
    for (int64_t i = 0; i < x.count(); ++i) {
      if (std::abs(x[i]) < 0x1p-126) x.codes[i] = 0;
    }
    Problem problem{x, Data(random.pick({ACL_INT4, ACL_FLOAT4_E2M1, ACL_INT8}), {128, 128}),
                    Data(type, {1}, {1})};
    if (problem.weight.type == ACL_FLOAT4_E2M1) problem.x = x = random.activations(type, x.shape);
    for (int64_t i = 0; i < 128; ++i)
      problem.weight.codes[i * 129] = reference::cast(problem.weight.type, 1);
    const WeightQuantCall matmul = call_for(problem, random);
    ASSERT_TRUE(succeeded(matmul.run()));
    EXPECT_EQ(matmul.y.read().values(), x.values());
  });
}

// Each stretch of a row spans its own number of binades, so that some fit 16-bit integers, some
// leave values over, and some stay in floats.
Data activations_of_mixed_ranges(Random& random, aclDataType type, int64_t m, int64_t k) {
  Data x = random.uniform(type, {m, k}, -2, 2);
  for (int64_t i = 0, binades = 0; i < x.count(); ++i) {
    if (i % k % 256 == 0) binades = random.pick({0, 0, 4, 9, 20});
    x.codes[i] =
        reference::cast(type, std::ldexp(x[i], -static_cast<int>(random.between(0, binades))));
  }
  return x;
}

TEST_P(WeightQuantMatmul, RowsOfAnyRangeGiveTheSameBitsInAnyBlockOfRows) {
  for_seeds(30, [](Random& data) {
    const int64_t m = data.pick({1, 4, 7, 11, 13, 70}),
                  k = m == 11 ? 2100 : data.pick({256, 500, 800});
    Problem problem = random_problem(data, data.pick({ACL_INT4, ACL_FLOAT4_E2M1}), m, 64, k);
    problem.x = activations_of_mixed_ranges(data, problem.x.type, m, k);
    expect_matches_reference(problem, data);
    expect_same_on_any_threads(problem, data.bits());
  });
}

TEST_P(WeightQuantMatmul, TheLeastAndGreatestMxScalesKeepTheirWeights) {
  for_seeds(12, [](Random& random) {
    const bool least = random.one_in(2);
    const double size = least ? 0x1p90 : 0x1p-90;
    // Under each scale these weights are normal and finite.
    Problem problem{
        random.uniform(ACL_BF16, {random.pick({1, 5, 14}), 96}, size, 2 * size),
        Data(ACL_FLOAT4_E2M1, {96, 64},
             least ? std::vector{2.0, -6.0, 4.0} : std::vector{0.5, -1.5, 1.0}),
        random.codes_between(ACL_FLOAT8_E8M0, {3, 64}, least ? 0 : 253, least ? 1 : 254)};
    problem.group_size = 32;
    expect_matches_reference(problem, random);
  });
}

TEST_P(WeightQuantMatmul, RowsTooLongToKeepArePreparedAgain) {
  Random random(1);
  expect_matches_reference(random_problem(random, ACL_INT4, 66, 3, 41000), random);
}

TEST_P(WeightQuantMatmul, WeightsThatTheirOffsetCancelsAreExactlyZero) {
  for_seeds(12, [](Random& random) {
    const aclDataType type = random.pick({ACL_INT4, ACL_FLOAT4_E2M1, ACL_INT8});
    const double value = random.pick({-6.0, 3.0, 6.0});
    expect_matches_reference(
        {random.activations(ACL_FLOAT16, {random.size(20), 96}, 100), Data(type, {96, 64}, {value}),
         Data(ACL_FLOAT16, {1}, {1000}), Data(ACL_FLOAT16, {1}, {-value})},
        random);
  });
}

TEST_P(WeightQuantMatmul, ExtremeDigitsDoNotOverflow) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = random.pick({ACL_INT4, ACL_FLOAT4_E2M1});
    const std::vector<double> x = random.pick<std::vector<double>>(
        {{-2047}, {2047}, {-2039}, {2040}, {1032}, {2047, -2047, 0.125 + 0x1p-9}});
    const Data offset =
        random.one_in(2) ? Data(ACL_FLOAT16, {1}, {random.pick({-8.0, 6.0, 8.5})}) : Data();
    expect_matches_reference(
        {Data(ACL_FLOAT16, {random.pick({1, 4, 14}), 64}, x), Data(type, {64, 64}, {-8, 7}),
         Data(ACL_FLOAT16, {1}, {0x1p-10}), offset},
        random);
  });
}

TEST_P(WeightQuantMatmul, InfinityAndNanFollowIeee) {
  for_seeds(40, [](Random& random) {
    const aclDataType type = random.pick(kWeightTypes);
    Problem problem = random_problem(random, type, random.size(20), 70, 100);
    for (const double special : {INFINITY, -INFINITY, NAN}) {
      if (random.one_in(2))
        problem.x.codes[random.between(0, problem.x.count() - 1)] =
            reference::cast(problem.x.type, special);
    }
    for (int64_t code = 0; code < 256 && reference::bits_of(type) == 8; ++code) {
      if (!std::isfinite(reference::decode(type, code)))
        problem.weight.codes[random.between(0, problem.weight.count() - 1)] = code;
    }
    if (problem.scale.type == ACL_FLOAT8_E8M0) problem.scale.codes[5] = 255;
    expect_matches_reference(problem, random);
  });
}

uint64_t quant_word(double scale, int64_t offset) {
  return std::bit_cast<uint32_t>(static_cast<float>(scale)) | (offset & 0x1FF) << 37;
}

TEST_P(WeightQuantMatmul, Int8OutputAppliesItsOffsetOnce) {
  for_seeds(40, [](Random& random) {
    const int64_t n = random.size(100);
    const Problem problem = random_problem(random, ACL_INT8, random.size(40), n, 70);
    const Data scales = random.uniform(ACL_FLOAT, {random.pick({int64_t{1}, n})}, 1, 20),
               folded = random.uniform(ACL_INT32, scales.shape, -40, 40);
    const Data offsets = random.one_in(2)
                             ? random.uniform(ACL_FLOAT, {random.pick({int64_t{1}, n})}, -300, 300)
                             : Data();
    Data words(random.pick({ACL_UINT64, ACL_INT64}), scales.shape);
    for (int64_t i = 0; i < words.count(); ++i)
      words.codes[i] = quant_word(scales[i], static_cast<int64_t>(folded[i]));

    WeightQuantCall matmul = call_for(problem, random);
    matmul.quant_scale = Placed::anyhow(words, random);
    matmul.quant_offset = Placed::anyhow(offsets, random);
    matmul.y = Placed::anyhow(Data(ACL_INT8, problem.y_shape()), random);
    ASSERT_TRUE(succeeded(matmul.run()));
    std::vector<Sum> expected = problem.sums();
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const double scale =
          reference::decode(ACL_FLOAT, scales.codes[i % scales.count()] & 0xFFFFE000);
      expected[i] = {expected[i].value * scale, expected[i].magnitude * scale};
      expected[i].add(offsets ? std::clamp(std::nearbyint(offsets.cyclic(i)), -256.0, 255.0)
                              : folded.cyclic(i));
    }
    EXPECT_TRUE(rounds_sums(matmul.y.read(), expected, problem.tolerance()));
  });
}

TEST_P(WeightQuantMatmul, SixtyFourBitScalesWithIntegerOffsets) {
  Random random(1);
  Problem problem{random.activations(ACL_FLOAT16, {3, 128}), random.any_codes(ACL_INT8, {128, 70}),
                  random.uniform(ACL_FLOAT16, {70}, 0.001, 0.01),
                  random.uniform(ACL_INT32, {70}, -9, 9)};
  Data words(ACL_UINT64, {70});
  for (int64_t i = 0; i < 70; ++i)
    words.codes[i] = quant_word(problem.scale[i], 0) | 0x1FFF | uint64_t{1} << 46;
  WeightQuantCall matmul = call_for(problem, random);
  matmul.scale = words;
  ASSERT_TRUE(succeeded(matmul.run()));
  EXPECT_TRUE(near_sums(matmul.y.read(), problem.sums(), problem.tolerance()));
}

TEST_P(WeightQuantMatmul, ReadsAStridedCarrier) {
  const Data words(ACL_INT32, {2, 2}, {0x76543210, 0x01234567, 0x11111111, 0x22222222});
  const WeightQuantCall matmul{Data(ACL_BF16, {1, 2}, {1, 10}),
                               Placed::strided(words, {1, 3}, 2),
                               Data(ACL_BF16, {1}, {1}),
                               {},
                               {},
                               {},
                               {},
                               0,
                               {ACL_BF16, {1, 16}}};
  ASSERT_TRUE(succeeded(matmul.run()));
  EXPECT_EQ(matmul.y.read().values(),
            (std::vector<double>{10, 11, 12, 13, 14, 15, 16, 17, 27, 26, 25, 24, 23, 22, 21, 20}));
}

TEST_P(WeightQuantMatmul, ThreadsChangeNothing) {
  for_seeds(8, [](Random& data) {
    const int64_t m = data.pick({1, 3, 20, 70});
    const Problem problem =
        random_problem(data, data.pick({ACL_INT4, ACL_INT8}), m, m < 9 ? 900 : 130, 700);
    expect_same_on_any_threads(problem, data.bits());
  });
}

TEST(WeightQuantMatmulErrors, NameTheArgumentAndTheFix) {
  static const auto make_mx = [](WeightQuantCall& c) {
    c.weight = {ACL_FLOAT4_E2M1, {64, 16}}, c.scale = {ACL_FLOAT8_E8M0, {2, 16}};
  };
  expect_refusals<WeightQuantCall>({
      {[](auto& c) { c.x = {}; }, {"x is null"}, 161001},
      {[](auto& c) { c.weight = {}; }, {"weight is null"}, 161001},
      {[](auto& c) { c.scale = {}; }, {"antiquantScale is null"}, 161001},
      {[](auto& c) { c.y = {}; }, {"y is null"}, 161001},
      {[](auto& c) {
         c.x = {ACL_FLOAT, {2, 64}};
       },
       {"x has dtype FLOAT", "FLOAT16 or BFLOAT16"}},
      {[](auto& c) {
         c.x = {ACL_FLOAT16, {0, 64}};
       },
       {"x is empty"}},
      {[](auto& c) {
         c.x = {ACL_FLOAT16, {64}};
       },
       {"x has rank 1"}},
      {[](auto& c) {
         c.weight = {ACL_UINT8, {64, 16}};
       },
       {"weight has dtype UINT8", "INT8"}},
      {[](auto& c) {
         c.weight = {ACL_INT4, {16, 64}};
       },
       {"weight has shape [16, 64]", "K of 64", "strides [1, K]"}},
      {[](auto& c) {
         c.weight = {ACL_INT32, {16, 8}};
       },
       {"weight has shape [16, 8]", "[K/8, N]"}},
      {[](auto& c) {
         c.x = {ACL_FLOAT16, {2, 2, 64}}, c.weight = {ACL_INT4, {3, 64, 16}};
       },
       {"weight has batch axes [3]", "[2]"}},
      {[](auto& c) { c.group_size = 48; }, {"antiquantGroupSize is 48", "multiple of 32"}},
      {[](auto& c) { c.group_size = 64; }, {"antiquantGroupSize is 64", "below K"}},
      {[](auto& c) { c.group_size = -32; }, {"antiquantGroupSize is -32"}},
      {[](auto& c) { c.group_size = 0; },
       {"antiquantScale has shape [2, 16]", "[1], [1, 1], [16] or [1, 16]"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT16, {16, 2}};
       },
       {"antiquantScale has shape [16, 2]", "[2, 16]"}},
      {[](auto& c) {
         c.scale = {ACL_BF16, {2, 16}};
       },
       {"antiquantScale has dtype BFLOAT16", "FLOAT16 like x"}},
      {[](auto& c) {
         c.offset = {ACL_FLOAT16, {16}};
       },
       {"antiquantOffsetOptional has shape [16]", "[2, 16]"}},
      {[](auto& c) { make_mx(c), c.group_size = 0; }, {"antiquantGroupSize is 0", "32"}},
      {[](auto& c) {
         make_mx(c), c.offset = {ACL_FLOAT16, {2, 16}};
       },
       {"antiquantOffsetOptional", "null"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {16}};
       },
       {"biasOptional has dtype FLOAT", "FLOAT16 when x is FLOAT16"}},
      {[](auto& c) {
         c.quant_offset = {ACL_FLOAT, {1}};
       },
       {"quantOffsetOptional", "quantScaleOptional is null"}},
      {[](auto& c) {
         c.quant_scale = {ACL_FLOAT, {1}};
       },
       {"quantScaleOptional has dtype FLOAT", "UINT64"}},
      {[](auto& c) {
         c.quant_scale = {ACL_UINT64, {1}};
       },
       {"y has dtype FLOAT16", "INT8"}},
      {[](auto& c) {
         c.y = {ACL_BF16, {2, 16}};
       },
       {"y has dtype BFLOAT16", "FLOAT16"}},
      {[](auto& c) {
         c.y = {ACL_FLOAT16, {2, 17}};
       },
       {"y has shape [2, 17]", "[2, 16]"}},
      {[](auto& c) { c.entry = c.kV3, c.inner_precise = 2; }, {"innerPrecise is 2", "0 or 1"}},
  });
}

void resize_matmul(WeightQuantCall& c, int64_t m, int64_t k, const Placed& weight, int64_t n,
                   int group_size = 0) {
  c = {{ACL_FLOAT16, {m, k}},
       weight,
       {ACL_FLOAT16, {group_size == 0 ? 1 : (k + group_size - 1) / group_size, n}},
       {},
       {},
       {},
       {},
       group_size,
       {ACL_FLOAT16, {m, n}}};
}

CHIP_VIOLATIONS(weight_quant, list) {
  WeightQuantCall tiled, words;
  resize_matmul(tiled, 2, 512, tiles(ACL_INT4, {512, 64}), 64, 128);
  resize_matmul(words, 2, 64, Placed(ACL_INT8, {64, 64}).transposed(), 64);
  words.scale = {ACL_UINT64, {64}};
  add<WeightQuantCall>(list, "a3", {},
                       {
                           {"x",
                            [](auto& c) {
                              c.x = {ACL_FLOAT16, {1, 2, 64}}, c.y = {ACL_FLOAT16, {1, 2, 16}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = {ACL_INT4, {1, 64, 16}}, c.y = {ACL_FLOAT16, {1, 2, 16}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = {ACL_HIFLOAT8, {64, 16}};
                            }},
                           {"antiquantScale",
                            [](auto& c) {
                              c.scale = gapped(ACL_FLOAT16, {2, 16});
                            }},
                           {"weight",
                            [](auto& c) {
                              resize_matmul(c, 1, 1, {ACL_INT8, {1, 65536}}, 65536);
                            }},
                           {"x",
                            [](auto& c) {
                              resize_matmul(c, 65536, 2, {ACL_INT8, {2, 1}}, 1),
                                  c.x = Placed(ACL_FLOAT16, {2, 65536}).transposed();
                            }},
                           {"weight",
                            [](auto& c) {
                              resize_matmul(c, 1, 4, {ACL_INT4, {4, 3}}, 3);
                            }},
                       });
  add<WeightQuantCall>(list, "a2", tiled,
                       {
                           {"quantScaleOptional",
                            [](auto& c) {
                              c.quant_scale = {ACL_UINT64, {1}}, c.y = {ACL_INT8, {2, 64}};
                            }},
                           {"antiquantGroupSize is 256; on A2 (Ascend910B1) it must be 64 or 128",
                            [](auto& c) {
                              c.group_size = 256, c.scale = {ACL_FLOAT16, {2, 64}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = tiles(ACL_INT4, {512, 64}, 16);
                            }},
                           {"weight",
                            [](auto& c) {
                              c.group_size = 0, c.scale = {ACL_FLOAT16, {64}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = tiles(ACL_INT4, {64, 512}).transposed();
                            }},
                       });
  add<WeightQuantCall>(list, "a2", words,
                       {{"antiquantScale",
                         [](auto& c) {
                           c.weight = {ACL_INT8, {64, 64}};
                         }},
                        {"antiquantScale", [](auto& c) {
                           c.scale = {ACL_UINT64, {1}};
                         }}});
  add<WeightQuantCall>(list, "950", {},
                       {{"weight", [](auto& c) {
                           c.weight = tiles(ACL_FLOAT4_E2M1, {16, 64}, 16).transposed();
                         }}});
}

}  // namespace
