// Chains of operators, as a model calls them.
#include "support/calls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Layer);

using Chain = std::function<Data(const Data& x)>;

Chain dual_level_chain(const Data& weight) {
  const DualLevelQuantCall w = DualLevelQuantCall::of(weight);
  EXPECT_TRUE(succeeded(w.run()));
  return [=](const Data& x) {
    const DualLevelQuantCall a = DualLevelQuantCall::of(x);
    const DualLevelCall matmul{a.y,      Placed::nz(w.y.read(), 64),
                               a.level0, w.level0.transposed(),
                               a.level1, w.level1,
                               {},       {ACL_BF16, {x.size(0), weight.size(0)}}};
    EXPECT_TRUE(succeeded(a.run()) && succeeded(matmul.run()));
    return matmul.out.read();
  };
}

Chain mx_chain(const Data& weight, aclDataType type) {
  const auto quantized = [=](const Data& x) {
    MxQuantCall c{.x = x,
                  .dst_type = type,
                  .y = {type, x.shape},
                  .scale = {ACL_FLOAT8_E8M0, {x.size(0), (x.size(1) + 63) / 64, 2}}};
    EXPECT_TRUE(succeeded(c.run()));
    return c;
  };
  return [=, w = quantized(weight)](const Data& x) {
    const MxQuantCall a = quantized(x);
    const QuantMatmulCall matmul{.x1 = a.y,
                                 .x2 = w.y,
                                 .x1_scale = a.scale,
                                 .x2_scale = w.scale,
                                 .out = {ACL_BF16, {x.size(0), weight.size(0)}},
                                 .transpose_x2 = true};
    EXPECT_TRUE(succeeded(matmul.run()));
    return matmul.out.read();
  };
}

DynamicQuantCall per_row(const Data& x, aclDataType type) {
  DynamicQuantCall c{x, {}, {}, type, {type, x.shape}, {ACL_FLOAT, {x.size(0)}}};
  EXPECT_TRUE(succeeded(c.run()));
  return c;
}

Chain int8_chain(const Data& weight) {
  return [=, w = per_row(weight, ACL_INT8)](const Data& x) {
    const DynamicQuantCall a = per_row(x, ACL_INT8);
    const QuantMatmulCall matmul{
        a.y, w.y.transposed(), a.scale, w.scale, {}, {ACL_BF16, {x.size(0), weight.size(0)}}};
    EXPECT_TRUE(succeeded(matmul.run()));
    return matmul.out.read();
  };
}

Chain int4_chain(const Data& weight) {
  return [=, w = per_row(weight, ACL_INT4)](const Data& x) {
    const WeightQuantCall matmul{x,
                                 w.y.transposed(),
                                 cast_to(ACL_BF16, w.scale.read()),
                                 {},
                                 {},
                                 {},
                                 {},
                                 0,
                                 {ACL_BF16, {x.size(0), weight.size(0)}}};
    EXPECT_TRUE(succeeded(matmul.run()));
    return matmul.y.read();
  };
}

// Each with the relative error that it must stay under on uniform data.
std::vector<std::pair<Chain, double>> chains_for(const Data& weight) {
  return {{dual_level_chain(weight), 0.2},
          {mx_chain(weight, ACL_FLOAT4_E2M1), 0.25},
          {mx_chain(weight, ACL_FLOAT8_E4M3FN), 0.07},
          {int8_chain(weight), 0.01},
          {int4_chain(weight), 0.1}};
}

TEST_P(Layer, FollowsFloatWhenTheNumberOfBlocksIsOdd) {
  Random random(1);
  for (const int64_t k : {96, 4304}) {
    const Data x = random.uniform(ACL_BF16, {5, k}, -0.8, 0.8),
               weight = random.uniform(ACL_BF16, {20, k}, -0.8, 0.8);
    const std::vector<Sum> exact =
        reference::matmul(x.values(), x.shape, weight.transposed().values(), {k, 20});
    for (const auto& [chain, limit] : chains_for(weight)) {
      const Data y = chain(x);
      double error = 0, norm = 0;
      for (int64_t i = 0; i < y.count(); ++i)
        error += std::pow(y[i] - exact[i].value, 2), norm += std::pow(exact[i].value, 2);
      EXPECT_LT(std::sqrt(error / norm), limit) << k;
    }
  }
}

