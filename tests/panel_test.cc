// The kernels for many rows, which the random shapes of the operators' tests rarely have.
#include <bit>

#include "support/calls.h"
#include "support/matmuls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Panels);

TEST_P(Panels, OfBytesAndNibblesMatchTheReferenceInEveryLayout) {
  for_seeds(12, [](Random& random) {
    using enum ExpertForm;
    for (const ExpertForm form : {kRaw, kW4A4, kW4A8, kMxFp4}) {
      const int64_t m = random.between(17, 70), n = 8 * random.between(1, 12),
                    k = random.one_in(2) ? 32 * random.between(1, 20) : 8 * random.between(1, 80);
      const Experts expert(random, form, 1, m, n, k);
      const MatmulKind kind{form, MatmulKind::kDense, random.one_in(2), random.one_in(2)};
      SCOPED_TRACE(kind.name());
      Matmul matmul(kind, expert);
      ASSERT_TRUE(succeeded(matmul.run(expert.x, expert.token_scale)));
      EXPECT_TRUE(near_sums(matmul.out.read(), expert.product({m}), form == kRaw ? 0 : 4e-6));
    }
  });
}

// Bytes and codes are at both their ends, and only the last group's scale differs.
TEST_P(Panels, OfW4A8HoldTheLargestSums) {
  constexpr int64_t kM = 34, kDepth = 1536, kGroups = 2;
  Data x(ACL_INT8, {kM, kDepth}, {-128}),
      scale(ACL_INT64, {kGroups, 64}, {std::bit_cast<uint32_t>(0x1p-10F)});
  std::fill_n(x.codes.begin(), kDepth, 127);
  std::fill_n(scale.codes.begin() + 64, 64, std::bit_cast<uint32_t>(0x1p-9F));
  const QuantMatmulCall matmul{.x1 = x,
                               .x2 = Data(ACL_INT4, {kDepth, 64}, {7, -8}),
                               .x1_scale = Data(ACL_FLOAT, {kM}, {1}),
                               .x2_scale = scale,
                               .out = {ACL_FLOAT16, {kM, 64}},
                               .y_offset = Data(ACL_FLOAT, {64})};
  const Outcome outcome = matmul.run();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(outcome.kernel.ends_with("w4a8/panels"));
  constexpr double kScales = 768 * 0x1p-10 + 768 * 0x1p-9;
  std::vector<double> expected =
      Data(ACL_FLOAT16, {1, 64}, {119 * 7 * kScales, 119 * -8 * kScales}).values();
  for (const double value :
       Data(ACL_FLOAT16, {kM - 1, 64}, {-136 * 7 * kScales, 136 * 8 * kScales}).values())
    expected.push_back(value);
  EXPECT_EQ(matmul.out.read().values(), expected);
}

}  // namespace
