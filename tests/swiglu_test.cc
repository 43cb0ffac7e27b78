#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;
using reference::Swiglu;

SUITE_ON_EACH_ISA(DequantSwigluQuant);

constexpr double kTolerance = 1e-5;

Data random_groups(Random& random, int64_t groups, int64_t rows) {
  const bool pairs = random.one_in(2);
  Data index(ACL_INT64, pairs ? Shape{groups, 2} : Shape{groups});
  for (int64_t i = 0; i < groups; ++i) {
    const int64_t count = i == groups - 1 && random.one_in(2) ? rows : random.between(0, rows);
    rows -= count;
    index.codes[pairs ? 2 * i + 1 : i] = count;
    if (pairs) index.codes[2 * i] = count == 0 ? 1000 : random.between(0, groups - 1);
  }
  return index;
}

Swiglu random_swiglu(Random& random) {
  Swiglu op;
  op.type = random.pick({ACL_INT8, ACL_HIFLOAT8, ACL_FLOAT8_E5M2, ACL_FLOAT8_E4M3FN,
                         ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2});
  Shape shape(random.one_in(2) ? 2 : random.between(3, 8));
  const int64_t rank = std::ssize(shape),
                axis = random.one_in(4) ? random.between(0, rank - 1) : rank - 1;
  for (int64_t& size : shape) size = random.between(1, rank == 2 ? 12 : 2);
  shape.back() = random.size(rank < 5 ? 90 : 12, 16) * (reference::bits_of(op.type) == 4 ? 2 : 1);
  const int64_t width = shape.back(), rows = reference::count_of(shape) / width;
  shape[axis] *= 2;
  op.axis = random.one_in(2) ? axis : axis - rank;
  op.mode = random.between(0, 2);
  op.activate_left = op.mode == 1 || random.one_in(2);
  op.dynamic = axis == rank - 1 && random.one_in(2);
  op.limit = random.pick({7.0, 0.8});
  op.alpha = random.pick({1.702, 1.0, -0.5});
  op.glu_bias = random.pick({1.0, 0.0, -0.25});

  int64_t groups = 1;
  if (axis == rank - 1 && random.one_in(2))
    op.group_index = random_groups(random, groups = random.between(1, 5), rows);
  const auto per_group = [&](int64_t length) {
    return groups == 1 && random.one_in(2) ? Shape{length} : Shape{groups, length};
  };
  const aclDataType x_type = random.pick({ACL_INT32, ACL_INT32, ACL_FLOAT16, ACL_BF16});
  op.x = random.activations(x_type, shape, x_type == ACL_INT32 ? 1000 : 2);
  if (x_type == ACL_INT32) {
    op.weight_scale = random.uniform(ACL_FLOAT, per_group(shape.back()), -0.002, 0.004);
    Shape row_shape(shape.begin(), shape.end() - 1);
    if (random.one_in(2)) row_shape.push_back(1);
    if (!random.one_in(3)) op.activation_scale = random.uniform(ACL_FLOAT, row_shape, 0.5, 2);
    const aclDataType bias_type = random.pick({ACL_INT32, ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
    if (!random.one_in(3))
      op.bias =
          random.activations(bias_type, per_group(shape.back()), bias_type == ACL_INT32 ? 300 : 1);
  }
  const auto table = [&](double lowest, double highest) {
    const aclDataType type = random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
    return random.uniform(type, random.pick({Shape{1}, Shape{groups}, per_group(width)}), lowest,
                          highest);
  };
  if (!op.dynamic || random.one_in(2)) op.quant_scale = table(0.05, 1.5);
  if (random.one_in(2)) op.quant_offset = table(-3, 3);
  return op;
}

void expect_matches_reference(const Swiglu& op, Rounding rounding, Random& random) {
  const SwigluCall swiglu = SwigluCall::of(op, rounding, random);
  ASSERT_TRUE(succeeded(swiglu.run()));
  const Swiglu::Result expected = op.compute();
  EXPECT_TRUE(rounds_sums(swiglu.y.read(), expected.unrounded, kTolerance, rounding));
  EXPECT_TRUE(swiglu.y.rest_is_untouched(std::ssize(expected.unrounded)));
  EXPECT_TRUE(swiglu.scale.rest_is_untouched(op.dynamic ? std::ssize(expected.scales) : 0));
  const Data scales = swiglu.scale.read();
  for (int64_t row = 0; op.dynamic && row < std::ssize(expected.scales); ++row) {
    EXPECT_NEAR(scales[row], expected.scales[row], expected.scales[row] * kTolerance + 1e-37);
  }
}

TEST_P(DequantSwigluQuant, MatchesTheReference) {
  for_seeds(600, [](Random& random) {
    const Swiglu op = random_swiglu(random);
    const auto any = static_cast<Rounding>(random.between(0, 4));
    expect_matches_reference(op,
                             reference::bits_of(op.type) == 4 ? any
                             : op.type == ACL_HIFLOAT8        ? Rounding::kRound
                                                              : Rounding::kRint,
                             random);
  });
}

TEST_P(DequantSwigluQuant, ManyBfloat16RowsMatchTheReference) {
  for_seeds(6, [](Random& random) {
    Swiglu op{.x = random.activations(ACL_BF16, {67, 2 * random.between(980, 1040)}, 2)};
    op.mode = random.pick({0, 0, 2});
    op.activate_left = random.one_in(2);
    if (random.one_in(2)) op.quant_scale = random.uniform(ACL_FLOAT, {op.x.size(1) / 2}, 0.05, 1.5);
    expect_matches_reference(op, Rounding::kRint, random);
  });
}

// A row of one value reports it as its scale, which shows the activation's own error.
TEST_P(DequantSwigluQuant, SwishIsAccurateOverItsWholeRange) {
  constexpr int64_t kRowCount = 4000;
  Random random(1);
  Swiglu op{.x = Data(ACL_INT32, {kRowCount, 2}, {1000}),
            .weight_scale = Data(ACL_FLOAT, {2}, {1e-4, 1})};
  for (int64_t row = 0; row < kRowCount; ++row)
    op.x.codes[2 * row] = static_cast<uint32_t>(row * 443 - 870'000);
  const SwigluCall swiglu = SwigluCall::of(op, Rounding::kRint, random);
  ASSERT_TRUE(succeeded(swiglu.run()));
  const std::vector<double> actual = swiglu.scale.read().values(), expected = op.compute().scales;
  for (int64_t row = 0; row < kRowCount; ++row)
    ASSERT_NEAR(actual[row], expected[row], expected[row] * 6e-7) << row;
}

TEST_P(DequantSwigluQuant, ThePeakLandsOnTheLargestValueInDirectedModes) {
  Random random(1);
  for (const Rounding rounding : {Rounding::kFloor, Rounding::kCeil, Rounding::kTrunc}) {
    const SwigluCall swiglu =
        SwigluCall::of({.x = random.uniform(ACL_BF16, {200, 8}, -3, 3), .type = ACL_FLOAT4_E2M1},
                       rounding, random);
    ASSERT_TRUE(succeeded(swiglu.run()));
    const Data y = swiglu.y.read();
    for (int64_t i = 0; i < y.count(); i += 4)
      ASSERT_EQ(
          std::max({std::abs(y[i]), std::abs(y[i + 1]), std::abs(y[i + 2]), std::abs(y[i + 3])}),
          6);
  }
}

TEST_P(DequantSwigluQuant, ZeroNanAndInfiniteRowsHaveCodeZero) {
  Random random(1);
  for (const int64_t mode : {0, 2}) {
    const Data x(
        ACL_BF16, {4, 4},
        {0, -0.0, -1, 2, /**/ NAN, 1, 1, -2, /**/ 1, 1, NAN, -2, /**/ -INFINITY, 1, 1, -2});
    const SwigluCall swiglu =
        SwigluCall::of({.x = x, .type = ACL_FLOAT8_E4M3FN, .mode = mode}, Rounding::kRint, random);
    ASSERT_TRUE(succeeded(swiglu.run()));
    EXPECT_EQ(swiglu.y.read().codes, std::vector<uint64_t>(8, 0));
    EXPECT_TRUE(same_codes(swiglu.scale.read(), Data(ACL_FLOAT, {4}, {0, NAN, NAN, NAN})));
  }
  const SwigluCall swiglu =
      SwigluCall::of({.x = Data(ACL_BF16, {1, 4}, {INFINITY, 1, 1, -2}), .type = ACL_FLOAT8_E5M2},
                     Rounding::kRint, random);
  ASSERT_TRUE(succeeded(swiglu.run()));
  EXPECT_EQ(swiglu.y.read().codes, std::vector<uint64_t>(2, 0));
  EXPECT_EQ(swiglu.scale.read()[0], INFINITY);
}

TEST_P(DequantSwigluQuant, AZeroStaticScaleSaturates) {
  Random random(1);
  const SwigluCall swiglu = SwigluCall::of({.x = Data(ACL_BF16, {1, 6}, {1, 1, 0, 1, -1, 1}),
                                            .quant_scale = Data(ACL_FLOAT, {1}),
                                            .dynamic = false},
                                           Rounding::kRint, random);
  ASSERT_TRUE(succeeded(swiglu.run()));
  EXPECT_EQ(swiglu.y.read().values(), (std::vector<double>{127, -128, 0}));
}

TEST_P(DequantSwigluQuant, AnIntegerBiasWraps) {
  Random random(1);
  expect_matches_reference({.x = Data(ACL_INT32, {1, 4}, {INT32_MAX, 5e8, 1e9, INT32_MIN}),
                            .weight_scale = Data(ACL_FLOAT, {4}, {1e-9}),
                            .bias = Data(ACL_INT32, {4}, {7, 7, 7, -7})},
                           Rounding::kRint, random);
}

TEST_P(DequantSwigluQuant, TheFirstVersionIsTheSecondWithDefaults) {
  Random random(1);
  const Swiglu op{.x = random.activations(ACL_FLOAT16, {5, 70}),
                  .quant_scale = Data(ACL_FLOAT, {1}, {0.02}),
                  .activate_left = false,
                  .dynamic = false};
  const SwigluCall c = SwigluCall::of(op, Rounding::kRint, random);
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnDequantSwigluQuant), c.x, nullptr, nullptr, nullptr,
                             c.quant_scale, nullptr, nullptr, false, nullptr, c.y, c.scale)));
  EXPECT_TRUE(rounds_sums(c.y.read(), op.compute().unrounded, kTolerance));
}

