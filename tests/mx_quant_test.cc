#include "reference/quantizers.h"
#include "support/calls.h"

namespace {

using namespace support;
using reference::MxQuantizer;

SUITE_ON_EACH_ISA(MxQuant);

// Model-like values at some magnitude, or any bits at all; with runs of zeros.
Data random_input(Random& random, aclDataType type, const Shape& shape) {
  const double size = random.pick(
      {1.0, 1.0, 1e-6, 1e3, type == ACL_FLOAT16 ? 1e-4 : 1e-38, type == ACL_FLOAT16 ? 10 : 1e36});
  Data x = random.one_in(6) ? random.any_codes(type, shape) : random.activations(type, shape, size);
  if (random.one_in(3)) std::fill_n(x.codes.begin(), random.between(0, x.count()), 0);
  return x;
}

Shape random_shape(Random& random) {
  Shape shape(random.between(1, random.one_in(4) ? 7 : 3));
  for (int64_t& size : shape) size = random.between(1, shape.size() > 3 ? 2 : 4);
  return shape;
}

void expect_written(const Placed& output, const Data& expected) {
  EXPECT_TRUE(same_codes(output.read(), expected));
  EXPECT_TRUE(output.rest_is_untouched());
}

TEST_P(MxQuant, MatchesTheReferenceOnAnyAxis) {
  for_seeds(300, [](Random& random) {
    MxQuantizer rule{random.pick(
        {ACL_FLOAT4_E2M1, ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2})};
    const bool nibbles = reference::bits_of(rule.type) == 4;
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16, ACL_FLOAT});
    if (nibbles)
      rule.rounding =
          random.pick({Rounding::kRint, Rounding::kRint, Rounding::kRound, Rounding::kFloor});
    if (rule.type != ACL_FLOAT4_E1M2 && random.one_in(2)) rule.algorithm = nibbles ? 2 : 1;
    if (rule.algorithm == 2) rule.type_max = random.pick({0.0, 6.0, 7.0, 7.25, 12.0});
    if (rule.algorithm == 1) rule.low_bound = random.pick({0.0, 1e-4, 3.0});
    if (rule.algorithm != 2 && type != ACL_FLOAT && random.one_in(2))
      rule.block_size = 32 * random.size(32, 2);

    Shape shape = random_shape(random);
    const int64_t rank = std::ssize(shape),
                  axis = random.one_in(2) ? rank - 1 : random.between(0, rank - 1);
    const bool wide = rank == 2 && random.one_in(8);
    shape.back() = wide ? 2100 : random.size(rank > 3 ? 6 : 40);
    shape[axis] = random.size(rank == 1 ? 9000 : wide ? 40 : 200) + (type == ACL_FLOAT ? 31 : 0);
    if (nibbles) shape.back() += shape.back() % 2;
    const Data x = random_input(random, type, shape);
    const MxQuantizer::Result expected = rule.quantize(x, axis);

    const auto output = [&](const Data& like) {
      return Placed::anyhow(random.any_codes(like.type, like.shape), random);
    };
    const MxQuantCall quantizer{Placed::anyhow(x, random),
                                random.one_in(2) ? axis : axis - rank,
                                text(rule.rounding),
                                rule.type,
                                rule.block_size,
                                rule.algorithm,
                                rule.type_max,
                                rule.low_bound,
                                output(expected.codes),
                                output(expected.exponents)};
    ASSERT_TRUE(succeeded(quantizer.run()));
    expect_written(quantizer.y, expected.codes);
    expect_written(quantizer.scale, expected.exponents);
  });
}

// Dense 16-bit rows of whole pairs of blocks take a path of their own.
TEST_P(MxQuant, WholeColumnsMatchTheReference) {
  for_seeds(30, [](Random& random) {
    const MxQuantizer rule{.block_size = random.pick({32, 64})};
    const Shape shape{random.between(1, 2), random.size(100), 64 * random.pick({1, 3, 33})};
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16});
    const Data x = random.one_in(3) ? random_input(random, type, shape)
                                    : random.uniform(type, shape, -300, 500);
    const MxQuantizer::Result expected = rule.quantize(x, 1);
    const MxQuantCall quantizer{
        .x = x,
        .axis = 1,
        .block_size = rule.block_size,
        .y = random.any_codes(rule.type, shape),
        .scale = random.any_codes(ACL_FLOAT8_E8M0, expected.exponents.shape)};
    ASSERT_TRUE(succeeded(quantizer.run()));
    expect_written(quantizer.y, expected.codes);
    expect_written(quantizer.scale, expected.exponents);
  });
}

