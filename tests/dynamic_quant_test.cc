#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(DynamicQuant);

struct Expected {
  std::vector<Sum> unrounded;
  std::vector<double> scales, offsets;

  void add_row(const std::vector<float>& v, aclDataType type, bool asymmetric) {
    const auto [lowest, highest] = std::ranges::minmax(v);
    const auto top = static_cast<float>(reference::largest(type));
    const float scale = asymmetric ? (highest - lowest) / (2 * top + 1)
                                   : std::max(std::abs(lowest), std::abs(highest)) / top;
    scales.push_back(scale);
    offsets.push_back(top - highest / scale);
    for (const double value : v) {
      unrounded.emplace_back().add(value / scale);
      if (asymmetric) unrounded.back().add(offsets.back());
    }
  }
};

TEST_P(DynamicQuant, MatchesTheReference) {
  for_seeds(250, [](Random& random) {
    const aclDataType type = random.pick(
        {ACL_INT8, ACL_INT8, ACL_INT4, ACL_INT4, ACL_HIFLOAT8, ACL_FLOAT8_E5M2, ACL_FLOAT8_E4M3FN});
    const bool carrier = type == ACL_INT4 && random.one_in(2),
               asymmetric = reference::is_integer(type) && random.one_in(2);
    Shape rows_shape(random.one_in(2) ? 1 : random.between(2, 7));
    for (int64_t& size : rows_shape) size = random.between(1, rows_shape.size() == 1 ? 12 : 2);
    const int64_t rows = reference::count_of(rows_shape),
                  k = random.size(100) * (carrier            ? 8
                                          : type == ACL_INT4 ? 2
                                                             : 1);
    Shape shape = rows_shape;
    shape.push_back(k);
    const aclDataType x_type = random.pick({ACL_FLOAT16, ACL_BF16});
    const Data x =
        random.one_in(4) ? random.uniform(x_type, shape, 3, 9) : random.activations(x_type, shape);
    Data smoothing, ends;
    if (random.one_in(3)) {
      ends = random.codes_between(ACL_INT32, {random.between(1, 4)}, 0, rows);
      std::ranges::sort(ends.codes);
      ends.codes.back() = rows;
    }
    if (ends || random.one_in(2))
      smoothing = random.uniform(x_type, ends ? Shape{ends.count(), k} : Shape{k}, 0.5, 2);

    Expected expected;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t group =
          std::ranges::upper_bound(ends.codes, static_cast<uint64_t>(row)) - ends.codes.begin();
      std::vector<float> v(k);
      for (int64_t i = 0; i < k; ++i)
        v[i] = static_cast<float>(x[row * k + i] * (smoothing ? smoothing[group * k + i] : 1));
      expected.add_row(v, type, asymmetric);
    }

    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const DynamicQuantCall c{
        place(x),
        place(smoothing),
        place(ends),
        carrier ? ACL_INT32 : type,
        carrier ? Placed(type, shape).carried_in(ACL_INT32) : place(Data(type, shape)),
        place(Data(ACL_FLOAT, rows_shape)),
        asymmetric ? place(Data(ACL_FLOAT, rows_shape)) : Placed()};
    ASSERT_TRUE(
        succeeded(ends || asymmetric || random.one_in(2)
                      ? c.run()
                      : call(FOOTHILL_OP(aclnnDynamicQuant), c.x, c.smoothing, c.y, c.scale)));
    EXPECT_TRUE(rounds_sums(c.y.read(), expected.unrounded, 1e-5,
                            type == ACL_HIFLOAT8 ? Rounding::kRound : Rounding::kRint));
    EXPECT_TRUE(c.y.rest_is_untouched() && c.scale.rest_is_untouched());
    EXPECT_TRUE(same_codes(c.scale.read(), Data(ACL_FLOAT, rows_shape, expected.scales)));
    EXPECT_TRUE(!asymmetric ||
                same_codes(c.offset.read(), Data(ACL_FLOAT, rows_shape, expected.offsets)));
  });
}

TEST_P(DynamicQuant, SubnormalRowsGetTheCodesOfLargerOnes) {
  Random random(1);
  // Up to 127 of these is subnormal, and 254 is not.
  constexpr double kLeast = 0x1p-133;
  for (const int doublings : {0, 1, 10, 36, 37, 38}) {
    std::vector<double> values(100), codes(100);
    for (size_t i = 0; i < values.size(); ++i) {
      codes[i] = i == 0 ? 127 : static_cast<double>(random.between(-127, 127));
      values[i] = std::ldexp(codes[i] * kLeast, doublings);
    }
    const DynamicQuantCall c{
        Data(ACL_BF16, {1, 100}, values), {}, {}, ACL_INT8, {ACL_INT8, {1, 100}}, {ACL_FLOAT, {1}}};
    ASSERT_TRUE(succeeded(c.run()));
    EXPECT_EQ(c.y.read().values(), codes);
  }
}

