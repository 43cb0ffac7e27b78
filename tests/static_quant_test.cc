// The static quantizers, the SwiGLUs of floats, and dynamic quantization by channel.
#include <utility>

#include "support/calls.h"
#include "support/experts.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(StaticQuant);

Shape three_axes(Random& random) {
  return {random.size(3), random.size(4), 8 * random.size(10, 4)};
}

// The entry of a table along `axis` that element i meets.
double along(const Data& table, const Shape& shape, int64_t axis, int64_t i) {
  for (int64_t inner = 2; inner > axis; --inner) i /= shape[inner];
  return table ? table.cyclic(i % shape[axis]) : 0;
}

// The steps are specified in float32, so the codes are exact.
TEST_P(StaticQuant, BothQuantizersAreExact) {
  for_seeds(100, [](Random& random) {
    const Shape shape = three_axes(random);
    const bool divides = random.one_in(2), twice = !divides && random.one_in(4);
    const int64_t axis = random.between(divides ? 0 : 1, 2);
    const aclDataType type = divides
                                 ? random.pick({ACL_INT8, ACL_UINT8, ACL_INT32, ACL_FLOAT8_E5M2})
                                 : random.pick({ACL_INT8, ACL_INT4, ACL_HIFLOAT8});
    Data x = random.activations(random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16}), shape, 20);
    x.codes[0] = reference::cast(x.type, random.pick<double>({NAN, INFINITY, -INFINITY, 2.5}));
    const Data scale = random.uniform(x.type, {random.pick({int64_t{1}, shape[axis]})}, 0.1, 3);
    const Data offset = random.one_in(3)
                            ? Data()
                            : random.uniform(divides ? ACL_INT32 : x.type, scale.shape, -9, 9);
    const Rounding rounding =
        divides || type == ACL_HIFLOAT8
            ? Rounding::kRint
            : random.pick({Rounding::kRint, Rounding::kFloor, Rounding::kCeil, Rounding::kTrunc});
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const bool in_words = type == ACL_INT4 && random.one_in(2);
    const Placed y =
        in_words ? Placed(type, shape).carried_in(ACL_INT32) : place(Data(type, shape));
    const char* mode = rounding == Rounding::kRint ? "round" : text(rounding);
    const aclDataType stated = in_words ? ACL_INT32 : type;
    ASSERT_TRUE(succeeded(divides ? call(FOOTHILL_OP(aclnnQuantize), place(x), place(scale),
                                         place(offset), type, static_cast<int32_t>(axis), y)
                          : axis == 2
                              ? call(FOOTHILL_OP(aclnnAscendQuant), place(x), place(scale),
                                     place(offset), twice, mode, stated, y)
                              : call(FOOTHILL_OP(aclnnAscendQuantV3), place(x), place(scale),
                                     place(offset), twice, mode, stated, -2, y)));
    Data expected(type, shape);
    for (int64_t i = 0; i < x.count(); ++i) {
      const auto by = static_cast<float>(along(scale, shape, axis, i));
      auto value = static_cast<float>(x[i]);
      value = divides ? value / by : twice ? value * by * by : value * by;
      if (offset) value += static_cast<float>(along(offset, shape, axis, i));
      if (rounding == Rounding::kFloor) value = std::floor(value);
      if (rounding == Rounding::kCeil) value = std::ceil(value);
      if (rounding == Rounding::kTrunc) value = std::trunc(value);
      expected.codes[i] =
          type == ACL_UINT8 || type == ACL_INT32
              ? reference::cast(type, std::nearbyint(value))
              : reference::quantize(type, value,
                                    type == ACL_HIFLOAT8 ? Rounding::kRound : Rounding::kRint);
    }
    EXPECT_TRUE(same_codes(y.read(), expected)) << type;
    EXPECT_TRUE(y.rest_is_untouched());
  });
}

TEST_P(StaticQuant, TheInverseIsExact) {
  for_seeds(40, [](Random& random) {
    const Shape shape = three_axes(random);
    const Data x = random.finite_codes(
        random.pick({ACL_INT8, ACL_INT4, ACL_FLOAT8_E4M3FN, ACL_HIFLOAT8}), shape);
    const Data scale = random.uniform(random.pick({ACL_FLOAT, ACL_BF16}),
                                      {random.pick({int64_t{1}, shape[2]})}, 0.01, 1);
    const Data offset = random.uniform(scale.type, scale.shape, -9, 9);
    const bool twice = random.one_in(3);
    Data expected(random.pick({ACL_FLOAT16, ACL_BF16}), shape);
    const Placed y = Placed::anyhow(expected, random);
    const Placed codes = x.type == ACL_INT4 && random.one_in(2) ? Placed(x).carried_in(ACL_INT32)
                                                                : Placed::anyhow(x, random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnAscendAntiQuant), codes, Placed(scale),
                               Placed(offset), expected.type, twice, y)));
    for (int64_t i = 0; i < x.count(); ++i) {
      const auto by = static_cast<float>(scale.cyclic(i)),
                 value = static_cast<float>(x[i] + offset.cyclic(i)) * by;
      expected.codes[i] = reference::cast(expected.type, twice ? value * by : value);
    }
    EXPECT_TRUE(same_codes(y.read(), expected));
  });
}

