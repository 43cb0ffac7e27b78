#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(DualLevelMatmul);

// Codes with both levels of scales, a row each.
struct Operand {
  Data codes, level0, level1;

  Operand(Random& random, int64_t rows, int64_t k, int64_t lowest = 120, int64_t highest = 131)
      : codes(random.any_codes(ACL_FLOAT4_E2M1, {rows, k})),
        level0(random.uniform(ACL_FLOAT, {rows, (k + 511) / 512}, -0.3, 0.5)),
        level1(random.codes_between(ACL_FLOAT8_E8M0, {rows, (k + 63) / 64, 2}, lowest, highest)) {
    // The spare byte of an odd number of blocks must not matter.
    const int64_t bytes = 2 * level1.size(1);
    for (int64_t row = 1; row <= rows && (k + 31) / 32 < bytes; ++row)
      level1.codes[row * bytes - 1] = 255;
  }

  std::vector<double> values() const { return reference::dequantize_mx(codes, level1, level0); }
};

Placed describe_weight(const Data& codes, Random& random) {
  Placed weight = Placed::nz(codes, 64);
  if (!random.one_in(3)) weight = weight.carried_in(random.pick({ACL_INT8, ACL_UINT8}));
  if (!random.one_in(5)) return weight;
  return weight.with(
      [](View& view) { view.strides = foothill::row_major_strides(view.shape = view.storage); });
}

DualLevelCall call_for(const Operand& x, const Operand& w, const Data& bias, aclDataType type,
                       Random& random) {
  const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
  const Shape strides = random.pick({Shape{x.codes.size(1) + random.between(0, 3), 1},
                                     Shape{x.codes.size(1), 1}, Shape{1, x.codes.size(0)}});
  return {Placed::strided(x.codes, strides, 2 * random.between(0, 2)),
          describe_weight(w.codes, random),
          place(x.level0),
          place(w.level0.transposed()),
          place(x.level1).with_format(random.pick({ACL_FORMAT_ND, ACL_FORMAT_NCL})),
          place(w.level1),
          place(bias),
          place(Data(type, {x.codes.size(0), w.codes.size(0)}))};
}

void expect_product(const Operand& x, const Operand& w, const Data& bias, const Placed& out) {
  const int64_t n = w.codes.size(0), k = w.codes.size(1), blocks = (k + 31) / 32;
  std::vector<Sum> expected =
      reference::matmul(x.values(), x.codes.shape,
                        Data(ACL_DOUBLE, {n, k}, w.values()).transposed().values(), {k, n});
  for (int64_t i = 0; bias && i < std::ssize(expected); ++i) expected[i].add(bias.cyclic(i));
  EXPECT_TRUE(near_sums(out.read(), expected, static_cast<double>(blocks + 20) * 0x1p-24));
  EXPECT_TRUE(out.rest_is_untouched());
}

void expect_matches_reference(const Operand& x, const Operand& w, aclDataType type,
                              Random& random) {
  const Data bias = random.one_in(2) ? random.activations(ACL_FLOAT, {w.codes.size(0)}) : Data();
  const DualLevelCall matmul = call_for(x, w, bias, type, random);
  ASSERT_TRUE(succeeded(matmul.run()));
  expect_product(x, w, bias, matmul.out);
}

TEST_P(DualLevelMatmul, MatchesTheReference) {
  for_seeds(120, [](Random& random) {
    const int64_t k = 2 * random.size(700, 16);
    const Operand x(random, random.size(20), k), w(random, random.size(140, 64), k);
    expect_matches_reference(x, w, random.pick({ACL_FLOAT16, ACL_BF16}), random);
  });
}

TEST_P(DualLevelMatmul, SpansSeveralBlocksOfRowsAndColumns) {
  Random random(1);
  for (const auto& [m, n, k] :
       {std::tuple(270, 70, 546), {67, 130, 64}, {34, 2200, 64}, {2, 1200, 1056}}) {
    const Operand x(random, m, k), w(random, n, k);
    expect_matches_reference(x, w, ACL_BF16, random);
  }
}