TEST_P(DequantSwigluQuant, NoRowsIsNoWork) {
  Random random(1);
  EXPECT_TRUE(
      succeeded(SwigluCall::of({.x = Data(ACL_BF16, {0, 8})}, Rounding::kRint, random).run()));
}

TEST_P(DequantSwigluQuant, ThreadsChangeNothing) {
  Random data(1);
  const Swiglu op{.x = data.activations(ACL_INT32, {203, 1000}, 500),
                  .weight_scale = data.uniform(ACL_FLOAT, {9, 1000}, 0, 0.01),
                  .group_index = Data(ACL_INT64, {9}, {0, 50, 1, 0, 0, 99, 3, 40, 0})};
  expect_same_for_any_thread_count([&] {
    Random random(2);
    const SwigluCall swiglu = SwigluCall::of(op, Rounding::kRint, random);
    EXPECT_TRUE(succeeded(swiglu.run()));
    return swiglu.y.bytes();
  });
}

TEST(DequantSwigluQuantErrors, NameTheArgumentAndTheFix) {
  static const auto counts = [](const Shape& shape, const std::vector<double>& values) {
    return Data(ACL_INT64, shape, values);
  };
  static const auto make_static = [](SwigluCall& c) {
    c.quant_mode = nullptr, c.quant_scale = {ACL_FLOAT, {1}};
  };
  static const auto make_half = [](SwigluCall& c) {
    c.x = {ACL_BF16, {4, 8}}, c.weight_scale = c.activation_scale = {};
  };
  expect_refusals<SwigluCall>({
      {[](auto& c) { c.x = {}; }, {"x is null"}, 161001},
      {[](auto& c) { c.y = {}; }, {"yOut is null"}, 161001},
      {[](auto& c) { c.scale = {}; }, {"scaleOut is null"}, 161001},
      {[](auto& c) { c.weight_scale = {}; }, {"weightScaleOptional is null", "INT32"}, 161001},
      {[](auto& c) { c.quant_mode = text("static"); }, {"quantScaleOptional is null"}, 161001},
      {[](auto& c) {
         c.x = {ACL_FLOAT, {4, 8}};
       },
       {"x has dtype FLOAT", "INT32, FLOAT16 or BFLOAT16"}},
      {[](auto& c) { c.x = c.x.with_format(ACL_FORMAT_FRACTAL_NZ); }, {"x has format", "ND"}},
      {[](auto& c) {
         c.x = {ACL_INT32, {8}};
       },
       {"x has rank 1", "2 to 8"}},
      {[](auto& c) {
         c.x = {ACL_INT32, Shape(9, 2)};
       },
       {"x has rank 9"}},
      {[](auto& c) {
         c.x = {ACL_INT32, {4, 7}};
       },
       {"x has shape [4, 7]", "even"}},
      {[](auto& c) {
         c.x = {ACL_INT32, {4, 0}};
       },
       {"x has shape [4, 0]", "at least 1"}},
      {[](auto& c) { c.x = c.x.with([](View& v) {
                       v.shape = {1LL << 40, 1LL << 40};
                     }); },
       {"x has shape", "overflows"}},
      {[](auto& c) { c.quant_mode = text("Dynamic"); },
       {"quantModeOptional is \"Dynamic\"", "\"dynamic\""}},
      {[](auto& c) { c.dst_type = 3; }, {"dstType is 3", "41 (FLOAT4_E1M2)"}},
      {[](auto& c) { c.dst_type = 36; }, {"yOut has dtype INT8", "FLOAT8_E4M3FN"}},
      {[](auto& c) { c.round_mode = text("floor"); },
       {"roundModeOptional is \"floor\"", "\"rint\" for INT8"}},
      {[](auto& c) { c.dst_type = 34; }, {"roundModeOptional is null", "\"round\" for HIFLOAT8"}},
      {[](auto& c) { c.dst_type = 40, c.round_mode = text("up"); },
       {"roundModeOptional is \"up\"", "\"trunc\""}},
      {[](auto& c) { c.axis = 2; }, {"activateDim is 2", "-2 to 1"}},
      {[](auto& c) { c.axis = 0; }, {"quantModeOptional", "\"static\""}},
      {[](auto& c) { make_static(c), c.axis = 0; }, {"groupIndexOptional", "null"}},
      {[](auto& c) { c.mode = 2; }, {"swigluMode is 2", "0 or 1"}},
      {[](auto& c) { c.mode = 1, c.activate_left = false; }, {"activateLeft is false"}},
      {[](auto& c) { c.mode = 1, c.limit = 0; }, {"clampLimit is 0", "above 0"}},
      {[](auto& c) { c.mode = 1, c.limit = INFINITY; }, {"clampLimit is inf"}},
      {[](auto& c) {
         c.weight_scale = {ACL_FLOAT, {8}};
       },
       {"weightScaleOptional has shape [8]", "[2, 8]"}},
      {[](auto& c) {
         c.weight_scale = {ACL_BF16, {2, 8}};
       },
       {"weightScaleOptional has dtype BFLOAT16"}},
      {[](auto& c) {
         c.activation_scale = {ACL_FLOAT, {3}};
       },
       {"activationScaleOptional has shape [3]", "[4] or [4, 1]"}},
      {[](auto& c) {
         c.bias = {ACL_INT8, {2, 8}};
       },
       {"biasOptional has dtype INT8"}},
      {[](auto& c) {
         c.bias = {ACL_INT32, {2, 4}};
       },
       {"biasOptional has shape [2, 4]"}},
      {[](auto& c) {
         c.quant_scale = {ACL_FLOAT, {4}};
       },
       {"quantScaleOptional has shape [4]", "[1], [2] or [2, 4]"}},
      {[](auto& c) {
         make_static(c), c.quant_offset = {ACL_INT32, {1}};
       },
       {"quantOffsetOptional has dtype INT32"}},
      {[](auto& c) {
         c.x = {ACL_BF16, {4, 8}};
       },
       {"weightScaleOptional", "null unless x is INT32"}},
      {[](auto& c) {
         make_half(c), c.activation_scale = {ACL_FLOAT, {4}};
       },
       {"activationScaleOptional", "null"}},
      {[](auto& c) {
         make_half(c), c.bias = {ACL_FLOAT, {2, 8}};
       },
       {"biasOptional", "null"}},
      {[](auto& c) {
         c.y = {ACL_INT8, {4, 8}};
       },
       {"yOut has shape [4, 8]", "[4, 4]"}},
      {[](auto& c) {
         make_half(c), c.x = {ACL_BF16, {4, 6}}, c.dst_type = 40, c.y = {ACL_FLOAT4_E2M1, {4, 3}};
       },
       {"yOut has shape [4, 3]", "multiple of 2"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT, {5}};
       },
       {"scaleOut has shape [5]", "[4]"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT16, {4}};
       },
       {"scaleOut has dtype FLOAT16"}},
      {[](auto& c) {
         c.group_index = {ACL_INT32, {2}};
       },
       {"groupIndexOptional has dtype INT32", "INT64"}},
      {[](auto& c) {
         c.group_index = {ACL_INT64, {2, 3}};
       },
       {"groupIndexOptional has shape [2, 3]"}},
      {[](auto& c) {
         c.group_index = {ACL_INT64, {0}};
       },
       {"groupIndexOptional is empty"}},
      {[](auto& c) {
         c.group_index = counts({2}, {2, -1});
       },
       {"groupIndexOptional", "count of -1", "negative"}},
      {[](auto& c) {
         c.group_index = counts({2}, {2, 4});
       },
       {"groupIndexOptional", "count of 4", "4 rows"}},
      {[](auto& c) {
         c.group_index = counts({2}, {2, 0x1p63});
       },
       {"groupIndexOptional", "9223372036854775807"}},
      {[](auto& c) {
         c.group_index = counts({2, 2}, {0, 1, 2, 1});
       },
       {"groupIndexOptional", "group 2", "0 to 1"}},
  });
}