TEST_P(Layer, RowsOfNanPaddingLeaveTheRealRowsBitsAlone) {
  Random random(1);
  constexpr int64_t kK = 608, kN = 70;
  for (const auto& [chain, limit] : chains_for(random.activations(ACL_BF16, {kN, kK}))) {
    for (const int64_t m : {2, 3, 13}) {
      Data zeros = random.activations(ACL_BF16, {m, kK}), nans = zeros;
      for (int64_t row = 0; row < m; row += 2) {
        std::fill_n(zeros.codes.begin() + row * kK, kK, 0);
        std::fill_n(nans.codes.begin() + row * kK, kK, 0x7FC0);
      }
      const Data with_zeros = chain(zeros), with_nans = chain(nans);
      for (int64_t i = 0; i < m * kN; ++i)
        ASSERT_TRUE(i / kN % 2 == 0 ? std::isnan(with_nans[i])
                                    : with_nans.codes[i] == with_zeros.codes[i])
            << i;
    }
  }
}

// First phases only, so the tensors need no memory.
TEST_P(Layer, TheWorkspaceDoesNotGrowWithTheWeight) {
  ASSERT_EQ(foothillSetNumThreads(2), 0);
  const auto sized = [](aclDataType type, const Shape& shape, aclFormat format = ACL_FORMAT_ND) {
    return Placed(type, {1}).with([&](View& view) {
      view = {type, shape, foothill::row_major_strides(shape), 0, format, {1}};
    });
  };
  for (const int64_t m : {1, 6, 32, 33, 264, 70'000}) {
    for (const int64_t k : {4096, 16384, 65'536, 1 << 20}) {
      constexpr int64_t kN = 1 << 17;
      const Placed y = sized(ACL_BF16, {m, kN});
      std::array<uint64_t, 3> bytes{};
      std::array<aclOpExecutor*, 3> executors{};
      ASSERT_EQ(aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(
                    sized(ACL_BF16, {m, k}), sized(ACL_INT4, {k, kN}), sized(ACL_BF16, {kN}),
                    nullptr, nullptr, nullptr, nullptr, 0, y, bytes.data(), executors.data()),
                0);
      ASSERT_EQ(aclnnQuantMatmulV3GetWorkspaceSize(
                    sized(ACL_INT8, {m, k}), sized(ACL_INT8, {k, kN}), sized(ACL_BF16, {kN}),
                    nullptr, nullptr, false, false, y, &bytes[1], &executors[1]),
                0);
      ASSERT_EQ(aclnnDualLevelQuantMatmulWeightNzGetWorkspaceSize(
                    sized(ACL_FLOAT4_E2M1, {m, k}),
                    sized(ACL_FLOAT4_E2M1, {kN, k}, ACL_FORMAT_FRACTAL_NZ),
                    sized(ACL_FLOAT, {m, k / 512}), sized(ACL_FLOAT, {k / 512, kN}),
                    sized(ACL_FLOAT8_E8M0, {m, k / 64, 2}), sized(ACL_FLOAT8_E8M0, {kN, k / 64, 2}),
                    nullptr, false, true, 512, 32, y, &bytes[2], &executors[2]),
                0);
      EXPECT_LE(std::ranges::max(bytes), 2 * (8U << 20)) << m << " x " << k;
      for (aclOpExecutor* executor : executors) aclDestroyAclOpExecutor(executor);
    }
  }
  ASSERT_EQ(foothillSetNumThreads(0), 0);
}

}  // namespace