// Rounded as a number, this NaN's payload would carry into its sign and leave -0.
TEST_P(StaticQuant, ANanInAnyColumnStaysOneInBfloat16) {
  constexpr int64_t kWidth = 70;
  for (int64_t column = 0; column < kWidth; ++column) {
    Data scale(ACL_FLOAT, {kWidth}, {0.5}), expected(ACL_BF16, {1, kWidth}, {1.5});
    scale.codes[column] = 0x7FFFFFFF;
    expected.codes[column] = reference::cast(ACL_BF16, NAN);
    const Placed y(ACL_BF16, {1, kWidth});
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(aclnnAscendAntiQuant), Placed(Data(ACL_INT8, {1, kWidth}, {3})),
                       Placed(scale), nullptr, ACL_BF16, false, y)));
    EXPECT_TRUE(same_codes(y.read(), expected));
  }
}

TEST_P(StaticQuant, Bfloat16ResultsRoundToEvenOnEachSideOfATie) {
  std::vector<uint64_t> floats;
  for (const uint64_t upper : {0x0000, 0x0001, 0x3F80, 0x3F81, 0x3FFF, 0x7F7F, 0xBF80, 0xFF7F}) {
    for (const uint64_t lower : {0, 1, 0x7FFE, 0x7FFF, 0x8000, 0x8001, 0x8002, 0xFFFF})
      floats.push_back(upper << 16 | lower);
  }
  const int64_t width = std::ssize(floats);
  Data scale(ACL_FLOAT, {width}), expected(ACL_BF16, {1, width});
  scale.codes = floats;
  for (int64_t i = 0; i < width; ++i) expected.codes[i] = reference::cast(ACL_BF16, scale[i]);
  const Placed y(ACL_BF16, {1, width});
  ASSERT_TRUE(
      succeeded(call(FOOTHILL_OP(aclnnAscendAntiQuant), Placed(Data(ACL_INT8, {1, width}, {1})),
                     Placed(scale), nullptr, ACL_BF16, false, y)));
  EXPECT_TRUE(same_codes(y.read(), expected));
}