void resize_swiglu(SwigluCall& c, const Shape& x, const Shape& y) {
  c.x = {ACL_BF16, x};
  c.weight_scale = c.activation_scale = {};
  c.y = {ACL_INT8, y};
  c.scale = {ACL_FLOAT, {y.begin(), y.end() - 1}};
}

void make_static(SwigluCall& c) {
  c.quant_mode = nullptr;
  c.group_index = {};
  c.quant_scale = {ACL_FLOAT, {1}};
}

TEST(SwigluChips, TheFirstVersionHasFewerRulesOnA2) {
  const std::function<void(SwigluCall&)> changes[] = {
      [](auto& c) {
        resize_swiglu(c, {4, 8}, {4, 4}), make_static(c);
      },
      [](auto& c) {
        resize_swiglu(c, {2, 2, 8}, {2, 2, 4});
      },
      [](auto& c) {
        resize_swiglu(c, {4, 8}, {4, 4}), c.x = {ACL_FLOAT16, {4, 8}};
      },
      [](auto& c) {
        c.group_index = {}, c.weight_scale = {ACL_FLOAT, {8}};
      },
  };
  ASSERT_EQ(foothillSetSoc("a2"), 0);
  for (const auto& change : changes) {
    SwigluCall swiglu;
    change(swiglu);
    EXPECT_TRUE(refused(swiglu.run(), {"Ascend910B1"}));
    swiglu.first_version = true;
    EXPECT_TRUE(succeeded(swiglu.run()));
  }
  foothillSetSoc(nullptr);
}

