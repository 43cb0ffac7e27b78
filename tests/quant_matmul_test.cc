#include <bit>

#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(QuantMatmul);

// The two operands' shapes and the result's, with batch axes that broadcast.
struct Shapes {
  Shape x1, x2, out;

  Shapes(Random& random, int64_t m, int64_t n, int64_t k) : x1{m, k}, x2{k, n}, out{m, n} {
    while (out.size() < 6 && random.one_in(4)) {
      const int64_t size = random.between(1, 2), kind = random.between(0, 3);
      const bool extends_x1 = x1.size() == out.size(),
                 extends_x2 = x2.size() == out.size() && (kind != 0 || !extends_x1);
      if (extends_x1) x1.insert(x1.begin(), kind == 1 && extends_x2 ? 1 : size);
      if (extends_x2) x2.insert(x2.begin(), kind == 2 && extends_x1 ? 1 : size);
      out.insert(out.begin(), size);
    }
  }
};

// Stores the weight either way round, and says so by the flag or by strides.
void place_weight(const Data& x2, bool may_tile, Random& random, QuantMatmulCall& matmul) {
  const bool transposed = random.one_in(2), nibbles = reference::bits_of(x2.type) == 4;
  const Data stored = transposed ? x2.transposed() : x2;
  matmul.x2 = may_tile && random.one_in(2)
                  ? Placed::nz(stored, nibbles ? random.pick({32, 64}) : 32)
              : nibbles ? Placed(stored)
                        : Placed::anyhow(stored, random);
  matmul.transpose_x2 = transposed && random.one_in(2);
  if (transposed && !matmul.transpose_x2) matmul.x2 = matmul.x2.transposed();
}

// Follows the documented float32 steps, so the result is exact.
uint64_t int8_epilogue(aclDataType type, int32_t sum, float scale, std::optional<float> row_scale,
                       std::optional<float> addend) {
  if (type == ACL_INT32) return static_cast<uint32_t>(sum);
  float value = static_cast<float>(sum) * scale;
  if (row_scale) value *= *row_scale;
  if (addend) value += *addend;
  return type == ACL_INT8 ? reference::quantize(type, value) : reference::cast(type, value);
}

// INT4 operands as frameworks pass them: eight to a word, the weight's along either axis.
void place_words(const Data& x1, const Data& x2, Random& random, QuantMatmulCall& matmul) {
  matmul.transpose_x1 = false;
  matmul.x1 = Placed(x1).carried_in(ACL_INT32);
  const bool transposed = random.one_in(2);
  const Data stored = transposed ? x2.transposed() : x2;
  matmul.x2 = (random.one_in(3) ? Placed::nz(stored, 64) : Placed(stored)).carried_in(ACL_INT32);
  matmul.transpose_x2 = transposed && random.one_in(2);
  if (transposed && !matmul.transpose_x2) matmul.x2 = matmul.x2.transposed();
}