TEST_P(DualLevelMatmul, OppositeEndsOfTheExponentRangeCancel) {
  for_seeds(20, [](Random& random) {
    const int64_t k = 2 * random.size(600, 16);
    const bool x_is_large = random.one_in(2);
    const Operand x(random, random.size(9), k, x_is_large ? 244 : 0, x_is_large ? 254 : 10);
    const Operand w(random, random.size(70), k, x_is_large ? 0 : 244, x_is_large ? 10 : 254);
    expect_matches_reference(x, w, ACL_BF16, random);
  });
}

TEST_P(DualLevelMatmul, FewRowsMatchTheReferenceOverTheWholeExponentRange) {
  for_seeds(24, [](Random& random) {
    const int64_t k = random.pick({482, 512, 1024, 1100}), lowest = random.pick({0, 120, 244});
    Operand x(random, random.between(1, 8), k, 244 - lowest, 254 - lowest);
    Operand w(random, random.pick({64, 150}), k, lowest, lowest + 10);
    w.level1.codes[random.between(0, w.level1.count() - 1)] = 255;
    expect_matches_reference(x, w, ACL_BF16, random);
  });
}

// Whole cells, with every table dense, as a model has them.
TEST_P(DualLevelMatmul, FewRowsAreSweptOverTheWholeExponentRange) {
  for_seeds(24, [&](Random& random) {
    const int64_t m = random.between(1, 4), n = random.pick({64, 192, 576}),
                  k = 256 * random.between(1, n > 500 ? 3 : 6), lowest = random.pick({0, 120, 244});
    Operand x(random, m, k, 244 - lowest, 254 - lowest), w(random, n, k, lowest, lowest + 10);
    w.level1.codes[random.between(0, w.level1.count() - 1)] = 255;
    if (m > 1) x.level1.codes[random.between(0, x.level1.count() - 1)] = 255;
    const DualLevelCall matmul{
        x.codes, Placed::nz(w.codes, 64), x.level0, w.level0.transposed(), x.level1, w.level1,
        {},      {ACL_BF16, {m, n}}};
    const Outcome outcome = matmul.run();
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_EQ(outcome.kernel.ends_with("/strip_sweep"), GetParam() != "portable");
    expect_product(x, w, {}, matmul.out);
  });
}

// The matrix unit sorts a group's blocks by their exponents, so the spread of those matters.
TEST_P(DualLevelMatmul, ManyRowsMatchTheReferenceForAnySpreadOfExponents) {
  for_seeds(24, [](Random& random) {
    const int64_t k = 2 * random.size(400, 16), lowest = random.pick({0, 112, 224});
    const auto spread = [&] { return random.pick({0, 3, 4, 9, 30}); };
    Operand x(random, random.between(32, 70), k, 224 - lowest, 224 - lowest + spread());
    Operand w(random, random.size(70), k, lowest, lowest + spread());
    for (Data* exponents : {&x.level1, &w.level1})
      exponents->codes[random.between(0, exponents->count() - 1)] = 255;
    expect_matches_reference(x, w, ACL_BF16, random);
  });
}

TEST_P(DualLevelMatmul, OneGroupMayHoldEveryExponent) {
  for_seeds(20, [](Random& random) {
    Operand x(random, random.one_in(4) ? 33 : random.size(12), 512), w(random, 70, 512);
    for (int64_t block = 0; block < 16; ++block) {
      const int64_t exponent = block < 2 ? 254 * block : random.between(0, 254);
      for (int64_t i = block; i < x.level1.count(); i += 16) x.level1.codes[i] = exponent;
      for (int64_t i = block; i < w.level1.count(); i += 16) w.level1.codes[i] = 254 - exponent;
    }
    expect_matches_reference(x, w, ACL_BF16, random);
  });
}

TEST_P(DualLevelMatmul, ANanScaleSpoilsOnlyItsRowOrColumnEvenOverZeros) {
  Random random(1);
  for (const int64_t m : {2, 9, 33}) {
    Operand x(random, m, 96), w(random, 70, 96);
    std::fill_n(x.codes.codes.begin(), 32, 0);
    std::fill_n(w.codes.codes.begin() + 96, 32, 0);
    x.level1.codes[0] = w.level1.codes[4] = 255;
    expect_matches_reference(x, w, ACL_FLOAT16, random);
  }
}