TEST_P(MxQuant, DualLevelMatchesTheReference) {
  for_seeds(150, [](Random& random) {
    const MxQuantizer rule{.rounding = random.pick({Rounding::kRint, Rounding::kRint,
                                                    Rounding::kRound, Rounding::kFloor})};
    Shape shape = random_shape(random);
    shape.back() = 2 * random.size(shape.size() == 1 ? 4500 : shape.size() > 3 ? 40 : 600, 16);
    const Data x = random_input(random, random.pick({ACL_FLOAT16, ACL_BF16}), shape);
    const Data smoothing =
        random.one_in(2) ? random.uniform(x.type, {shape.back()}, -1, 2) : Data();
    const MxQuantizer::Result expected = rule.quantize_dual_level(x, smoothing);

    const auto output = [&](const Data& like) {
      return Placed::anyhow(random.any_codes(like.type, like.shape), random);
    };
    const DualLevelQuantCall quantizer{
        Placed::anyhow(x, random), Placed::anyhow(smoothing, random), output(expected.codes),
        output(expected.level0),   output(expected.exponents),        text(rule.rounding)};
    ASSERT_TRUE(succeeded(quantizer.run()));
    expect_written(quantizer.y, expected.codes);
    expect_written(quantizer.level0, expected.level0);
    expect_written(quantizer.level1, expected.exponents);
  });
}

// Each block's first value fixes its scale at 1, so the rest meet E2M1's boundaries as they are.
TEST_P(MxQuant, DualLevelGroupsMayBeTinyOrSubnormal) {
  for_seeds(20, [](Random& random) {
    Data x = random.activations(ACL_BF16, {2, 32 * random.size(70, 16)});
    for (int64_t i = 0, exponent = 0; i < x.count(); ++i) {
      if (i % x.size(1) % 512 == 0) exponent = random.pick({0, -62, -70, -122, -127, -132});
      x.codes[i] = reference::cast(ACL_BF16, std::ldexp(x[i], static_cast<int>(exponent)));
    }
    const MxQuantizer::Result expected = MxQuantizer().quantize_dual_level(x, {});
    const DualLevelQuantCall quantizer = DualLevelQuantCall::of(x);
    ASSERT_TRUE(succeeded(quantizer.run()));
    expect_written(quantizer.y, expected.codes);
    expect_written(quantizer.level0, expected.level0);
    expect_written(quantizer.level1, expected.exponents);
  });
}

TEST_P(MxQuant, TinyBlocksMayLieBesideHugeOnes) {
  for_seeds(30, [](Random& random) {
    const MxQuantizer rule{random.pick({ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E5M2})};
    const int64_t axis = random.between(0, 1);
    Data x = random.uniform(ACL_BF16, {32, 32}, -1.9, 1.9);
    std::vector<int> exponents(32);
    for (int& exponent : exponents) exponent = random.pick({-131, -126, -97, -95, 0, 127});
    for (int64_t i = 0; i < x.count(); ++i) {
      const int exponent = exponents[axis == 0 ? i % 32 : i / 32] - random.pick({0, 0, 3, 30, 130});
      x.codes[i] = reference::cast(ACL_BF16, std::ldexp(x[i], exponent));
    }
    const MxQuantizer::Result expected = rule.quantize(x, axis);
    const MxQuantCall quantizer{.x = x,
                                .axis = axis,
                                .dst_type = rule.type,
                                .y = Data(rule.type, x.shape),
                                .scale = Data(ACL_FLOAT8_E8M0, expected.exponents.shape)};
    ASSERT_TRUE(succeeded(quantizer.run()));
    expect_written(quantizer.y, expected.codes);
    expect_written(quantizer.scale, expected.exponents);
  });
}