void check_integers(Random& random, int64_t m, int64_t n, int64_t k,
                    aclDataType operands = ACL_INT8) {
  const Shapes shapes(random, m, n, k);
  const aclDataType values = operands == ACL_INT32 ? ACL_INT4 : operands;
  const Data x1 = random.any_codes(values, shapes.x1), x2 = random.any_codes(values, shapes.x2);
  const aclDataType type = random.pick({ACL_INT32, ACL_INT8, ACL_FLOAT16, ACL_BF16});
  const bool words = type == ACL_INT8 || (type != ACL_INT32 && random.one_in(3)),
             only_integer_bias = words || type == ACL_INT32;
  Data scale =
      random.uniform(type == ACL_FLOAT16 || words || random.one_in(2) ? ACL_FLOAT : ACL_BF16,
                     {random.pick({int64_t{1}, n})}, -0.001, 0.002);
  const Data offsets = random.uniform(ACL_INT32, scale.shape, -50, 50);
  const Data row_scale = !only_integer_bias && (type == ACL_FLOAT16 || random.one_in(2))
                             ? random.uniform(ACL_FLOAT, {m}, 0.5, 2)
                             : Data();
  const aclDataType bias_type =
      only_integer_bias ? ACL_INT32 : random.pick({ACL_INT32, ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
  const Shape bias_shape = random.one_in(2) || shapes.out.size() > 3 ? Shape{n}
                           : shapes.out.size() == 2                  ? Shape{1, n}
                                                                     : Shape{shapes.out[0], 1, n};
  const Data bias = random.one_in(3) ? Data()
                                     : random.activations(bias_type, bias_shape,
                                                          bias_type == ACL_INT32 ? 9000 : 9);

  const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
  QuantMatmulCall matmul{.x1_scale = place(row_scale),
                         .x2_scale = place(scale),
                         .bias = place(bias),
                         .out = place(Data(type, shapes.out)),
                         .transpose_x1 = random.one_in(4)};
  matmul.x1 = place(matmul.transpose_x1 ? x1.transposed() : x1);
  place_weight(x2, true, random, matmul);
  if (operands == ACL_INT32) place_words(x1, x2, random, matmul);
  matmul.entry = static_cast<QuantMatmulCall::Entry>(random.between(row_scale ? 1 : 0, 3));
  if (random.one_in(2)) matmul.x1_offset = matmul.y_offset = {ACL_FLOAT, {0}};
  if (words) {
    matmul.x2_scale = place(Data(random.pick({ACL_UINT64, ACL_INT64}), scale.shape));
    const Placed offset =
        type == ACL_INT8 ? Data(ACL_FLOAT, offsets.shape, offsets.values()) : Data();
    ASSERT_TRUE(succeeded(
        call(FOOTHILL_OP(aclnnTransQuantParamV2), Placed(scale), offset, matmul.x2_scale)));
    if (random.one_in(2)) matmul.x2_offset = offset;
    for (uint64_t& code : scale.codes) code &= 0xFFFFE000;
  }
  ASSERT_TRUE(succeeded(matmul.run()));

  const std::vector<Sum> sums = reference::matmul(x1.values(), x1.shape, x2.values(), x2.shape);
  Data expected(type, shapes.out);
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double term = bias ? bias.cyclic(i / (m * n) * n + i % n) : 0;
    std::optional<float> addend, factor;
    if (row_scale) factor = row_scale.cyclic(i / n);
    if (type == ACL_INT8 || (bias && bias_type != ACL_INT32))
      addend = type == ACL_INT8 ? offsets.cyclic(i) : term;
    expected.codes[i] = int8_epilogue(
        type, static_cast<int32_t>(sums[i].value + (bias_type == ACL_INT32 ? term : 0)),
        static_cast<float>(scale.cyclic(i)), factor, addend);
  }
  EXPECT_TRUE(same_codes(matmul.out.read(), expected));
  EXPECT_TRUE(matmul.out.rest_is_untouched());
}

TEST_P(QuantMatmul, Int8IsExact) {
  for_seeds(250, [](Random& random) {
    const int64_t m = random.size(random.one_in(4) ? 30 : 12), n = random.size(140, 64);
    check_integers(random, m, n, random.size(random.one_in(4) ? 1100 : 200));
  });
  for_seeds(4, [](Random& random) { check_integers(random, 270, 66, 40); });
}

TEST_P(QuantMatmul, Int8IsExactOverSeveralDeepCells) {
  for_seeds(12, [](Random& random) {
    check_integers(random, random.size(7), 66, random.pick({2048, 2080, 4200}));
  });
}

TEST_P(QuantMatmul, Int4IsExact) {
  for_seeds(80, [](Random& random) {
    const int64_t m = random.size(20), n = random.size(140, 64);
    const int64_t k = random.one_in(8) ? 2100 : random.size(300);
    if (random.one_in(2)) return check_integers(random, m, n, k, ACL_INT4);
    check_integers(random, m, (n + 7) / 8 * 8, (k + 7) / 8 * 8, ACL_INT32);
  });
}

TEST_P(QuantMatmul, TheViewOfTilesMayBeTheirStorage) {
  for_seeds(12, [](Random& random) {
    const int64_t n = random.size(70), k = random.size(70);
    const bool transposed = random.one_in(2);
    const Placed x2 =
        Placed::nz(random.any_codes(ACL_INT8, transposed ? Shape{n, k} : Shape{k, n}), 32);
    QuantMatmulCall matmul{
        random.any_codes(ACL_INT8, {3, k}), x2, {}, {ACL_FLOAT, {1}}, {}, {ACL_INT32, {3, n}}};
    matmul.transpose_x2 = transposed, matmul.entry = QuantMatmulCall::kV3;
    ASSERT_TRUE(succeeded(matmul.run()));
    const Data expected = matmul.out.read();
    matmul.out = {ACL_INT32, {3, n}};
    matmul.x2 = x2.with(
        [](View& view) { view.strides = foothill::row_major_strides(view.shape = view.storage); });
    ASSERT_TRUE(succeeded(matmul.run()));
    EXPECT_TRUE(same_codes(matmul.out.read(), expected));
  });
}

TEST_P(QuantMatmul, Int8SumsWrapAndNeverSaturateOnTheWay) {
  constexpr int64_t kK = 131'104;
  for (const int64_t m : {1, 3}) {
    const QuantMatmulCall matmul{Data(ACL_INT8, {m, kK}, {-128}),
                                 Data(ACL_INT8, {kK, 2}, {-128, 127}),
                                 {},
                                 Data(ACL_FLOAT, {1}),
                                 {},
                                 {ACL_INT32, {m, 2}}};
    ASSERT_TRUE(succeeded(matmul.run()));
    EXPECT_TRUE(same_codes(matmul.out.read(),
                           Data(ACL_INT32, {m, 2}, {kK * 16384 - 0x1p32, kK * -16256.0})));
  }
}

// Block scales for codes [..., rows, K]; the spare byte is NaN.
Data random_exponents(Random& random, const Data& codes, int64_t lowest) {
  const int64_t blocks = (codes.size(-1) + 31) / 32;
  Shape shape = codes.shape;
  shape.back() = (blocks + 1) / 2;
  shape.push_back(2);
  Data exponents = random.codes_between(ACL_FLOAT8_E8M0, shape, lowest, lowest + 6);
  for (int64_t i = blocks; blocks % 2 == 1 && i < exponents.count(); i += blocks + 1)
    exponents.codes[i] = 255;
  return exponents;
}

TEST_P(QuantMatmul, MxMatchesTheReference) {
  for_seeds(250, [](Random& random) {
    const aclDataType x1_type = random.pick({ACL_FLOAT4_E2M1, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2});
    const aclDataType x2_type =
        x1_type == ACL_FLOAT4_E2M1
            ? x1_type
            : random.pick({ACL_FLOAT4_E2M1, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2});
    const bool fp4 = x2_type == ACL_FLOAT4_E2M1, mixed = fp4 && x1_type != x2_type;
    int64_t m = random.size(14), n = random.size(140, 64),
            k = random.size(random.one_in(4) ? 1100 : 200);
    if (fp4) n += n % 2, k = std::max<int64_t>(k + k % 2, 4);
    const Shapes shapes(random, m, n, k);
    const Data x1 = random.finite_codes(x1_type, shapes.x1),
               rows2 = random.finite_codes(x2_type, shapes.x2).transposed();
    // Half the time the exponents are at opposite ends of their range.
    const int64_t lowest = random.pick({120, 120, 0, 248});
    const Data scale1 = random_exponents(random, x1, lowest),
               scale2 = random_exponents(random, rows2, lowest == 120 ? 120 : 248 - lowest);
    const aclDataType type = mixed ? random.pick({ACL_FLOAT16, ACL_BF16})
                                   : random.pick({ACL_FLOAT16, ACL_BF16, ACL_FLOAT});
    const Data bias = random.one_in(2) ? random.activations(mixed ? type : ACL_FLOAT, {n}) : Data();

    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    QuantMatmulCall matmul{.bias = place(bias),
                           .out = place(Data(type, shapes.out)),
                           .transpose_x1 = m % 2 == 0 && random.one_in(3),
                           .group_size = random.pick({4295032864L, 32L, 0L})};
    matmul.x1 = matmul.transpose_x1 ? x1.transposed() : x1;
    matmul.x1_scale = place(matmul.transpose_x1 ? scale1.with_axes_swapped(-3, -2) : scale1);
    place_weight(rows2.transposed(), x1_type != ACL_FLOAT8_E5M2 && x2_type != ACL_FLOAT8_E5M2,
                 random, matmul);
    matmul.x2_scale = place(matmul.transpose_x2 ? scale2 : scale2.with_axes_swapped(-3, -2));
    matmul.entry = random.pick({QuantMatmulCall::kV5, QuantMatmulCall::kNz});
    const Outcome outcome = matmul.run();
    ASSERT_TRUE(succeeded(outcome));

    const Data weight =
        Data(ACL_DOUBLE, rows2.shape, reference::dequantize_mx(rows2, scale2)).transposed();
    std::vector<Sum> expected = reference::matmul(reference::dequantize_mx(x1, scale1), x1.shape,
                                                  weight.values(), weight.shape);
    for (int64_t i = 0; bias && i < std::ssize(expected); ++i) expected[i].add(bias.cyclic(i));
    EXPECT_TRUE(near_sums(matmul.out.read(), expected,
                          (std::ceil(static_cast<double>(k) / 32) + 20) * 0x1p-24))
        << outcome.kernel;
    EXPECT_TRUE(matmul.out.rest_is_untouched());
  });
}

TEST_P(QuantMatmul, E8m0BytesAreTheSameOnEveryPath) {
  for (const aclDataType type : {ACL_FLOAT4_E2M1, ACL_FLOAT8_E4M3FN}) {
    for (const int64_t m : {1, 9}) {
      Data exponents(ACL_FLOAT8_E8M0, {3, 1, 2});
      exponents.codes = {0, 0, 134, 0, 255, 0};
      QuantMatmulCall matmul{Data(type, {m, 4}, {1, 0, 0, 0}),
                             Data(type, {3, 4}, {1}),
                             Data(ACL_FLOAT8_E8M0, {m, 1, 2}, {1}),
                             exponents,
                             {},
                             {ACL_FLOAT, {m, 3}}};
      matmul.transpose_x2 = true;
      ASSERT_TRUE(succeeded(matmul.run()));
      EXPECT_TRUE(same_codes(matmul.out.read(), Data(ACL_FLOAT, {m, 3}, {0x1p-127, 128, NAN})));
    }
  }
}

TEST_P(QuantMatmul, OneRowReadsEveryFp8CodeAtAnyScale) {
  for (const aclDataType type : {ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2}) {
    for (const int exponent : {0, -100, -127, 100}) {
      // Column c has code c, at a place of its own among zeros.
      Data weight(type, {256, 64}, {0});
      std::vector<double> expected(256);
      for (int64_t code = 0; code < 256; ++code) {
        weight.codes[code * 64 + code % 61] = code;
        expected[code] = weight[code * 64 + code % 61] + 0.0;
      }
      QuantMatmulCall matmul{Data(type, {1, 64}, {1}),
                             weight,
                             Data(ACL_FLOAT8_E8M0, {1, 1, 2}, {std::ldexp(1, exponent)}),
                             Data(ACL_FLOAT8_E8M0, {256, 1, 2}, {std::ldexp(1, -exponent)}),
                             {},
                             {ACL_FLOAT, {1, 256}}};
      matmul.transpose_x2 = true;
      ASSERT_TRUE(succeeded(matmul.run()));
      EXPECT_TRUE(same_codes(matmul.out.read(), Data(ACL_FLOAT, {1, 256}, expected))) << exponent;
    }
  }
}

TEST_P(QuantMatmul, AnEmptyResultIsNoWork) {
  EXPECT_TRUE(succeeded(QuantMatmulCall{
      .x1 = {ACL_INT8, {0, 40}}, .x1_scale = {ACL_FLOAT, {0}}, .out = {ACL_BF16, {0, 6}}}
                            .run()));
  EXPECT_TRUE(succeeded(QuantMatmulCall{
      .x2 = {ACL_INT8, {40, 0}}, .x2_scale = {ACL_FLOAT, {1}}, .out = {ACL_BF16, {2, 0}}}
                            .run()));
}

TEST(QuantMatmulErrors, NameTheArgumentAndTheFix) {
  static const auto make_mx = [](QuantMatmulCall& c) {
    c = {{ACL_FLOAT4_E2M1, {2, 4304}},
         {ACL_FLOAT4_E2M1, {4304, 6}},
         {ACL_FLOAT8_E8M0, {2, 68, 2}},
         {ACL_FLOAT8_E8M0, {68, 6, 2}}};
  };
  expect_refusals<QuantMatmulCall>({
      {[](auto& c) { c.x1 = {}; }, {"x1 is null"}, 161001},
      {[](auto& c) { c.x2_scale = {}; }, {"x2Scale is null"}, 161001},
      {[](auto& c) { c.x2_scale = {}, c.entry = c.kV3; }, {": scale is null"}, 161001},
      {[](auto& c) {
         c.x2_scale = {ACL_FLOAT16, {6}};
       },
       {"x2Scale has dtype FLOAT16", "FLOAT, BFLOAT16, UINT64 or INT64"}},
      {[](auto& c) {
         c.x2 = Placed::nz(Data(ACL_INT8, {40, 6}), 32).with_format(ACL_FORMAT_FRACTAL_NZ_C0_16);
       },
       {"x2 has format FRACTAL_NZ_C0_16", "FRACTAL_NZ (29) or FRACTAL_NZ_C0_32 (51)"}},
      {[](auto& c) {
         c.x2 = {ACL_INT4, {40, 6}};
       },
       {"x2 has dtype INT4", "INT8", "yOffset"}},
      {[](auto& c) {
         c.x1 = {ACL_INT32, {2, 5}};
       },
       {"x2 has dtype INT8", "INT4 or INT32"}},
      {[](auto& c) {
         c.x1 = {ACL_INT32, {2, 5}}, c.x2 = {ACL_INT32, {6, 6}};
       },
       {"its K is 6", "40, or an eighth"}},
      {[](auto& c) { c.transpose_x2 = true; }, {"x2 has shape [40, 6]", "transposeX2 true", "40"}},
      {[](auto& c) {
         c.x1 = {ACL_INT8, {2, 2, 40}}, c.x2 = {ACL_INT8, {3, 40, 6}};
       },
       {"x2 has batch axes [3]", "[2]"}},
      {[](auto& c) {
         c.x1 = {ACL_INT8, Shape(7, 1)};
       },
       {"x1 has rank 7", "2 to 6"}},
      {[](auto& c) {
         c.x1 = {ACL_INT8, {2, 0}};
       },
       {"x1 has shape [2, 0]"}},
      {[](auto& c) {
         c.x1_scale = {ACL_FLOAT, {3}}, c.entry = c.kV4;
       },
       {"pertokenScaleOptional has shape [3]", "[2]"}},
      {[](auto& c) {
         c.out = {ACL_INT32, {2, 6}};
       },
       {"x1Scale", "null when out is INT32"}},
      {[](auto& c) {
         c.out = {ACL_INT8, {2, 6}};
       },
       {"x2Scale has dtype FLOAT", "aclnnTransQuantParamV2"}},
      {[](auto& c) {
         c.out = {ACL_FLOAT16, {2, 6}}, c.x1_scale = {};
       },
       {"x2Scale has dtype FLOAT", "unless x1Scale"}},
      {[](auto& c) {
         c.out = {ACL_FLOAT, {2, 6}};
       },
       {"out has dtype FLOAT"}},
      {[](auto& c) {
         c.out = {ACL_BF16, {6, 2}};
       },
       {"out has shape [6, 2]", "[2, 6]"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {2, 6}};
       },
       {"bias has shape [2, 6]", "[6] or [1, 6]"}},
      {[](auto& c) {
         c.x2_offset = {ACL_FLOAT, {6}};
       },
       {"x2Offset", "unless out is INT8"}},
      {[](auto& c) {
         c.y_scale = {ACL_FLOAT, {6}};
       },
       {"yScale", "null or empty"}},
      {[](auto& c) { c.group_size = 32; }, {"groupSize is 32", "0"}},
      {[](auto& c) {
         make_mx(c), c.x2_scale = {ACL_FLOAT8_E8M0, {67, 6, 2}};
       },
       {"x2Scale has shape [67, 6, 2]", "[68, 6, 2]"}},
      {[](auto& c) { make_mx(c), c.x1_scale = {}; }, {"x1Scale is null"}, 161001},
      {[](auto& c) { make_mx(c), c.group_size = 64; }, {"groupSize is 64", "4295032864"}},
      {[](auto& c) { make_mx(c), c.entry = c.kV4; },
       {"x1 has dtype FLOAT4_E2M1", "aclnnQuantMatmulV5"}},
      {[](auto& c) {
         make_mx(c), c.x2 = {ACL_FLOAT4_E2M1, {4304, 5}}, c.out = {ACL_BF16, {2, 5}};
       },
       {"x2 has shape [4304, 5]", "even"}},
  });
}