TEST_P(StaticQuant, TheSwiglusOfFloatsMatchDoubles) {
  for_seeds(80, [](Random& random) {
    const int64_t form = random.between(0, 2), axis = form == 0 ? random.between(0, 2) : 2;
    const Shape half = three_axes(random);
    Shape shape = half;
    shape[axis] *= 2;
    const Data x = random.activations(random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16}), shape);
    const int64_t rows = half[0] * half[1], width = half[2],
                  inner = reference::count_of(Shape(half.begin() + axis, half.end()));
    const bool left = form == 0 || random.one_in(2), is_dynamic = form == 2;
    std::vector<Sum> values(rows * width);
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t first = i / inner * 2 * inner + i % inner;
      const double gate = x[first + (left ? 0 : inner)];
      values[i].add(gate / (1 + std::exp(-gate)) * x[first + (left ? inner : 0)]);
      values[i].magnitude += 1e-25;  // For what is flushed.
    }
    if (form == 0) {
      const Placed y = Placed::anyhow(Data(x.type, half), random);
      ASSERT_TRUE(
          succeeded(call(FOOTHILL_OP(aclnnSwiGlu), Placed::anyhow(x, random), axis - 3, y)));
      EXPECT_TRUE(near_sums(y.read(), values, 1e-5));
      return;
    }
    const std::vector<int64_t> counts = random_counts(random, 3, rows);
    const int64_t list_type = random.between(0, 1);
    const aclDataType type = random.pick({ACL_INT8, ACL_INT4});
    const Data smoothing =
                   random.uniform(ACL_FLOAT, random.pick({Shape{3}, Shape{3, width}}), 1, 9),
               offsets = random.uniform(ACL_FLOAT, smoothing.shape, -3, 3);
    const Placed y = type == ACL_INT4 ? Placed(type, half).carried_in(ACL_INT8)
                                      : Placed(type, half),
                 scale(ACL_FLOAT, {half[0], half[1]});
    const Placed groups = Data(ACL_INT32, {3}, group_list(counts, list_type).values());
    char* mode = text(is_dynamic ? "dynamic" : "static");
    ASSERT_TRUE(
        succeeded(list_type == 0 && type == ACL_INT8
                      ? call(FOOTHILL_OP(aclnnSwiGluQuant), Placed(x), Placed(smoothing),
                             Placed(offsets), groups, left, mode, y, scale)
                      : call(FOOTHILL_OP(aclnnSwiGluQuantV2), Placed(x), Placed(smoothing),
                             Placed(offsets), groups, left, mode, list_type, type, y, scale)));
    int64_t row = 0;
    for (int64_t group = 0; group < 3; ++group) {
      for (const int64_t end = row + counts[group]; row < end; ++row) {
        const auto entry = [&](int64_t i) {
          return smoothing.count() == 3 ? group : group * width + i;
        };
        double peak = 0;
        for (int64_t i = 0; i < width; ++i)
          peak = std::max(peak, std::abs(values[row * width + i].value * smoothing[entry(i)]));
        const double factor = is_dynamic ? reference::largest(type) / peak : 1;
        if (is_dynamic) {
          EXPECT_NEAR(scale.read()[row], factor, 1e-5 * factor);
        }
        for (int64_t i = 0; i < width; ++i) {
          const double value = std::exchange(values[row * width + i], {}).value;
          values[row * width + i].add(value * smoothing[entry(i)] * factor);
          if (!is_dynamic) values[row * width + i].add(offsets[entry(i)]);
        }
      }
    }
    Data codes = y.read();
    codes.shape = {rows, width};
    values.resize(row * width);
    EXPECT_TRUE(rounds_sums(first_rows(codes, row), values, 1e-5) &&
                y.rest_is_untouched(row * width));
  });
}

// On AVX2 a large call looks its swishes up, and a small one computes them.
TEST_P(StaticQuant, ASwigluOfEveryBfloat16EqualsItsRows) {
  constexpr int64_t kRows = 33, kWidth = 2003;
  Random random(1);
  Data x = random.activations(ACL_BF16, {kRows, 2 * kWidth});
  for (int64_t i = 0; i < kRows * kWidth; ++i)
    x.codes[i / kWidth * 2 * kWidth + i % kWidth] = i % (1 << 16);
  const Placed smoothing = random.uniform(ACL_FLOAT, {1, kWidth}, 1, 9);
  const auto append_results = [&](const Data& rows, std::array<Data, 3>& all) {
    const Placed y(ACL_BF16, {rows.size(0), kWidth}), codes(ACL_INT8, {rows.size(0), kWidth}),
        scales(ACL_FLOAT, {rows.size(0)});
    EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnSwiGlu), Placed(rows), -1, y)));
    EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnSwiGluQuantV2), Placed(rows), smoothing, nullptr,
                               nullptr, true, text("dynamic"), 0, ACL_INT8, codes, scales)));
    const std::array results{y.read(), codes.read(), scales.read()};
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].type = results[i].type;
      std::ranges::copy(results[i].codes, std::back_inserter(all[i].codes));
      all[i].shape = {all[i].count()};
    }
  };
  std::array<Data, 3> at_once, by_row;
  append_results(x, at_once);
  for (int64_t i = 0; i < kRows; ++i) {
    Data row(ACL_BF16, {1, 2 * kWidth});
    std::copy_n(x.codes.begin() + i * row.count(), row.count(), row.codes.begin());
    append_results(row, by_row);
  }
  for (size_t i = 0; i < at_once.size(); ++i) EXPECT_TRUE(same_codes(at_once[i], by_row[i])) << i;
}

// Columns without a usual scale: with a NaN or an infinity, or all zero, equal or tiny.
void spoil_some_columns(Data& x, Random& random) {
  const int64_t width = x.shape.back();
  for (const double value : {double{NAN}, double{INFINITY}, 0.0, -3.0, 1e-39}) {
    if (!random.one_in(3)) continue;
    const int64_t step = std::isfinite(value) ? width : x.count();
    for (int64_t i = random.size(width) - 1; i < x.count(); i += step)
      x.codes[i] = reference::cast(x.type, value);
  }
}

