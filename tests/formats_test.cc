// Every code of every format, and every boundary between two of its values.
#include <algorithm>
#include <cfloat>

#include "support/calls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Formats);

constexpr aclDataType kNarrowFloats[] = {ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN,
                                         ACL_FLOAT8_E5M2, ACL_HIFLOAT8,    ACL_FLOAT16,
                                         ACL_BF16};

Data all_codes(aclDataType type) {
  Data data(type, {int64_t{1} << reference::bits_of(type)});
  for (int64_t i = 0; i < data.count(); ++i) data.codes[i] = i;
  return data;
}

// Each value and each midpoint, past the largest too, with the floats on either side of them.
Data boundaries(aclDataType type) {
  std::vector<double> grid = all_codes(type).values();
  std::erase_if(grid, [](double value) { return !std::isfinite(value) || std::signbit(value); });
  std::ranges::sort(grid);
  grid.push_back(type == ACL_HIFLOAT8 ? 49152 : 2 * grid.back() - grid[grid.size() - 2]);
  std::vector<double> values = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, FLT_MIN};
  for (size_t i = 0; i + 1 < grid.size(); ++i) {
    for (const double point : {grid[i], (grid[i] + grid[i + 1]) / 2}) {
      const auto exact = static_cast<float>(point);
      for (const float near : {std::nextafter(exact, 0.0F), exact, std::nextafter(exact, INFINITY)})
        values.insert(values.end(), {near, -near});
    }
  }
  return {ACL_FLOAT, {std::ssize(values)}, values};
}

TEST(FormatReference, HasThePublishedValues) {
  using reference::cast;
  using reference::decode;
  using reference::quantize;
  EXPECT_EQ(all_codes(ACL_FLOAT4_E2M1).values(),
            (std::vector<double>{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}));
  EXPECT_EQ(decode(ACL_FLOAT4_E1M2, 7), 1.75);
  EXPECT_EQ(decode(ACL_FLOAT8_E4M3FN, 0x7E), 448);
  EXPECT_EQ(decode(ACL_FLOAT8_E5M2, 0x7B), 57344);
  const std::pair<double, uint64_t> hifloat8[] = {
      {1.0625, 0x09}, {15.5, 0x40},  {0x1.8p-16, 0x7E}, {0x1p-23, 0x01},  {-0x1.fp-24, 0},
      {32768, 0x6E},  {40960, 0x6F}, {0x1p-4, 0x50},    {0x1.cp-7, 0x5F}, {0.125, 0x38}};
  for (const auto& [value, code] : hifloat8) EXPECT_EQ(cast(ACL_HIFLOAT8, value), code) << value;
  EXPECT_EQ(cast(ACL_FLOAT8_E4M3FN, 464), 0x7E);
  EXPECT_EQ(cast(ACL_FLOAT8_E4M3FN, 465), 0x7F);
  EXPECT_EQ(cast(ACL_FLOAT8_E5M2, 61440), 0x7C);
  const double of_minus_two_and_a_half[] = {-2, -3, -3, -2, -2};
  for (int mode = 0; mode < 5; ++mode) {
    EXPECT_EQ(decode(ACL_FLOAT4_E2M1, quantize(ACL_FLOAT4_E2M1, -2.5, static_cast<Rounding>(mode))),
              of_minus_two_and_a_half[mode]);
  }
}

TEST_P(Formats, EveryCodeDecodesExactly) {
  for (const aclDataType type : kNarrowFloats) {
    const Data codes = all_codes(type);
    EXPECT_TRUE(same_codes(cast_to(ACL_FLOAT, codes), Data(ACL_FLOAT, codes.shape, codes.values())))
        << type;
  }
  EXPECT_EQ(cast_to(ACL_INT32, all_codes(ACL_INT4)).values(), all_codes(ACL_INT4).values());
}

TEST_P(Formats, PlainCastsRoundRightAtEveryBoundary) {
  for (const aclDataType type : kNarrowFloats) {
    const Data values = boundaries(type);
    EXPECT_TRUE(cast_to(type, values).codes == Data(type, values.shape, values.values()).codes)
        << type;
  }
}

// The encoder reads only a float's upper half, unless it is a NaN.
TEST_P(Formats, HiFloat8EncodesEveryUpperHalf) {
  Data values(ACL_FLOAT, {1 << 16});
  for (uint64_t i = 0; i < values.codes.size(); ++i) values.codes[i] = i << 16 | 1;
  EXPECT_TRUE(cast_to(ACL_HIFLOAT8, values).codes ==
              Data(ACL_HIFLOAT8, values.shape, values.values()).codes);
}