TEST(TransQuantParam, BuildsTheDocumentedWords) {
  const auto words = [](const Data& scale, const Data& offset, int64_t mode, const Shape& shape) {
    const Placed out(ACL_UINT64, shape);
    EXPECT_TRUE(succeeded(
        call(FOOTHILL_OP(aclnnTransQuantParamV3), Placed(scale), Placed(offset), mode, out)));
    return out.read().codes;
  };
  using Words = std::vector<uint64_t>;
  EXPECT_EQ(words({ACL_FLOAT, {1}, {1}}, {ACL_FLOAT, {4}, {-1, 2.5, 300, -300}}, 0, {4}),
            (Words{0x7FE03F800000, 0x40403F800000, 0x5FE03F800000, 0x60003F800000}));
  const Data between(ACL_FLOAT, {3, 1}, {1 + 0x1p-11, 1 + 0x3p-11, -1 - 0x1.8p-11});
  EXPECT_EQ(words(between, {}, 0, {3, 1}), (Words{0x40003F800000, 0x40003F802000, 0x4000BF800000}));
  EXPECT_EQ(words(between, {}, 1, {3, 1}), (Words{0x40003F800000, 0x40003F804000, 0x4000BF802000}));
}

struct QuantParamCall {
  Placed scale = Data(ACL_FLOAT, {3}, {1}), offset = Data(ACL_FLOAT, {1}), out{ACL_INT64, {3}};
  int64_t mode = 0;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnTransQuantParamV3), scale, offset, mode, out);
  }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST(TransQuantParamErrors, NameTheArgumentAndTheFix) {
  expect_refusals<QuantParamCall>({
      {[](auto& c) { c.scale = {}; }, {"scale is null"}, 161001},
      {[](auto& c) { c.mode = 2; }, {"roundMode is 2"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT16, {3}};
       },
       {"scale has dtype FLOAT16"}},
      {[](auto& c) {
         c.scale = {ACL_FLOAT, {2, 3}};
       },
       {"scale has shape [2, 3]", "offset is given"}},
      {[](auto& c) {
         c.offset = {ACL_FLOAT, {2}};
       },
       {"offset has shape [2]", "[3]"}},
      {[](auto& c) {
         c.out = {ACL_INT32, {3}};
       },
       {"out has dtype INT32"}},
      {[](auto& c) {
         c.scale = Data(ACL_FLOAT, {3}, {1, 1, INFINITY});
       },
       {"scale has inf at element 2", "finite"}},
  });
}

