// The kernels that sweep a weight take only whole cells, which random shapes rarely are.
#include <bit>
#include <cmath>

#include "kernels/hosts.h"
#include "support/calls.h"
#include "support/matmuls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Sweeps);

// Rows that are dense, with or without gaps between them, and that may start anywhere in a line.
Placed in_rows(const Data& data, Random& random) {
  if (!data) return {};
  Shape strides = foothill::row_major_strides(data.shape);
  if (random.one_in(2)) strides[0] += 2 * random.between(1, 40);
  return Placed::strided(data, strides, 2 * random.between(0, 40), random.one_in(3));
}

// Mostly a few cells, but sometimes more than one span, or enough to sweep all but a ragged one.
int64_t swept_width(Random& random) {
  if (random.one_in(6)) return 512 + 8 * random.between(1, 7);
  return random.one_in(8) ? 2112 : 64 * random.between(1, 5);
}

// For operands that `path` takes: if the tier offers it for m rows, that or another sweep ran.
void expect_sweep(const std::string& path, int64_t m, const Outcome& outcome) {
  ASSERT_TRUE(succeeded(outcome));
  for (const Offer& offer : offers_of(outcome.kernel.substr(0, outcome.kernel.find('/')))) {
    if (offer.path != path) continue;
    EXPECT_TRUE(!offer.takes(m) || outcome.kernel.ends_with("sweep"))
        << outcome.kernel << ", " << m;
    return;
  }
}

void tune_for_any_host(Random& random) {
  foothill::check(
      foothillSetTuning(fh::hosts()[random.between(0, std::ssize(fh::hosts()) - 1)].name));
}

TEST_P(Sweeps, Of16BitRowsMatchTheReference) {
  for_seeds(90, [&](Random& random) {
    tune_for_any_host(random);
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16, ACL_BF16});
    const int64_t m = random.between(1, 16), n = swept_width(random),
                  k = 32 * random.between(1, n > 999 ? 3 : 9);
    const int64_t group_size = 32 * random.between(0, k / 32 - 1);
    const Shape table{group_size == 0 ? 1 : (k + group_size - 1) / group_size, n};
    const Data weight = random.any_codes(random.one_in(5) ? ACL_FLOAT4_E2M1 : ACL_INT4, {k, n}),
               scale = random.uniform(type, table, -0.1, 0.2);
    Data x = random.activations(type, {m, k}), offset;
    // As wide a range as a SwiGLU's, which no one power of two can carry.
    for (int64_t i = random.one_in(3) ? 0 : m * k; i < m * k; ++i)
      x.codes[i] =
          reference::cast(type, std::ldexp(x[i], -static_cast<int>(random.between(0, 14))));
    if (random.one_in(5))
      x.codes[random.between(0, m * k - 1)] = reference::cast(type, random.pick({INFINITY, NAN}));
    if (!random.one_in(3)) {
      // Some cells have no offset, and others only one.
      offset = random.one_in(2) ? Data(type, table) : random.uniform(type, table, -14, 14);
      for (int i = 0; i < 3; ++i)
        offset.codes[random.between(0, offset.count() - 1)] = reference::cast(type, 2.5);
    }
    const uint64_t seed = random.bits();
    Random same(seed), again(seed);
    const WeightQuantCall matmul{
        .x = in_rows(x, random),
        .weight = random.one_in(3) ? Placed::nz(weight, 64) : in_rows(weight, random),
        .scale = in_rows(scale, same),
        .offset = in_rows(offset, again),
        .group_size = static_cast<int>(group_size),
        .y = Placed::anyhow(Data(type, {m, n}), random)};
    const Outcome outcome = matmul.run();
    ASSERT_TRUE(succeeded(outcome));
    // Above 8 rows, panels may come first.
    if (weight.type == ACL_INT4 && m <= 8) {
      for (const char* path : {"int16/sweep", "f32/sweep"}) expect_sweep(path, m, outcome);
    }
    const std::vector<double> values =
        reference::dequantize_weight(weight, scale, offset, group_size);
    EXPECT_TRUE(near_sums(matmul.y.read(),
                          reference::matmul(x.values(), x.shape, values, weight.shape), 4e-6));
    EXPECT_TRUE(matmul.y.rest_is_untouched());
  });
}