// The matmuls have decoders of their own. Each code gets a column, and its own neighbours.
TEST_P(Formats, EveryCodeOfAWeightDecodesExactly) {
  for (const aclDataType type : {ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8}) {
    for (const int64_t k : {0, 1, 2, 3}) {
      Data x(ACL_BF16, {k % 2 + 1, 4}, {1}), weight(type, {4, 256 * 16}),
          expected(ACL_BF16, {x.size(0), 256 * 16});
      for (int64_t code = 0; code < 256; ++code) {
        weight.codes[k * weight.size(1) + code * 16] = code;
        for (int64_t row = 0; row < x.size(0); ++row)
          expected.codes[row * weight.size(1) + code * 16] =
              reference::cast(ACL_BF16, reference::decode(type, code) + 0.0);
      }
      const Placed y(ACL_BF16, expected.shape);
      ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2), Placed(x),
                                 Placed(weight), Placed(Data(ACL_BF16, {1}, {1})), nullptr, nullptr,
                                 nullptr, nullptr, 0, y)));
      EXPECT_TRUE(same_codes(y.read(), expected)) << type;
    }
  }
}

TEST(Codes, EncodeAndDecodeMatchTheReference) {
  Random random(1);
  for (const aclDataType type :
       {ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8}) {
    const Data values = boundaries(type), expected(type, values.shape, values.values());
    const Placed codes = Placed::anyhow(Data(ACL_UINT8, values.shape), random),
                 back = Placed::anyhow(Data(ACL_FLOAT, values.shape), random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillEncode), Placed::anyhow(values, random), type,
                               nullptr, false, codes)));
    EXPECT_TRUE(codes.read().codes == expected.codes && codes.rest_is_untouched()) << type;
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillDecode), codes, type, back)));
    EXPECT_TRUE(same_codes(back.read(), Data(ACL_FLOAT, values.shape, expected.values()))) << type;
    EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillEncode), back, type, "up", false, codes),
                        {"roundModeOptional", "up", "trunc"}));
  }
}

// With v = -0 a static SwiGLU quantizes exactly its offsets.
TEST_P(Formats, QuantizersRoundRightAtEveryBoundaryInEveryMode) {
  std::vector<std::pair<aclDataType, Rounding>> cases = {{ACL_INT8, Rounding::kRint},
                                                         {ACL_FLOAT8_E4M3FN, Rounding::kRint},
                                                         {ACL_FLOAT8_E5M2, Rounding::kRint},
                                                         {ACL_HIFLOAT8, Rounding::kRound}};
  for (int mode = 0; mode < 10; ++mode)
    cases.emplace_back(mode < 5 ? ACL_FLOAT4_E2M1 : ACL_FLOAT4_E1M2,
                       static_cast<Rounding>(mode % 5));
  Random random(1);
  for (const auto& [type, rounding] : cases) {
    const Data values = boundaries(type);
    const reference::Swiglu op{.x = Data(ACL_BF16, {1, 2 * values.count()}),
                               .quant_scale = Data(ACL_FLOAT, {1}, {-1}),
                               .quant_offset = values,
                               .dynamic = false,
                               .type = type};
    const SwigluCall swiglu = SwigluCall::of(op, rounding, random);
    ASSERT_TRUE(succeeded(swiglu.run()));
    Data expected(type, values.shape);
    for (int64_t i = 0; i < values.count(); ++i)
      expected.codes[i] = reference::quantize(type, values[i], rounding);
    EXPECT_TRUE(same_codes(swiglu.y.read(), expected)) << type << " " << text(rounding);
  }
}

// The ends of the range meet in the dual-level matmul: 2^(e-127) * 2^(127-e) is 1.
TEST_P(Formats, EveryE8m0CodeScalesExactly) {
  for (const int64_t rows : {1, 256}) {
    Data exponents(ACL_FLOAT8_E8M0, {256, 1, 2}), opposites(ACL_FLOAT8_E8M0, {rows, 1, 2});
    for (int64_t i = 0; i < 256; ++i) exponents.codes[2 * i] = i;
    for (int64_t i = 0; i < rows; ++i) opposites.codes[2 * i] = rows == 1 ? 127 : (254 - i) & 255;
    const DualLevelCall matmul{Data(ACL_FLOAT4_E2M1, {rows, 2}, {1, 0}),
                               Placed::nz(Data(ACL_FLOAT4_E2M1, {256, 2}, {1}), 64),
                               Data(ACL_FLOAT, {rows, 1}, {1}),
                               Data(ACL_FLOAT, {1, 256}, {1}),
                               opposites,
                               exponents,
                               {},
                               {ACL_BF16, {rows, 256}}};
    ASSERT_TRUE(succeeded(matmul.run()));
    Data expected(ACL_BF16, {rows, 256});
    for (int64_t i = 0; i < expected.count(); ++i)
      expected.codes[i] =
          reference::cast(ACL_BF16, opposites[i / 256 * 2] * exponents[i % 256 * 2]);
    EXPECT_TRUE(same_codes(matmul.out.read(), expected));
  }
}

TEST(Float16Helpers, FollowIeee) {
  EXPECT_EQ(aclFloat16ToFloat(0x3555), 0x1.554p-2F);
  EXPECT_EQ(aclFloat16ToFloat(0x0001), 0x1p-24F);
  EXPECT_EQ(aclFloatToFloat16(2049), 0x6800);
  EXPECT_EQ(aclFloatToFloat16(2051), 0x6802);
  EXPECT_EQ(aclFloatToFloat16(-65520), 0xFC00);
}

}  // namespace