TEST_P(MxQuant, EveryHalfBelowEightRoundsRight) {
  for (const aclDataType type : {ACL_FLOAT16, ACL_BF16}) {
    // Rows of whole pairs of blocks take another path than the rest.
    for (const int64_t k : {32, 64}) {
      Data x(type, {38400 / k, k});
      const uint64_t four = reference::cast(type, 4), eight = reference::cast(type, 8);
      for (uint64_t i = 0; i < x.codes.size(); ++i)
        x.codes[i] = i % 32 == 0 ? four : (i - i / 32) / 2 % eight | (i - i / 32) % 2 << 15;
      const MxQuantCall quantizer{
          .x = x, .y = {ACL_FLOAT4_E2M1, x.shape}, .scale = {ACL_FLOAT8_E8M0, {x.size(0), 1, 2}}};
      ASSERT_TRUE(succeeded(quantizer.run()));
      EXPECT_TRUE(same_codes(quantizer.y.read(), Data(ACL_FLOAT4_E2M1, x.shape, x.values())));
    }
  }
}

TEST_P(MxQuant, EveryPeakExponentAndManyLevel0Scales) {
  Random random(1);
  for (const aclDataType type : {ACL_FLOAT16, ACL_BF16}) {
    Data x(type, {512, 64});
    for (int64_t i = 0; i < x.count(); ++i)
      x.codes[i] = std::max<int64_t>(
                       i / 64 * 64 + 63 - random.between(0, type == ACL_BF16 ? 700 : 5600), 0) |
                   random.between(0, 1) << 15;
    const MxQuantCall single{
        .x = x, .y = {ACL_FLOAT4_E2M1, x.shape}, .scale = {ACL_FLOAT8_E8M0, {512, 1, 2}}};
    const DualLevelQuantCall dual = DualLevelQuantCall::of(x);
    ASSERT_TRUE(succeeded(single.run()) && succeeded(dual.run()));
    const MxQuantizer::Result once = MxQuantizer().quantize_rows(x),
                              twice = MxQuantizer().quantize_dual_level(x, {});
    expect_written(single.y, once.codes);
    expect_written(single.scale, once.exponents);
    expect_written(dual.y, twice.codes);
    expect_written(dual.level1, twice.exponents);
  }
}

// A level-0 scale depends only on its peak's fraction, so this meets every boundary that one can
// set.
TEST_P(MxQuant, EveryBfloat16UnderEveryPeak) {
  constexpr uint64_t kOne = 0x3F80, kBinade = 128;
  Data x(ACL_BF16, {kBinade, 1024});
  for (uint64_t i = 0; i < x.codes.size(); ++i)
    x.codes[i] = kOne + i / 1024 - (i % 32 == 0 ? 0 : i % 1024 - i % 1024 / 32);
  const DualLevelQuantCall quantizer = DualLevelQuantCall::of(x);
  ASSERT_TRUE(succeeded(quantizer.run()));
  expect_written(quantizer.y, MxQuantizer().quantize_dual_level(x, {}).codes);
}

TEST_P(MxQuant, NearThePeakE4m3SaturatesAndNeverBecomesNan) {
  const MxQuantCall quantizer{.x = Data(ACL_FLOAT16, {1, 32}, {960, 957}),
                              .dst_type = ACL_FLOAT8_E4M3FN,
                              .y = {ACL_FLOAT8_E4M3FN, {1, 32}},
                              .scale = {ACL_FLOAT8_E8M0, {1, 1, 2}}};
  const Placed back(ACL_FLOAT, {1, 32});
  ASSERT_TRUE(succeeded(quantizer.run()));
  ASSERT_TRUE(succeeded(
      call(FOOTHILL_OP(foothillDequantizeMx), quantizer.y, quantizer.scale, -1, 32, back)));
  EXPECT_EQ(back.read().values(), std::vector<double>(32, 896));
}

TEST_P(MxQuant, ThreadsChangeNothing) {
  Random random(1);
  const Data x = random.activations(ACL_BF16, {130, 1100});
  expect_same_for_any_thread_count([&] {
    const DualLevelQuantCall rows = DualLevelQuantCall::of(x);
    const MxQuantCall columns{.x = x,
                              .axis = 0,
                              .y = {ACL_FLOAT4_E2M1, x.shape},
                              .scale = {ACL_FLOAT8_E8M0, {3, 1100, 2}}};
    EXPECT_TRUE(succeeded(rows.run()) && succeeded(columns.run()));
    std::vector<uint8_t> bytes;
    for (const Placed& output : {rows.y, rows.level0, rows.level1, columns.y, columns.scale})
      std::ranges::copy(output.bytes(), std::back_inserter(bytes));
    return bytes;
  });
}

