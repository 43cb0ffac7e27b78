#include "support/calls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Linear);

std::vector<Sum> linear_sums(const Data& x, const Data& weight, const Data& bias) {
  const Data by_k = weight.transposed();
  std::vector<Sum> sums = reference::matmul(x.values(), x.shape, by_k.values(), by_k.shape);
  for (int64_t i = 0; bias && i < std::ssize(sums); ++i) sums[i].add(bias.cyclic(i));
  return sums;
}

TEST_P(Linear, MatchesTheReferenceInAnyLayout) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = random.pick({ACL_BF16, ACL_FLOAT16});
    // Beyond 2048, K takes several cells.
    const bool deep = random.one_in(4);
    const int64_t n = random.size(140, 64), k = random.size(deep ? 4400 : 200);
    Shape shape{random.size(deep ? 8 : 70), k};
    if (!deep && random.one_in(4)) shape.insert(shape.begin(), 2);
    const Data x = random.activations(type, shape), weight = random.activations(type, {n, k}, 0.02);
    const Data bias =
        random.one_in(2) ? random.activations(random.pick({type, ACL_FLOAT}), {n}) : Data();
    shape.back() = n;
    const Placed out = Placed::anyhow(Data(random.pick({type, ACL_FLOAT}), shape), random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillLinear), Placed::anyhow(x, random),
                               Placed::anyhow(weight, random), Placed::anyhow(bias, random), out)));
    EXPECT_TRUE(near_sums(out.read(), linear_sums(x, weight, bias),
                          (static_cast<double>(k) / 8 + 80) * 0x1p-24));
    EXPECT_TRUE(out.rest_is_untouched());
  });
}

TEST_P(Linear, ReadsAFewRowsWeightInPlaceWhateverTheThreadCount) {
  Random random(1);
  for (const aclDataType type : {ACL_BF16, ACL_FLOAT16}) {
    const Placed x = random.activations(type, {19, 1100}),
                 weight = random.activations(type, {200, 1100}, 0.02), out(ACL_FLOAT, {19, 200});
    const bool pairs = type == ACL_BF16 && GetParam() == "avx512_bf16";
    const std::string kernel = GetParam() == "portable" ? "/f32/wide_panels"
                               : pairs                  ? "/bf16/wide_direct"
                                                        : "/f32/wide_direct";
    expect_same_for_any_thread_count([&] {
      EXPECT_EQ(call(FOOTHILL_OP(foothillLinear), x, weight, nullptr, out).kernel,
                GetParam() + kernel);
      return out.bytes();
    });
  }
}

TEST_P(Linear, ANanStaysInItsRowOrColumn) {
  const Data x(ACL_BF16, {2, 3}, {1, 2, 3, NAN, 0, 0}),
      weight(ACL_BF16, {3, 3}, {1, 1, 1, 0, NAN, 0, -2, 0.5, 4});
  const Placed out(ACL_BF16, {2, 3});
  ASSERT_TRUE(
      succeeded(call(FOOTHILL_OP(foothillLinear), Placed(x), Placed(weight), nullptr, out)));
  EXPECT_TRUE(same_codes(out.read(), Data(ACL_BF16, {2, 3}, {6, NAN, 11, NAN, NAN, NAN})));
}

struct LinearCall {
  Placed x{ACL_BF16, {2, 8}}, weight{ACL_BF16, {3, 8}}, bias{ACL_FLOAT, {3}}, out{ACL_BF16, {2, 3}};

  Outcome run() const { return call(FOOTHILL_OP(foothillLinear), x, weight, bias, out); }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST(LinearArguments, AreRefusedByName) {
  expect_refusals<LinearCall>({
      {[](auto& c) {
         c.x = Placed(ACL_FLOAT, {2, 8});
       },
       {"x", "BFLOAT16"}},
      {[](auto& c) { c.x = Placed(ACL_BF16, {8}); }, {"x", "[8]"}},
      {[](auto& c) {
         c.x = Placed(ACL_BF16, {0, 8});
       },
       {"x", "[0, 8]"}},
      {[](auto& c) {
         c.weight = Placed(ACL_FLOAT16, {3, 8});
       },
       {"weight", "BFLOAT16"}},
      {[](auto& c) {
         c.weight = Placed(ACL_BF16, {8, 3});
       },
       {"weight", "[N, K]"}},
      {[](auto& c) {
         c.weight = Placed::nz(Data(ACL_BF16, {3, 8}), 16);
       },
       {"weight", "ND"}},
      {[](auto& c) { c.bias = Placed(ACL_FLOAT, {8}); }, {"biasOptional", "[3]"}},
      {[](auto& c) {
         c.out = Placed(ACL_BF16, {3, 2});
       },
       {"out", "[2, 3]"}},
      {[](auto& c) { c.weight = Placed(); }, {"weight"}, ACLNN_ERR_PARAM_NULLPTR},
  });
}

}  // namespace