CHIP_VIOLATIONS(every_swiglu, list) {
  for (const int entry : {0, 1, 2}) {
    const bool own_entry = entry == 2, first_version = entry == 0;
    add<SwigluCall>(list, "a2", {.own_entry = own_entry, .first_version = first_version},
                    {
                        {"x",
                         [](auto& c) {
                           const int64_t width = c.own_entry ? 10497 : 3617;
                           resize_swiglu(c, {4, 2 * width}, {4, width});
                         }},
                        {"groupIndexOptional",
                         [](auto& c) {
                           c.group_index = Data(ACL_INT64, {2, 2}, {0, 1, 1, 3});
                         }},
                        {"quantScaleOptional",
                         [](auto& c) {
                           c.quant_scale = {ACL_FLOAT, {1}};
                         }},
                        {"quantOffsetOptional",
                         [](auto& c) {
                           c.quant_mode = nullptr, c.quant_scale = {ACL_FLOAT, {2}};
                           c.quant_offset = {ACL_FLOAT, {2, 4}};
                         }},
                        {"yOut",
                         [](auto& c) {
                           c.y = gapped(ACL_INT8, {4, 4});
                         }},
                    });
    add<SwigluCall>(list, "950",
                    {.weight_scale = {ACL_FLOAT, {8}},
                     .group_index = {},
                     .own_entry = own_entry,
                     .first_version = first_version},
                    {
                        {"quantScaleOptional",
                         [](auto& c) {
                           c.quant_scale = {ACL_BF16, {4}};
                         }},
                        {"quantScaleOptional",
                         [](auto& c) {
                           c.quant_mode = nullptr, c.quant_scale = {ACL_FLOAT16, {1}};
                         }},
                        {"quantOffsetOptional",
                         [](auto& c) {
                           c.quant_offset = {ACL_FLOAT16, {1}};
                         }},
                        {"quantScaleOptional",
                         [](auto& c) {
                           c.quant_scale = {ACL_FLOAT, {1}};
                         }},
                        {"weightScaleOptional",
                         [](auto& c) {
                           c.weight_scale = {ACL_FLOAT, {1, 8}};
                         }},
                        {"biasOptional",
                         [](auto& c) {
                           c.bias = {ACL_FLOAT, {1, 8}};
                         }},
                    });
  }
}