TEST_P(Sweeps, GiveZeroForWeightsThatTheirOffsetCancels) {
  Random random(1);
  for (const aclDataType type : {ACL_FLOAT16, ACL_BF16}) {
    const WeightQuantCall matmul{.x = random.activations(type, {2, 96}, 100),
                                 .weight = Data(ACL_INT4, {96, 64}, {3, -6}),
                                 .scale = Data(type, {3, 64}, {1000}),
                                 .offset = Data(type, {3, 64}, {-3, 6}),
                                 .y = {type, {2, 64}}};
    ASSERT_TRUE(succeeded(matmul.run()));
    EXPECT_EQ(matmul.y.read().values(), std::vector<double>(128));
  }
}

// A block's integers are at their largest, and every place in a word meets both extreme codes.
TEST_P(Sweeps, Of16BitRowsHoldTheLargestSums) {
  const Data weight(ACL_INT4, {32, 64}, {-8, -8, -8, -8, 7, 7, 7, 7});
  for (const double x : {255, -255}) {
    const WeightQuantCall matmul{.x = Data(ACL_BF16, {1, 32}, {x}),
                                 .weight = weight,
                                 .scale = Data(ACL_BF16, {1, 64}, {1}),
                                 .group_size = 0,
                                 .y = {ACL_BF16, {1, 64}}};
    ASSERT_TRUE(succeeded(matmul.run()));
    const double low = 32 * -8 * x, high = 32 * 7 * x;
    EXPECT_EQ(matmul.y.read().values(),
              Data(ACL_BF16, {1, 64}, {low, low, low, low, high, high, high, high}).values());
  }
}

// Large enough to be fetched across pages or in streams, and for the other walks in long reads.
TEST_P(Sweeps, AndOtherWalksOfALongWeightMatchTheReferenceUnderEveryTuning) {
  using enum ExpertForm;
  constexpr int64_t kM = 3, kN = 320, kK = 768;
  Random random(1);
  foothill::check(foothillSetNumThreads(1));
  for (const ExpertForm form : {kW4A16, kW8A8, kW4A8, kMxFp4}) {
    const Experts expert(random, form, 1, kM, kN, kK);
    const std::vector<Sum> expected = expert.product({kM});
    for (const int layout : {0, 1, 2, 3}) {
      const MatmulKind kind{form, MatmulKind::kDense, layout >= 2, layout % 2 == 1};
      Matmul matmul(kind, expert);
      for (const fh::Host& host : fh::hosts()) {
        foothill::check(foothillSetTuning(host.name));
        ASSERT_TRUE(succeeded(matmul.run(expert.x, expert.token_scale)));
        EXPECT_TRUE(near_sums(matmul.out.read(), expected, 4e-6))
            << kind.name() << ", " << host.name;
      }
    }
  }
  foothill::check(foothillSetNumThreads(0));
}

QuantMatmulCall mx_sweep_call(const Data& x, const Data& x_scale, const Data& rows,
                              const Data& scale, Random& random, bool tiled = false) {
  return {.x1 = in_rows(x, random),
          .x2 = tiled ? Placed::nz(rows, 64) : in_rows(rows, random),
          .x1_scale = Placed::anyhow(x_scale, random),
          .x2_scale = in_rows(scale, random),
          .out = Placed::anyhow(Data(ACL_FLOAT, {x.size(0), rows.size(0)}), random),
          .transpose_x2 = true};
}