TEST_P(DualLevelMatmul, HugeScalesOverZerosStayZeroAndOtherwiseOverflow) {
  Random random(1);
  for (const int64_t m : {5, 33}) {
    Operand x(random, m, 2, 254, 254), w(random, 2, 2, 254, 254);
    x.codes = Data(ACL_FLOAT4_E2M1, {m, 2}, {6});
    w.codes = Data(ACL_FLOAT4_E2M1, {2, 2}, {0, 0, -1, -1});
    expect_matches_reference(x, w, ACL_BF16, random);
  }
}

// The largest sums that the 16-bit halves of the AVX2 path have to hold.
TEST_P(DualLevelMatmul, LargestCodesDoNotOverflow) {
  Random random(1);
  for (const int64_t m : {2, 9, 33}) {
    Operand x(random, m, 512), w(random, 64, 512);
    for (int64_t i = 0; i < x.codes.count(); ++i) x.codes.codes[i] = i / 512 % 2 == 0 ? 7 : 15;
    for (int64_t i = 0; i < w.codes.count(); ++i) w.codes.codes[i] = i / 512 % 2 == 0 ? 7 : 15;
    expect_matches_reference(x, w, ACL_BF16, random);
  }
}

TEST_P(DualLevelMatmul, ThreadsChangeNothing) {
  for (const auto& [m, n] : {std::pair(1, 900), {21, 300}, {70, 60}}) {
    Random data(1);
    const Operand x(data, m, 1100), w(data, n, 1100);
    expect_same_for_any_thread_count([&] {
      Random random(2);
      const DualLevelCall matmul = call_for(x, w, {}, ACL_FLOAT16, random);
      EXPECT_TRUE(succeeded(matmul.run()));
      return matmul.out.bytes();
    });
  }
}