TEST_P(StaticQuant, AChannelIsQuantizedAsARowOfTheTranspose) {
  for_seeds(60, [](Random& random) {
    const int64_t rows = 2 * random.size(9), width = 8 * random.size(random.one_in(4) ? 600 : 12);
    Data x =
        random.activations(random.pick({ACL_BF16, ACL_FLOAT16}), {random.size(3), rows, width});
    spoil_some_columns(x, random);
    const Data smoothing = random.one_in(2) ? random.uniform(x.type, {rows}, 1, 2) : Data();
    const bool symmetric = random.one_in(2);
    const aclDataType type = symmetric && random.one_in(2)
                                 ? random.pick({ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8})
                                 : random.pick({ACL_INT8, ACL_INT4});
    const bool in_words = type == ACL_INT4 && random.one_in(2);
    const Shape channels{x.shape[0], width};
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const auto offsets = [&] { return symmetric ? Placed() : place(Data(ACL_FLOAT, channels)); };
    const DynamicQuantCall by_row{
        x.transposed(),        place(smoothing), {}, type, {type, x.transposed().shape},
        {ACL_FLOAT, channels}, offsets()};
    const Placed y = in_words ? Placed(type, x.shape).carried_in(ACL_INT32)
                              : place(Data(type, x.shape)),
                 scale = place(Data(ACL_FLOAT, channels)), offset = offsets();
    ASSERT_TRUE(succeeded(by_row.run()));
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(aclnnDynamicQuantV3), place(x), place(smoothing), nullptr,
                       in_words ? ACL_INT32 : type, symmetric, "perchannel", y, scale, offset)));
    EXPECT_TRUE(same_codes(y.read().transposed(), by_row.y.read()));
    EXPECT_TRUE(same_codes(scale.read(), by_row.scale.read()));
    EXPECT_TRUE(symmetric || same_codes(offset.read(), by_row.offset.read()));
    EXPECT_TRUE(y.rest_is_untouched());
  });
}

struct AscendQuantCall {
  Placed x{ACL_BF16, {2, 3, 8}}, scale{ACL_BF16, {8}}, offset;
  const char* mode = "round";
  int32_t type = ACL_INT8, axis = -1;
  Placed y = Data(ACL_INT8, {2, 3, 8}, {7});

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnAscendQuantV3), x, scale, offset, false, mode, type, axis, y);
  }
  bool wrote_nothing() const { return y.is_untouched(); }
};

TEST(StaticQuantErrors, NameTheArgumentAndTheFix) {
  expect_refusals<AscendQuantCall>({
      {[](auto& c) {
         c.scale = {ACL_BF16, {3}};
       },
       {"scale has shape [3]", "[8]"}},
      {[](auto& c) {
         c.offset = {ACL_BF16, {1}};
       },
       {"offset has shape [1]", "like the scale"}},
      {[](auto& c) { c.axis = 0; }, {"axis is 0", "the one before it"}},
      {[](auto& c) { c.mode = "up"; }, {"roundMode is \"up\""}},
      {[](auto& c) { c.type = ACL_INT4; }, {"y has dtype INT8", "dstType"}},
  });
}

CHIP_VIOLATIONS(static_quant, list) {
  add<AscendQuantCall>(list, "a2", {},
                       {
                           {"scale",
                            [](auto& c) {
                              c.scale = {ACL_FLOAT, {8}};
                            }},
                           {"offset",
                            [](auto& c) {
                              c.offset = {ACL_FLOAT, {8}};
                            }},
                       });
  const Placed codes(ACL_INT8, {2}), halves(ACL_FLOAT16, {2}), floats(ACL_FLOAT, {2}),
      out(ACL_FLOAT16, {2});
  list.push_back({"a2", "zeroPoints", [=] {
                    return call(FOOTHILL_OP(aclnnQuantize), floats, floats, halves, ACL_INT8, 0,
                                codes);
                  }});
  list.push_back({"a2", "scale", [=] {
                    return call(FOOTHILL_OP(aclnnAscendAntiQuant), codes, halves, nullptr,
                                ACL_FLOAT16, false, out);
                  }});
  list.push_back({"a2", "offset", [=] {
                    return call(FOOTHILL_OP(aclnnAscendAntiQuant), codes, floats, halves,
                                ACL_FLOAT16, false, out);
                  }});
  list.push_back({"950", "x", [] {
                    return call(FOOTHILL_OP(aclnnSwiGluQuantV2), Placed(ACL_BF16, {1, 8194}),
                                nullptr, nullptr, nullptr, true, nullptr, 0, ACL_INT8,
                                Placed(ACL_INT8, {1, 4097}), nullptr);
                  }});
}

}  // namespace