TEST_P(Sweeps, OfMxfp4MatchTheReferenceOverTheWholeExponentRange) {
  for_seeds(60, [&](Random& random) {
    tune_for_any_host(random);
    const int64_t m = random.between(1, random.one_in(3) ? 16 : 4), n = swept_width(random),
                  k = 256 * random.between(1, n > 999 ? 1 : 4), blocks = k / 32;
    const Data x = random.any_codes(ACL_FLOAT4_E2M1, {m, k}),
               rows = random.any_codes(ACL_FLOAT4_E2M1, {n, k});
    Data x_scale(ACL_FLOAT8_E8M0, {m, blocks / 2, 2}), scale(ACL_FLOAT8_E8M0, {n, blocks / 2, 2});
    // The two sides' exponents cancel, to within a few.
    const int64_t middle = random.pick({127, 127, 2, 252, -1});
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t exponent = middle >= 0 ? middle
                               : block < 2 ? 2 + 250 * block
                                           : random.between(2, 252);
      for (int64_t i = block; i < x_scale.count(); i += blocks)
        x_scale.codes[i] = exponent + random.between(-2, 2);
      for (int64_t i = block; i < scale.count(); i += blocks)
        scale.codes[i] = 254 - exponent + random.between(-2, 2);
    }
    scale.codes[random.between(0, scale.count() - 1)] = 255;
    if (m > 1) x_scale.codes[random.between(0, x_scale.count() - 1)] = 255;

    const bool tiled = random.one_in(2);
    const QuantMatmulCall matmul = mx_sweep_call(x, x_scale, rows, scale, random, tiled);
    expect_sweep(tiled ? "fp4/strip_sweep" : "fp4/sweep", m, matmul.run());
    const Data weight =
        Data(ACL_DOUBLE, rows.shape, reference::dequantize_mx(rows, scale)).transposed();
    EXPECT_TRUE(near_sums(matmul.out.read(),
                          reference::matmul(reference::dequantize_mx(x, x_scale), x.shape,
                                            weight.values(), weight.shape),
                          2e-6));
    EXPECT_TRUE(matmul.out.rest_is_untouched());
  });
}

QuantMatmulCall w4a8_sweep_call(const Experts& expert, Random& random) {
  const auto only = [](Data data) {
    data.shape.erase(data.shape.begin());
    return data;
  };
  return {.x1 = in_rows(expert.x, random),
          .x2 = Placed::nz(only(expert.weight), 64),
          .x1_scale = expert.token_scale,
          .x2_scale = only(expert.scale),
          .out = {expert.out_type, {expert.x.size(0), expert.weight.size(-1)}},
          .y_offset = only(expert.bias)};
}

QuantMatmulCall w8a8_sweep_call(const Data& x, const Data& weight, Random& random) {
  return {.x1 = in_rows(x, random),
          .x2 = Placed::nz(weight, 32),
          .x1_scale = {},
          .x2_scale = Data(ACL_FLOAT, {1}, {1}),
          .out = Placed::anyhow(Data(ACL_INT32, {x.size(0), weight.size(1)}), random)};
}

TEST_P(Sweeps, OfW8A8AreExact) {
  for_seeds(30, [&](Random& random) {
    tune_for_any_host(random);
    const int64_t n = swept_width(random),
                  m = random.between(1, n > 999 ? 3 : random.pick({8, 32})),
                  k = 32 * random.between(1, n > 999 ? 2 : 6);
    const Data x = random.any_codes(ACL_INT8, {m, k}), weight = random.any_codes(ACL_INT8, {k, n});
    const QuantMatmulCall matmul = w8a8_sweep_call(x, weight, random);
    // The matrix unit comes first from 17 rows on.
    const Outcome outcome = matmul.run();
    ASSERT_TRUE(succeeded(outcome));
    if (m <= 16) expect_sweep(GetParam() == "avx2" ? "int8/pair_sweep" : "int8/sweep", m, outcome);
    EXPECT_TRUE(rounds_sums(matmul.out.read(),
                            reference::matmul(x.values(), x.shape, weight.values(), weight.shape),
                            0));
    EXPECT_TRUE(matmul.out.rest_is_untouched());
  });
}