TEST(DualLevelMatmulErrors, NameTheArgumentAndTheFix) {
  expect_refusals<DualLevelCall>({
      {[](auto& c) { std::swap(c.x2_level0, c.x1_level1); }, {"x2Level0Scale", "look swapped"}},
      {[](auto& c) { c.x1 = {}; }, {"x1 is null"}, 161001},
      {[](auto& c) { c.x2 = {}; }, {"x2 is null"}, 161001},
      {[](auto& c) { c.x1_level0 = {}; }, {"x1Level0Scale is null"}, 161001},
      {[](auto& c) { c.x2_level0 = {}; }, {"x2Level0Scale is null"}, 161001},
      {[](auto& c) { c.x1_level1 = {}; }, {"x1Level1Scale is null"}, 161001},
      {[](auto& c) { c.x2_level1 = {}; }, {"x2Level1Scale is null"}, 161001},
      {[](auto& c) { c.out = {}; }, {"out is null"}, 161001},
      {[](auto& c) { c.transpose_x1 = true; }, {"transposeX1 is true", "false"}},
      {[](auto& c) { c.transpose_x2 = false; }, {"transposeX2 is false", "true"}},
      {[](auto& c) { c.level0_size = 256; }, {"level0GroupSize is 256", "512"}},
      {[](auto& c) { c.level1_size = 0; }, {"level1GroupSize is 0", "32"}},
      {[](auto& c) {
         c.x1 = {ACL_UINT8, {2, 48}};
       },
       {"x1 has dtype UINT8", "FLOAT4_E2M1"}},
      {[](auto& c) {
         c.x1 = {ACL_FLOAT4_E2M1, {0, 96}};
       },
       {"x1 is empty"}},
      {[](auto& c) {
         c.x1 = {ACL_FLOAT4_E2M1, {2, 95}};
       },
       {"x1 has shape [2, 95]", "multiple of 2"}},
      {[](auto& c) {
         c.x1 = {ACL_FLOAT4_E2M1, {1, 2, 96}};
       },
       {"x1 has rank 3"}},
      {[](auto& c) { c.x1 = c.x1.with([](View& v) { v.offset = 1; }); },
       {"x1 has offset 1", "even"}},
      {[](auto& c) {
         c.x2 = {ACL_INT8, {3, 48}};
       },
       {"x2 has format ND", "FRACTAL_NZ", "aclnnNpuFormatCast"}},
      {[](auto& c) { c.x2 = c.x2.with_dtype(ACL_INT4); }, {"x2 has dtype INT4"}},
      {[](auto& c) {
         c.x2 = Placed::nz(Data(ACL_INT8, {0, 48}), 32);
       },
       {"x2 is empty"}},
      {[](auto& c) {
         c.x2 = Placed::nz(Data(ACL_INT8, {3, 96}), 32);
       },
       {"x2 has shape [3, 96]", "[3, 48]"}},
      {[](auto& c) {
         c.x2 = Placed::nz(Data(ACL_FLOAT4_E2M1, {3, 96}), 16);
       },
       {"x2 has tiles 16 values wide", "[2, 1, 16, 64]"}},
      {[](auto& c) {
         c.x2 = Placed::nz(Data(ACL_INT8, {48, 3}), 32).transposed();
       },
       {"x2", "strides [1, 3]", "not implemented"},
       ACLNN_ERR_INNER_FIND_KERNEL_ERROR},
      {[](auto& c) {
         c.x1_level0 = {ACL_FLOAT16, {2, 1}};
       },
       {"x1Level0Scale has dtype FLOAT16", "FLOAT"}},
      {[](auto& c) {
         c.x2_level0 = {ACL_FLOAT, {3, 1}};
       },
       {"x2Level0Scale has shape [3, 1]", "[1, 3]"}},
      {[](auto& c) { std::swap(c.x2_level0, c.x1_level1); },
       {"x2Level0Scale has dtype FLOAT8_E8M0"}},
      {[](auto& c) {
         c.x1_level1 = {ACL_FLOAT8_E8M0, {2, 3}};
       },
       {"x1Level1Scale has shape [2, 3]", "[2, 2, 2]"}},
      {[](auto& c) {
         c.x2_level1 = {ACL_FLOAT8_E8M0, {3, 0, 2}};
       },
       {"x2Level1Scale has shape [3, 0, 2]"}},
      {[](auto& c) { c.x2_level1 = c.x2_level1.with_format(ACL_FORMAT_FRACTAL_NZ); },
       {"x2Level1Scale has format"}},
      {[](auto& c) {
         c.bias = {ACL_FLOAT, {4}};
       },
       {"optionalBias has shape [4]", "[3]"}},
      {[](auto& c) {
         c.out = {ACL_FLOAT, {2, 3}};
       },
       {"out has dtype FLOAT", "FLOAT16 or BFLOAT16"}},
      {[](auto& c) {
         c.out = {ACL_BF16, {3, 2}};
       },
       {"out has shape [3, 2]", "[2, 3]"}},
  });
}

CHIP_VIOLATIONS(dual_level, list) {
  add<DualLevelCall>(list, "950", {},
                     {
                         {"x1",
                          [](auto& c) {
                            c.x1 = gapped(ACL_FLOAT4_E2M1, {2, 96});
                          }},
                         {"x1Level0Scale",
                          [](auto& c) {
                            c.x1_level0 = gapped(ACL_FLOAT, {2, 1});
                          }},
                         {"x2Level0Scale",
                          [](auto& c) {
                            c.x2_level0 = gapped(ACL_FLOAT, {1, 3});
                          }},
                         {"x1Level1Scale",
                          [](auto& c) {
                            c.x1_level1 = gapped(ACL_FLOAT8_E8M0, {2, 2, 2});
                          }},
                         {"x2Level1Scale",
                          [](auto& c) {
                            c.x2_level1 = gapped(ACL_FLOAT8_E8M0, {3, 2, 2});
                          }},
                         {"optionalBias", [](auto& c) { c.bias = gapped(ACL_FLOAT, {3}); }},
                     });
}

}  // namespace
