#include "support/matmuls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Workspace);

void expect_bounded_workspace(Matmul& matmul, int64_t m, int64_t n, int64_t k, int threads) {
  foothill::check(foothillSetNumThreads(threads));
  const Outcome outcome = matmul.plan(m, n, k);
  ASSERT_TRUE(succeeded(outcome));
  ASSERT_LT(outcome.workspace, threads * (uint64_t{8} << 20))
      << outcome.kernel << " at M, N, K = " << m << ", " << n << ", " << k;
}

TEST_P(Workspace, OfEveryMatmulIsUnder8MiBAThread) {
  for (const MatmulKind& kind : all_matmul_kinds()) {
    SCOPED_TRACE(kind.name());
    Random choices(1);
    Matmul matmul = Matmul::of_any_size(kind, choices);
    // The deepest sweep, with the most rows that each walk takes.
    for (const int64_t m : {16, 32, 264}) expect_bounded_workspace(matmul, m, 8192, 32768, 1);
    for_seeds(40, [&](Random& random) {
      const auto up_to = [&](int64_t bits) {
        return random.between(1, int64_t{1} << random.between(0, bits));
      };
      const int64_t m = up_to(14), n = random.pick({64, 64, 2}) * up_to(10),
                    k = 64 * random.between(1, random.pick({512, 512, 8192}));
      expect_bounded_workspace(matmul, m, n, k, random.pick({1, 1, 3}));
    });
  }
  foothill::check(foothillSetNumThreads(0));
}

}  // namespace