TEST_P(Sweeps, OfW4A8MatchTheReference) {
  for_seeds(30, [](Random& random) {
    tune_for_any_host(random);
    const int64_t n = swept_width(random), m = random.between(1, random.pick({4, 17, 35}));
    const Experts expert(random, ExpertForm::kW4A8, 1, m, n,
                         32 * random.between(1, n > 999 ? 2 : 8));
    const QuantMatmulCall matmul = w4a8_sweep_call(expert, random);
    const Outcome outcome = matmul.run();
    ASSERT_TRUE(succeeded(outcome));
    // With more rows, short groups go to the panels.
    if (m <= 4) expect_sweep("w4a8/sweep", m, outcome);
    EXPECT_TRUE(near_sums(matmul.out.read(), expert.product({m}), 4e-6));
  });
}

TEST_P(Sweeps, OfStripsHoldTheLargestSums) {
  constexpr int64_t kDepth = 32768;
  Random random(1);
  const QuantMatmulCall bytes = w8a8_sweep_call(Data(ACL_INT8, {1, kDepth}, {-128}),
                                                Data(ACL_INT8, {kDepth, 64}, {127, -128}), random);
  expect_sweep("int8/sweep", 1, bytes.run());
  EXPECT_EQ(bytes.out.read().values(),
            Data(ACL_INT32, {1, 64}, {-128 * 127 * kDepth, 128 * 128 * kDepth}).values());

  const QuantMatmulCall matmul{
      .x1 = Data(ACL_INT8, {1, kDepth}, {-128}),
      .x2 = Placed::nz(Data(ACL_INT4, {kDepth, 64}, {7, 7, -8, -8}), 64),
      .x1_scale = Data(ACL_FLOAT, {1}, {1}),
      .x2_scale = Data(ACL_INT64, {64}, {std::bit_cast<uint32_t>(1.0F / kDepth)}),
      .out = {ACL_FLOAT16, {1, 64}},
      .y_offset = Data(ACL_FLOAT, {64})};
  expect_sweep("w4a8/sweep", 1, matmul.run());
  EXPECT_EQ(matmul.out.read().values(),
            Data(ACL_FLOAT16, {1, 64}, {-136 * 7, -136 * 7, 136 * 8, 136 * 8}).values());
}

TEST_P(Sweeps, GiveTheSameBitsOnAnyThreads) {
  Random random(1);
  constexpr int64_t kN = 704, kK = 512;
  const auto expect_same = [](const auto& matmul, const Placed& out) {
    expect_same_for_any_thread_count([&] {
      EXPECT_TRUE(succeeded(matmul.run()));
      return out.bytes();
    });
  };
  for (const aclDataType type : {ACL_FLOAT16, ACL_BF16}) {
    const WeightQuantCall matmul{.x = random.activations(type, {2, kK}),
                                 .weight = random.any_codes(ACL_INT4, {kK, kN}),
                                 .scale = random.uniform(type, {kK / 32, kN}, 0.1, 1),
                                 .y = {type, {2, kN}}};
    expect_same(matmul, matmul.y);
  }
  const auto exponents = [&](int64_t rows) {
    return random.codes_between(ACL_FLOAT8_E8M0, {rows, kK / 64, 2}, 110, 140);
  };
  const QuantMatmulCall mx =
      mx_sweep_call(random.any_codes(ACL_FLOAT4_E2M1, {2, kK}), exponents(2),
                    random.any_codes(ACL_FLOAT4_E2M1, {kN, kK}), exponents(kN), random);
  expect_same(mx, mx.out);
  const QuantMatmulCall w4a8 =
      w4a8_sweep_call(Experts(random, ExpertForm::kW4A8, 1, 20, kN, 128), random);
  expect_same(w4a8, w4a8.out);
}

}  // namespace
