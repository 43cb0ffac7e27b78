#include "support/calls.h"

namespace {

using namespace support;
using foothill::Tensor;

class Checked : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(foothillSetCheck(true), 0); }
  void TearDown() override { ASSERT_EQ(aclrtSynchronizeDevice() | foothillSetCheck(false), 0); }

  static Outcome cast_on(aclrtStream on, aclTensor* from, aclTensor* to) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    const int planned = aclnnCastGetWorkspaceSize(from, ACL_INT8, to, &bytes, &executor);
    Outcome outcome = outcome_of(planned != 0 ? planned : aclnnCast(nullptr, 0, executor, on));
    if (planned == 0 && outcome.status != 0) aclDestroyAclOpExecutor(executor);
    return outcome;
  }
  Outcome cast(aclTensor* from, aclTensor* to) const { return cast_on(stream, from, to); }

  static std::shared_ptr<aclTensor> bytes_at(void* address) {
    const int64_t size = 8;
    return {aclCreateTensor(&size, 1, ACL_INT8, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, address),
            aclDestroyTensor};
  }
  int copy_out(const Tensor& tensor) {
    return aclrtMemcpy(host.data(), host.size(), tensor.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST);
  }

  foothill::Stream stream, other;
  Tensor a{ACL_INT8, {8}, std::vector<int8_t>(8, 1)}, b{ACL_INT8, {8}, std::vector<int8_t>(8, 2)},
      c{ACL_INT8, {8}};
  std::array<int8_t, 16> host{};
};

TEST_F(Checked, ATensorOrCopyPastItsAllocation) {
  EXPECT_TRUE(refused(cast(a, b.view({8}, {1}, 1)), {"aclnnCast: out ends 9 bytes", "8 bytes"}));
  EXPECT_TRUE(refused(cast(a.view({8}, {2}), b), {"self ends 15 bytes"}));
  EXPECT_TRUE(fails(aclrtMemcpy(b.data(), 16, host.data(), 16, ACL_MEMCPY_HOST_TO_DEVICE),
                    ACL_ERROR_INVALID_PARAM, {"aclrtMemcpy: dst ends 16 bytes"}));
  EXPECT_TRUE(fails(aclrtMemcpy2d(host.data(), 4, a.data(), 6, 3, 2, ACL_MEMCPY_DEVICE_TO_HOST),
                    ACL_ERROR_INVALID_PARAM, {"src ends 9 bytes"}));
  EXPECT_TRUE(
      fails(aclrtMemset(b.data(), 9, 0, 9), ACL_ERROR_INVALID_PARAM, {"devPtr ends 9 bytes"}));
  EXPECT_EQ(b.download<int8_t>(), std::vector<int8_t>(8, 2));

  // Tiles need their padding too.
  const Tensor unpadded(ACL_INT8, {2, 4}, ACL_FORMAT_FRACTAL_NZ, {8});
  EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnNpuFormatCast), a.view({2, 4}, {4, 1}), unpadded),
                      {"dstTensor ends 512 bytes"}));
}

TEST_F(Checked, HostMemoryUnlessItIsRegistered) {
  void* pinned = nullptr;
  ASSERT_EQ(aclrtMallocHost(&pinned, 8), 0);
  EXPECT_TRUE(refused(cast(bytes_at(pinned).get(), b), {"self is at", "aclrtMallocHost"}));
  EXPECT_TRUE(refused(cast(a, bytes_at(host.data()).get()),
                      {"out is at", "not device memory", "foothillRegisterMemory"}));
  EXPECT_TRUE(fails(aclrtMemcpyAsync(host.data(), 8, pinned, 8, ACL_MEMCPY_HOST_TO_DEVICE, stream),
                    ACL_ERROR_INVALID_PARAM, {"dst is at"}));
  ASSERT_EQ(foothillRegisterMemory(host.data(), host.size()), 0);
  EXPECT_TRUE(fails(foothillRegisterMemory(&host[4], 64), 161002, {"overlap"}));
  EXPECT_TRUE(succeeded(cast(a, bytes_at(&host[8]).get())));
  ASSERT_EQ(foothillUnregisterMemory(host.data()), 0);
  EXPECT_TRUE(refused(cast(a, bytes_at(host.data()).get()), {"not device memory"}));
  EXPECT_TRUE(fails(foothillUnregisterMemory(host.data()), 161002, {"address"}));
  ASSERT_EQ(aclrtFreeHost(pinned), 0);
}