CHIP_VIOLATIONS(quant_matmul, list) {
  add<QuantMatmulCall>(list, "a2", {},
                       {
                           {"x1",
                            [](auto& c) {
                              c = {{ACL_FLOAT4_E2M1, {2, 4}},
                                   {ACL_FLOAT4_E2M1, {4, 6}},
                                   {ACL_FLOAT8_E8M0, {2, 1, 2}},
                                   {ACL_FLOAT8_E8M0, {1, 6, 2}}};
                            }},
                           {"x2",
                            [](auto& c) {
                              c.x2 = gapped(ACL_INT8, {40, 6});
                            }},
                           {"x1",
                            [](auto& c) {
                              c.x1 = {ACL_INT8, {2, 65536}}, c.x2 = {ACL_INT8, {65536, 6}};
                            }},
                           {"x2",
                            [](auto& c) {
                              c.x2 = {ACL_INT8, {40, 65536}}, c.x2_scale = {ACL_FLOAT, {1}};
                              c.out = {ACL_BF16, {2, 65536}};
                            }},
                           {"out",
                            [](auto& c) {
                              c.x1_scale = {}, c.x2_scale = {ACL_UINT64, {6}};
                            }},
                           {"bias",
                            [](auto& c) {
                              c.bias = {ACL_FLOAT, {1, 6}};
                            }},
                       });
  add<QuantMatmulCall>(list, "950", {},
                       {
                           {"x2",
                            [](auto& c) {
                              c.x2 = tiles(ACL_INT8, {40, 0}, 32), c.x2_scale = {ACL_FLOAT, {1}};
                              c.out = {ACL_BF16, {2, 0}};
                            }},
                           {"x2",
                            [](auto& c) {
                              c.x2 = tiles(ACL_INT8, {40, 6}, 16);
                            }},
                       });
  const QuantMatmulCall fp4{{ACL_FLOAT4_E2M1, {2, 128}},
                            tiles(ACL_FLOAT4_E2M1, {6, 128}).transposed(),
                            {ACL_FLOAT8_E8M0, {2, 2, 2}},
                            Placed::strided(Data(ACL_FLOAT8_E8M0, {2, 6, 2}), {2, 4, 1}, 0)};
  add<QuantMatmulCall>(list, "950", fp4,
                       {
                           {"x2",
                            [](auto& c) {
                              c.x2 = tiles(ACL_FLOAT4_E2M1, {6, 128}, 32)
                                         .with_format(ACL_FORMAT_FRACTAL_NZ_C0_32)
                                         .transposed();
                            }},
                           {"x2Scale",
                            [](auto& c) {
                              c.x2_scale = {ACL_FLOAT8_E8M0, {2, 6, 2}};
                            }},
                           {"x2Scale",
                            [](auto& c) {
                              c.x2 = {ACL_FLOAT4_E2M1, {128, 6}};
                            }},
                           {"x1Scale",
                            [](auto& c) {
                              c.x1 = Placed(ACL_FLOAT4_E2M1, {128, 2}).transposed();
                            }},
                       });
}

}  // namespace
