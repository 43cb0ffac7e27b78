// The library inside a process that does unusual things.
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "support/calls.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace {

using namespace support;

SUITE_ON_EACH_ISA(FloatModes);

// Calls that round, meet subnormals and NaN, and are large enough for several threads.
class Workload {
 public:
  std::vector<uint8_t> run() const {
    EXPECT_TRUE(succeeded(matmul_.run()) && succeeded(quantizer_.run()) &&
                succeeded(swiglu_.run()));
    std::vector<uint8_t> bytes;
    for (const Placed& output :
         {matmul_.y, quantizer_.y, quantizer_.level0, swiglu_.y, swiglu_.scale})
      std::ranges::copy(output.bytes(), std::back_inserter(bytes));
    return bytes;
  }

 private:
  Random random_{1};
  WeightQuantCall matmul_{random_.activations(ACL_FLOAT16, {9, 512}),
                          random_.any_codes(ACL_INT4, {512, 384}),
                          random_.uniform(ACL_FLOAT16, {16, 384}, 0, 1e-6),
                          {},
                          {},
                          {},
                          {},
                          32,
                          {ACL_FLOAT16, {9, 384}}};
  DualLevelQuantCall quantizer_ =
      DualLevelQuantCall::of(random_.activations(ACL_BF16, {100, 512}, 1e-39));
  SwigluCall swiglu_ =
      SwigluCall::of({.x = random_.any_codes(ACL_BF16, {6000, 8}), .mode = 1, .alpha = 0.1},
                     Rounding::kRint, random_);
};

uint64_t control_word() {
#if defined(__x86_64__)
  return _mm_getcsr() & ~0x3FU;
#else
  uint64_t word = 0;
  asm volatile("mrs %0, fpcr" : "=r"(word));
  return word;
#endif
}

void flush_subnormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(control_word() | 1 << 24));
#endif
}

TEST_P(FloatModes, NeitherChangeResultsNorGetChanged) {
  const Workload workload;
  const std::vector<uint8_t> expected = workload.run();
  for (const int mode : {FE_UPWARD, FE_TOWARDZERO}) {
    // A new thread starts its own pool, whose threads inherit its modes.
    std::thread([&] {
      std::fesetround(mode);
      flush_subnormals();
      std::feclearexcept(FE_ALL_EXCEPT);
      const uint64_t before = control_word();
      EXPECT_TRUE(workload.run() == expected);
      EXPECT_EQ(control_word(), before);
      EXPECT_EQ(std::fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), 0);
    }).join();
  }
}

int exit_status_of(const std::function<int()>& child) {
  const pid_t process = fork();
  if (process == 0) {
    alarm(120);  // A hang ends as a failure.
    _exit(child());
  }
  int status = -1;
  waitpid(process, &status, 0);
  return status;
}

TEST(Process, AForkedChildGetsTheSameBits) {
  ASSERT_EQ(foothillSetNumThreads(3), 0);
  const Workload workload;
  const std::vector<uint8_t> expected = workload.run();
  EXPECT_EQ(exit_status_of([&] { return workload.run() == expected ? 0 : 1; }), 0);
  ASSERT_EQ(foothillSetNumThreads(0), 0);
}

// Sanitizers and emulators manage memory themselves, so they leave this suite out.

[[noreturn]] void run_out_of_memory() {
  const foothill::Stream stream;
  const Placed from = Data(ACL_INT8, {1 << 20}, {3}), to(ACL_INT16, {1 << 20});
  uint64_t bytes = 0;
  aclOpExecutor *planned = nullptr, *executor = nullptr;
  foothill::check(foothillSetNumThreads(4));
  foothill::check(aclnnCastGetWorkspaceSize(from, ACL_INT16, to, &bytes, &planned));
  const rlimit none{0, 0};
  setrlimit(RLIMIT_AS, &none);

  // No thread can start now, so the call makes do with this one.
  const bool ran = aclnnCast(nullptr, 0, planned, nullptr) == 0 && to.data()[2 * 999'999] == 3;
  void* block = nullptr;
  const bool no_block =
      aclrtMalloc(&block, 8 << 20, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_ERROR_RT_MEMORY_ALLOCATION;
  int status = 0;
  while (status == 0) status = aclnnCastGetWorkspaceSize(from, ACL_INT16, to, &bytes, &executor);
  std::fprintf(stderr, "%s\n", aclGetRecentErrMsg());
  _exit(ran && no_block && status == ACLNN_ERR_INNER ? 0 : 1);
}

TEST(NativeMemory, ExhaustionGivesAStatus) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_out_of_memory(), testing::ExitedWithCode(0),
              "aclnnCast: the host is out of memory");
}

TEST(NativeMemory, AMillionCallsLeaveItFlat) {
  foothill::Stream stream;
  const foothill::Tensor from(ACL_FLOAT, {2, 8}, std::vector<float>(16)), to(ACL_FLOAT16, {2, 8});
  for (const bool checked : {false, true}) {
    ASSERT_EQ(foothillSetCheck(checked), 0);
    const auto heap_after = [&](int calls) {
      for (int i = 0; i < calls; ++i) {
        stream.run(FOOTHILL_OP(aclnnCast), from.view({2, 8}, {8, 1}), ACL_FLOAT16, to);
        if (i % 16 == 0) foothill::allocate(64);
        if (i % 16 == 1) aclrtFree(nullptr);
      }
      return mallinfo2().uordblks;
    };
    const size_t settled = heap_after(100'000);
    // The blocks that checked mode holds on to vary in their padding. The least leak here, 32 bytes
    // in one call of 16, would be 400 KB.
    EXPECT_LT(heap_after(checked ? 200'000 : 1'000'000), settled + (256 << 10));
  }
  ASSERT_EQ(aclrtSynchronizeDevice() | foothillSetCheck(false), 0);
}

}  // namespace