TEST_F(Checked, UseAfterFreeAndDoubleFree) {
  void* block = nullptr;
  ASSERT_EQ(aclrtMalloc(&block, 8, ACL_MEM_MALLOC_HUGE_FIRST), 0);
  ASSERT_EQ(aclrtFree(block), 0);
  const Tensor would_reuse_it(ACL_INT8, {8});
  EXPECT_TRUE(refused(cast(bytes_at(block).get(), b), {"self is at", "was freed"}));
  EXPECT_TRUE(fails(aclrtMemcpy(host.data(), 8, block, 8, ACL_MEMCPY_DEVICE_TO_HOST),
                    ACL_ERROR_INVALID_PARAM, {"src is at", "was freed"}));
  EXPECT_TRUE(
      fails(aclrtFree(block), ACL_ERROR_RT_PARAM_INVALID, {"aclrtFree: devPtr", "already freed"}));
}

TEST_F(Checked, DestroyedHandles) {
  aclTensor* gone = bytes_at(a.data()).get();
  aclFormat format{};
  EXPECT_TRUE(refused(cast(gone, b), {"aclnnCast: self", "destroyed"}));
  EXPECT_TRUE(fails(aclGetFormat(gone, &format), 161002, {"tensor", "destroyed"}));
  EXPECT_TRUE(fails(aclDestroyTensor(gone), 161002, {"aclDestroyTensor", "destroyed"}));

  aclrtStream closed = nullptr;
  ASSERT_EQ(aclrtCreateStream(&closed), 0);
  ASSERT_EQ(aclrtDestroyStream(closed), 0);
  EXPECT_TRUE(refused(cast_on(closed, a, b), {"aclnnCast: stream", "destroyed"}));

  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  ASSERT_EQ(aclnnCastGetWorkspaceSize(a, ACL_INT8, b, &bytes, &executor), 0);
  ASSERT_EQ(aclDestroyAclOpExecutor(executor), 0);
  EXPECT_TRUE(fails(aclnnCast(nullptr, 0, executor, stream), 161002, {"executor", "destroyed"}));
}

TEST_F(Checked, AResultCopiedOutWithoutSynchronizing) {
  ASSERT_TRUE(succeeded(cast(a, b)));
  EXPECT_TRUE(fails(copy_out(b), ACL_ERROR_INVALID_PARAM,
                    {"aclrtMemcpy: src holds out of aclnnCast", "aclrtSynchronizeStream"}));
  EXPECT_EQ(host[0], 0);
  other.synchronize();
  EXPECT_NE(copy_out(b), 0);
  EXPECT_EQ(copy_out(a), 0);
  EXPECT_EQ(aclrtMemcpyAsync(host.data(), 8, b.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST, stream), 0);
  stream.synchronize();
  EXPECT_EQ(copy_out(b), 0);
}

TEST_F(Checked, AResultUsedOnAnotherStreamWithoutAnEvent) {
  aclrtEvent early = nullptr, late = nullptr;
  ASSERT_EQ(aclrtCreateEvent(&early) | aclrtCreateEvent(&late), 0);
  ASSERT_EQ(aclrtRecordEvent(early, stream), 0);
  ASSERT_TRUE(succeeded(cast(a, b)));
  ASSERT_EQ(aclrtRecordEvent(late, stream) | aclrtStreamWaitEvent(other, early), 0);
  EXPECT_TRUE(refused(cast_on(other, b, c), {"self holds out of aclnnCast", "event"}));
  ASSERT_EQ(aclrtStreamWaitEvent(other, late), 0);
  EXPECT_TRUE(succeeded(cast_on(other, b, c)));
  ASSERT_EQ(aclrtSynchronizeEvent(late), 0);
  EXPECT_EQ(copy_out(b), 0);
  EXPECT_NE(copy_out(c), 0);
  ASSERT_EQ(aclrtDestroyEvent(early) | aclrtDestroyEvent(late), 0);
}

TEST_F(Checked, ResultsOfAnySizeAreFoundAmongMany) {
  constexpr size_t kBytes = 4096;
  const Tensor memory(ACL_INT8, {kBytes});
  auto* bytes = static_cast<uint8_t*>(memory.data());
  for_seeds(20, [&](Random& random) {
    std::vector<aclrtStream> writer(kBytes);
    for (int step = 0; step < 200; ++step) {
      const int64_t size = random.between(1, 1 << random.between(0, 9));
      const int64_t start = random.between(0, kBytes - size);
      const std::span written = std::span(writer).subspan(start, size);
      aclrtStream on = random.one_in(2) ? stream : other;
      const bool is_free =
          std::ranges::all_of(written, [&](auto by) { return by == nullptr || by == on; });
      ASSERT_EQ(aclrtMemsetAsync(bytes + start, size, 0, size, on) == 0, is_free);
      if (is_free) std::ranges::fill(written, on);
      if (!random.one_in(30)) continue;
      ASSERT_EQ(aclrtSynchronizeStream(on), 0);
      std::ranges::replace(writer, on, nullptr);
    }
    ASSERT_EQ(aclrtSynchronizeDevice(), 0);
  });
}