CHIP_VIOLATIONS(swiglu_v2, list) {
  add<SwigluCall>(list, "a2", {},
                  {
                      {"x",
                       [](auto& c) {
                         resize_swiglu(c, {4, 8}, {4, 4}), c.x = {ACL_FLOAT16, {4, 8}};
                       }},
                      {"groupIndexOptional",
                       [](auto& c) {
                         c.group_index = {}, c.weight_scale = {ACL_FLOAT, {8}};
                       }},
                      {"quantScaleOptional",
                       [](auto& c) {
                         c.quant_scale = {ACL_BF16, {2}};
                       }},
                  });
  for (const bool own_entry : {false, true}) {
    add<SwigluCall>(list, "a2", {.own_entry = own_entry},
                    {
                        {"x",
                         [](auto& c) {
                           resize_swiglu(c, {2, 2, 8}, {2, 2, 4});
                         }},
                        {"dstType",
                         [](auto& c) {
                           c.dst_type = 36, c.y = {ACL_FLOAT8_E4M3FN, {4, 4}};
                         }},
                        {"activateDim", [](auto& c) { c.axis = 1; }},
                        {"clampLimit", [](auto& c) { c.limit = 0; }},
                        {"clampLimit", [](auto& c) { c.limit = NAN; }},
                    });
    add<SwigluCall>(list, "950", {.alpha = 1.702F, .own_entry = own_entry},
                    {
                        {"swigluMode", [](auto& c) { c.mode = 1; }},
                        {"clampLimit", [](auto& c) { c.limit = 6; }},
                        {"gluAlpha", [](auto& c) { c.alpha = 1; }},
                        {"gluBias", [](auto& c) { c.glu_bias = 0; }},
                        {"yOut",
                         [](auto& c) {
                           resize_swiglu(c, {2, 5121}, {1, 5121}), make_static(c), c.axis = 0;
                         }},
                    });
  }
}

}  // namespace