TEST(MxQuantErrors, NameTheArgumentAndTheFix) {
  expect_refusals<MxQuantCall>({
      {[](auto& c) { c.x = {}; }, {"x is null"}, 161001},
      {[](auto& c) { c.scale = {}; }, {"mxscale is null"}, 161001},
      {[](auto& c) {
         c.x = {ACL_INT8, {2, 96}};
       },
       {"x has dtype INT8"}},
      {[](auto& c) {
         c.x = {ACL_BF16, Shape(8, 2)};
       },
       {"x has rank 8", "1 to 7"}},
      {[](auto& c) {
         c.x = {ACL_BF16, {2, 95}};
       },
       {"x has shape [2, 95]", "multiple of 2"}},
      {[](auto& c) {
         c.x = {ACL_FLOAT, {2, 30}};
       },
       {"x has shape [2, 30]", "at least 32"}},
      {[](auto& c) { c.axis = -3; }, {"axis is -3", "-2 to 1"}},
      {[](auto& c) { c.round_mode = text("ceil"); }, {"roundMode is \"ceil\"", "\"floor\""}},
      {[](auto& c) { c.dst_type = 36, c.round_mode = text("round"); },
       {"roundMode is \"round\"", "\"rint\""}},
      {[](auto& c) { c.dst_type = 2; }, {"dstType is 2", "40 (FLOAT4_E2M1)"}},
      {[](auto& c) { c.dst_type = 41; }, {"y has dtype FLOAT4_E2M1", "FLOAT4_E1M2"}},
      {[](auto& c) { c.block_size = 48; }, {"blockSize is 48", "multiple of 32"}},
      {[](auto& c) { c.block_size = 64, c.algorithm = 2; }, {"blockSize is 64", "scaleAlg is 2"}},
      {[](auto& c) {
         c.block_size = 64, c.x = {ACL_FLOAT, {2, 96}};
       },
       {"blockSize is 64", "x is FLOAT"}},
      {[](auto& c) { c.algorithm = 1; }, {"scaleAlg is 1", "0 or 2"}},
      {[](auto& c) { c.algorithm = 2, c.type_max = 5; }, {"dstTypeMax is 5", "6 to 12"}},
      {[](auto& c) { c.type_max = 7; }, {"dstTypeMax is 7", "scaleAlg is 2"}},
      {[](auto& c) { c.low_bound = 1; }, {"maxLowBound is 1", "scaleAlg is 1"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT8_E8M0, {2, 3}};
       },
       {"mxscale has shape [2, 3]", "[2, 2, 2]"}},
  });
  expect_refusals<DualLevelQuantCall>({
      {[](auto& c) { c.level0 = {}; }, {"level0Scale is null"}, 161001},
      {[](auto& c) {
         c.x = {ACL_FLOAT, {2, 96}};
       },
       {"x has dtype FLOAT"}},
      {[](auto& c) {
         c.x = {ACL_BF16, {0, 96}};
       },
       {"x is empty"}},
      {[](auto& c) {
         c.x = {ACL_BF16, {2, 95}};
       },
       {"x has shape [2, 95]"}},
      {[](auto& c) {
         c.smoothing = {ACL_FLOAT, {96}};
       },
       {"smoothScale has dtype FLOAT", "BFLOAT16"}},
      {[](auto& c) { c.round_mode = text("trunc"); }, {"roundMode is \"trunc\""}},
      {[](auto& c) { c.level0_size = 256; }, {"level0BlockSize is 256", "512"}},
      {[](auto& c) { c.level1_size = 16; }, {"level1BlockSize is 16", "32"}},
      {[](auto& c) {
         c.y = {ACL_UINT8, {2, 48}};
       },
       {"y has dtype UINT8", "FLOAT4_E2M1"}},
      {[](auto& c) {
         c.level0 = {ACL_FLOAT, {2}};
       },
       {"level0Scale has shape [2]", "[2, 1]"}},
      {[](auto& c) {
         c.level1 = {ACL_FLOAT8_E8M0, {2, 1, 2}};
       },
       {"level1Scale has shape [2, 1, 2]", "[2, 2, 2]"}},
  });
}

}  // namespace