TEST_F(Checked, ThePackerReadsItsWeightInTheFirstPhase) {
  const Tensor bytes(ACL_INT8, {1, 8}, std::vector<int8_t>(8, 1)), words(ACL_INT32, {1, 8}),
      packed(ACL_INT32, {1, 1});
  uint64_t size = 0;
  aclOpExecutor* executor = nullptr;
  ASSERT_EQ(aclnnCastGetWorkspaceSize(bytes, ACL_INT32, words, &size, &executor), 0);
  ASSERT_EQ(aclnnCast(nullptr, 0, executor, stream), 0);
  EXPECT_TRUE(fails(aclnnConvertWeightToINT4PackGetWorkspaceSize(words, packed, &size, &executor),
                    161002, {"weight holds out of aclnnCast", "may not have run yet"}));
  stream.synchronize();
  EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), words, packed)));
}

TEST_F(Checked, AnOutputThatOverlapsAnInput) {
  EXPECT_TRUE(refused(cast(a.view({4}, {1}), a.view({4}, {1}, 3)), {"out overlaps self"}));
  EXPECT_TRUE(refused(cast(a.view({3}, {3}), a.view({3}, {2}, 2)), {"out overlaps self"}));
  // Two column ranges of one matrix share no element.
  EXPECT_TRUE(succeeded(cast(a.view({2, 2}, {4, 1}), a.view({2, 2}, {4, 1}, 2))));
}

TEST_F(Checked, ValuesThatThePackerWouldChangeWarn) {
  const auto warning_for = [&](aclDataType type, const auto& values) {
    const Tensor weight(type, {2, 2}, values),
        packed(type == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1, {2, 2});
    testing::internal::CaptureStderr();
    stream.run(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), weight, packed);
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(warning_for(ACL_INT32, std::vector<int32_t>{-8, 7, 0, 3}), "");
  EXPECT_EQ(warning_for(ACL_FLOAT, std::vector<float>{-6, 0.5, -0.0F, 3}), "");
  EXPECT_EQ(warning_for(ACL_INT32, std::vector<int32_t>{-8, 7, 8, 15}),
            "foothill: warning: aclnnConvertWeightToINT4Pack: weight has 2 values that packing "
            "will change, the first 8 at row 1, column 0; each must be -8 to 7\n");
  EXPECT_NE(warning_for(ACL_FLOAT, std::vector<float>{1, 2.5, 1, 1})
                .find("the first 2.5 at row 0, column 1"),
            std::string::npos);
}

TEST_F(Checked, FreshMemoryAndUncoveredRowsArePoisoned) {
  const Tensor x(ACL_BF16, {2, 4}, std::vector<uint16_t>(8, 0x3F80)),
      counts(ACL_INT64, {1}, Shape{1});
  const Tensor y(ACL_INT8, {2, 2}, std::vector<int8_t>(4)),
      scale(ACL_FLOAT, {2}, std::vector<float>(2));
  EXPECT_EQ(Tensor(ACL_INT8, {3}).download<uint8_t>(), std::vector<uint8_t>(3, 0xFF));
  stream.run(FOOTHILL_OP(aclnnDequantSwigluQuant), x, nullptr, nullptr, nullptr, nullptr, nullptr,
             counts, true, "dynamic", y, scale);
  EXPECT_EQ(y.download<uint8_t>(), (std::vector<uint8_t>{127, 127, 0xFF, 0xFF}));
  EXPECT_TRUE(std::isnan(scale.download<float>()[1]));
}

TEST_F(Checked, LeaksAreSummarizedAtTheEnd) {
  const Tensor one_more(ACL_INT8, {100});
  ASSERT_EQ(aclInit(nullptr), 0);
  testing::internal::CaptureStderr();
  EXPECT_EQ(aclFinalize(), 0);
  const std::string report = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(report.starts_with(
      "foothill: warning: aclFinalize: never released: 4 memory blocks (124 bytes), 1 descriptors"))
      << report;
}

}  // namespace