TEST_P(DynamicQuant, ConstantAndNonFiniteRowsHaveCodeZero) {
  const DynamicQuantCall c{Data(ACL_BF16, {3, 2}, {5, 5, NAN, 1, -INFINITY, 1}),
                           {},
                           {},
                           ACL_INT8,
                           Data(ACL_INT8, {3, 2}, {9}),
                           {ACL_FLOAT, {3}},
                           {ACL_FLOAT, {3}}};
  ASSERT_TRUE(succeeded(c.run()));
  EXPECT_EQ(c.y.read().codes, std::vector<uint64_t>(6, 0));
  EXPECT_TRUE(same_codes(c.scale.read(), Data(ACL_FLOAT, {3}, {0, NAN, INFINITY})));
  EXPECT_TRUE(same_codes(c.offset.read(), Data(ACL_FLOAT, {3}, {-INFINITY, NAN, 127})));
}

TEST_P(DynamicQuant, EmptyInputIsNoWork) {
  EXPECT_TRUE(succeeded(
      DynamicQuantCall{{ACL_BF16, {0, 8}}, {}, {}, ACL_INT8, {ACL_INT8, {0, 8}}, {ACL_FLOAT, {0}}}
          .run()));
}

TEST(DynamicQuantErrors, NameTheArgumentAndTheFix) {
  expect_refusals<DynamicQuantCall>({
      {[](auto& c) { c.x = {}; }, {"x is null"}, 161001},
      {[](auto& c) { c.scale = {}; }, {"scaleOut is null"}, 161001},
      {[](auto& c) {
         c.x = {ACL_FLOAT, {3, 8}};
       },
       {"x has dtype FLOAT"}},
      {[](auto& c) {
         c.x = {ACL_FLOAT16, {8}};
       },
       {"x has rank 1"}},
      {[](auto& c) {
         c.smoothing = {ACL_BF16, {2, 8}};
       },
       {"smoothScalesOptional has dtype BFLOAT16", "FLOAT16"}},
      {[](auto& c) {
         c.smoothing = {ACL_FLOAT16, {8}};
       },
       {"smoothScalesOptional has shape [8]", "[2, 8]"}},
      {[](auto& c) { c.smoothing = {}; }, {"groupIndexOptional", "smoothScalesOptional is null"}},
      {[](auto& c) {
         c.group_index = {ACL_INT64, {2}};
       },
       {"groupIndexOptional has dtype INT64", "INT32"}},
      {[](auto& c) {
         c.group_index = Data(ACL_INT32, {2}, {1, 2});
       },
       {"groupIndexOptional ends at 2", "3 rows"}},
      {[](auto& c) {
         c.group_index = Data(ACL_INT32, {2}, {4, 3});
       },
       {"groupIndexOptional has 3 at entry 1", "decrease"}},
      {[](auto& c) {
         c.group_index = Data(ACL_INT32, {2}, {-1, 3});
       },
       {"groupIndexOptional has -1"}},
      {[](auto& c) { c.dst_type = 40; }, {"dstType is 40"}},
      {[](auto& c) { c.dst_type = 29; }, {"yOut has dtype INT8", "INT4"}},
      {[](auto& c) {
         c.dst_type = 3, c.y = {ACL_INT32, {3, 8}};
       },
       {"yOut has shape [3, 8]", "[3, 1]"}},
      {[](auto& c) {
         c.dst_type = 36, c.y = {ACL_FLOAT8_E4M3FN, {3, 8}}, c.offset = {ACL_FLOAT, {3}};
       },
       {"yOut has dtype FLOAT8_E4M3FN", "offsetOut"}},
      {[](auto& c) {
         c.offset = {ACL_FLOAT, {4}};
       },
       {"offsetOut has shape [4]", "[3]"}},
  });
}

TEST(DynamicQuantOfNothing, RowsWithoutValuesGetTheScaleOfZeros) {
  const Data junk(ACL_FLOAT, {3}, {NAN}), zeros(ACL_FLOAT, {3});
  const DynamicQuantCall quant{{ACL_BF16, {3, 0}}, {},   {},  ACL_INT8,
                               {ACL_INT8, {3, 0}}, junk, junk};
  ASSERT_TRUE(succeeded(quant.run()));
  EXPECT_TRUE(same_codes(quant.scale.read(), zeros));
  EXPECT_TRUE(same_codes(quant.offset.read(), zeros));
}

CHIP_VIOLATIONS(dynamic_quant, list) {
  add<DynamicQuantCall>(list, "a2", {},
                        {
                            {"yOut",
                             [](auto& c) {
                               c.y = gapped(ACL_INT8, {3, 8});
                             }},
                            {"yOut",
                             [](auto& c) {
                               c.dst_type = ACL_FLOAT8_E4M3FN, c.y = {ACL_FLOAT8_E4M3FN, {3, 8}};
                             }},
                            {"yOut",
                             [](auto& c) {
                               c.dst_type = ACL_HIFLOAT8, c.y = {ACL_HIFLOAT8, {3, 8}};
                             }},
                        });
}

}  // namespace
