// Q4_0 and Q8_0 weights, multiplied in the way of ggml's CANN back end.
#include "support/calls.h"

namespace {

using namespace support;

struct GgmlCase {
  int64_t m, n, k;
  int64_t weights = 1, inputs_each = 1;
};

// ggml states one number for the storage: the view's span, without the offset.
std::shared_ptr<aclTensor> ggml_view(const foothill::Tensor& pool, int64_t byte, aclDataType type,
                                     const Shape& shape, const Shape& strides, int64_t offset = 0) {
  const int64_t span = 1 + (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1];
  return {aclCreateTensor(shape.data(), 2, type, strides.data(), offset, ACL_FORMAT_ND, &span, 1,
                          static_cast<uint8_t*>(pool.data()) + byte),
          aclDestroyTensor};
}

// One stream and one workspace, used again and again with no synchronization between.
class GgmlQueue {
 public:
  template <typename First, typename... Arguments>
  void add(First first, SecondPhase second, const Arguments&... arguments) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    foothill::check(first(arguments..., &bytes, &executor));
    if (bytes > capacity_) {
      capacity_ = bytes;
      workspaces_.emplace_back(ACL_UINT8, Shape{static_cast<int64_t>(bytes)});
    }
    foothill::check(
        second(bytes > 0 ? workspaces_.back().data() : nullptr, bytes, executor, stream));
  }

  foothill::Stream stream;

 private:
  std::vector<foothill::Tensor> workspaces_;
  uint64_t capacity_ = 0;
};

void check_ggml(const GgmlCase& sizes, aclDataType type) {
  // Its tensors lie inside large allocations, and N goes in runs that A2 can take.
  constexpr int64_t kLead = 128, kRun = 65535;
  const auto [m, n, k, weights, inputs_each] = sizes;
  const int64_t blocks = k / 32, inputs = weights * inputs_each;
  Random random(n);
  const Data codes = random.any_codes(type, {weights, n, k});
  const Data scales = random.uniform(ACL_FLOAT16, {weights, n, blocks}, -0.02, 0.02);
  const Data x = random.uniform(ACL_FLOAT16, {inputs, m, k}, -1, 1);

  const int64_t code_bytes = n * k * reference::bits_of(type) / 8;
  std::vector<uint8_t> stored(kLead);
  for (const Data* part : {&codes, &scales}) {
    const std::vector<uint8_t> bytes = Placed(*part).bytes();
    stored.insert(stored.end(), bytes.begin(), bytes.end());
  }
  const std::vector<double> values = x.values();
  GgmlQueue queue;
  const foothill::Tensor weight(ACL_UINT8, {std::ssize(stored)}, stored);
  const foothill::Tensor wide(ACL_FLOAT, x.shape, std::vector<float>(values.begin(), values.end()));
  const foothill::Tensor half(ACL_FLOAT16, x.shape), y(ACL_FLOAT16, {inputs, m, n});

  queue.add(FOOTHILL_OP(aclnnCast), wide, ACL_FLOAT16, half);
  for (int64_t input = 0; input < inputs; ++input) {
    const int64_t own = input / inputs_each;
    for (int64_t first = 0; first < n; first += kRun) {
      const int64_t run = std::min(kRun, n - first);
      queue.add(
          FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2),
          ggml_view(half, input * m * k * 2, ACL_FLOAT16, {m, k}, {k, 1}).get(),
          ggml_view(weight, kLead + own * code_bytes, type, {k, run}, {1, k}, first * k).get(),
          ggml_view(weight, kLead + weights * code_bytes + own * n * blocks * 2, ACL_FLOAT16,
                    {blocks, run}, {1, blocks}, first * blocks)
              .get(),
          nullptr, nullptr, nullptr, nullptr, blocks > 1 ? 32 : 0,
          ggml_view(y, input * m * n * 2, ACL_FLOAT16, {m, run}, {n, 1}, first).get());
    }
  }
  queue.stream.synchronize();

  std::vector<double> real = codes.values();
  const std::vector<double> factors = scales.values();
  for (size_t i = 0; i < real.size(); ++i) real[i] *= factors[i / 32];
  std::vector<Sum> expected;
  for (int64_t row = 0; row < inputs * m; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      Sum& sum = expected.emplace_back();
      for (int64_t i = 0; i < k; ++i)
        sum.add(values[row * k + i] * real[(row / m / inputs_each * n + column) * k + i]);
    }
  }
  const Data result = from_bytes(ACL_FLOAT16, {inputs, m, n}, y.download<uint8_t>());
  EXPECT_TRUE(near_sums(result, expected, 4 * static_cast<double>(blocks + 20) * 0x1p-24))
      << m << " x " << n << " x " << k;
}

class Ggml : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { ASSERT_EQ(foothillSetCheck(true) | foothillSetSoc(GetParam()), 0); }
  void TearDown() override { foothillSetCheck(false), foothillSetSoc(nullptr); }
};

TEST_P(Ggml, ItsCallsPassAndAreRight) {
  const GgmlCase cases[] = {{1, 16, 256}, {9, 16, 256}, {1, 1, 256},     {3, 1, 32},
                            {4, 17, 32},  {16, 33, 96}, {64, 256, 1024}, {2, 16, 256, 6, 4}};
  for (const GgmlCase& sizes : cases) {
    for (const aclDataType type : {ACL_INT4, ACL_INT8}) check_ggml(sizes, type);
  }
}

TEST_P(Ggml, AVocabularyGoesInRuns) {
  // A2 refuses the strided y that several rows need.
  const bool is_a2 = std::string_view(GetParam()) == "a2";
  for (const aclDataType type : {ACL_INT4, ACL_INT8})
    check_ggml(is_a2 ? GgmlCase{1, 65536, 64} : GgmlCase{2, 151'936, 32}, type);
}

INSTANTIATE_TEST_SUITE_P(, Ggml, testing::Values("a2", "950"));

}  // namespace
