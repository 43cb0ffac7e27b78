#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "support/harness.h"

namespace {

using namespace support;

TEST(Runtime, InitialisationIsCounted) {
  uint64_t remaining = 9;
  EXPECT_TRUE(fails(aclFinalize(), ACL_ERROR_REPEAT_FINALIZE));
  EXPECT_TRUE(
      fails(aclInit("/no/such.json"), ACL_ERROR_INVALID_PARAM, {"configPath", "/no/such.json"}));
  EXPECT_EQ(aclInit(nullptr), 0);
  EXPECT_TRUE(fails(aclInit(""), ACL_ERROR_REPEAT_INITIALIZE));
  EXPECT_TRUE(fails(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE));
  EXPECT_EQ(aclFinalizeReference(&remaining), 0);
  EXPECT_EQ(remaining, 2);
  EXPECT_EQ(aclFinalize(), 0);
  EXPECT_TRUE(fails(aclFinalizeReference(nullptr), ACL_ERROR_REPEAT_FINALIZE));
  EXPECT_EQ(aclInit(nullptr), 0);
  EXPECT_EQ(aclnnInit(nullptr), 0);
  EXPECT_EQ(aclnnFinalize(), 0);
  EXPECT_EQ(aclFinalizeReference(nullptr), 0);
}

TEST(Runtime, DescribesItself) {
  uint32_t devices = 0;
  aclrtRunMode mode = ACL_DEVICE;
  int32_t major = 0, minor = 0, patch = 9;
  size_t free = 0, total = 0;
  EXPECT_EQ(aclrtGetDeviceCount(&devices) | aclrtGetRunMode(&mode) |
                aclrtGetVersion(&major, &minor, &patch) |
                aclrtGetMemInfo(ACL_HBM_MEM, &free, &total),
            0);
  EXPECT_EQ(std::tuple(devices, mode, major, minor, patch), std::tuple(1, ACL_HOST, 1, 15, 0));
  EXPECT_TRUE(free > 0 && free <= total);
  EXPECT_TRUE(std::string(aclrtGetSocName()).starts_with("Ascend950"));
  EXPECT_TRUE(fails(aclrtGetDeviceCount(nullptr), ACL_ERROR_INVALID_PARAM, {"count"}));
  const std::pair<aclDataType, size_t> sizes[] = {{ACL_INT4, 1},
                                                  {ACL_BF16, 2},
                                                  {ACL_COMPLEX128, 16},
                                                  {ACL_STRING, 0},
                                                  {static_cast<aclDataType>(77), 0}};
  for (const auto& [type, size] : sizes) EXPECT_EQ(aclDataTypeSize(type), size);
}

TEST(Runtime, FreeMemoryIsTheCapacityLessTheLiveBlocks) {
  const foothill::Stream stream;
  size_t before = 0, during = 0, after = 0, total = 0;
  void *block = nullptr, *more = nullptr;
  ASSERT_EQ(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total), 0);
  ASSERT_EQ(aclrtMalloc(&block, 5000, ACL_MEM_MALLOC_HUGE_FIRST), 0);
  EXPECT_EQ(aclrtGetMemInfo(ACL_HBM_MEM, &during, &total), 0);
  EXPECT_TRUE(fails(aclrtMalloc(&more, during + 1, ACL_MEM_MALLOC_HUGE_FIRST),
                    ACL_ERROR_RT_MEMORY_ALLOCATION, {"FOOTHILL_DEVICE_MEMORY"}));
  EXPECT_EQ(aclrtFree(block), 0);
  EXPECT_EQ(aclrtGetMemInfo(ACL_HBM_MEM, &after, &total), 0);
  EXPECT_EQ(std::tuple(during, after), std::tuple(before - 5000, before));
}

TEST(Runtime, TheLastResetReleasesTheDefaultContextAndItsStreams) {
  int32_t device = 7;
  aclrtStream stream = nullptr;
  void* memory = nullptr;
  EXPECT_TRUE(fails(aclrtSetDevice(1), ACL_ERROR_RT_INVALID_DEVICEID, {"deviceId is 1"}));
  EXPECT_TRUE(fails(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL, {"aclrtSetDevice"}));
  EXPECT_TRUE(fails(aclrtCreateStream(&stream), ACL_ERROR_RT_CONTEXT_NULL));
  EXPECT_TRUE(fails(aclrtMalloc(&memory, 8, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_CONTEXT_NULL));
  ASSERT_EQ(aclrtSetDevice(0) | aclrtSetDevice(0), 0);
  ASSERT_EQ(aclrtCreateStreamWithConfig(&stream, 0, ACL_STREAM_FAST_LAUNCH) | aclrtResetDevice(0),
            0);
  EXPECT_EQ(aclrtGetDevice(&device) | aclrtSynchronizeStreamWithTimeout(stream, -1), 0);
  EXPECT_EQ(device, 0);
  EXPECT_EQ(aclrtResetDevice(0), 0);
  EXPECT_TRUE(fails(aclrtSynchronizeStream(stream), ACL_ERROR_RT_PARAM_INVALID, {"stream"}));
  EXPECT_TRUE(fails(aclrtResetDevice(0), ACL_ERROR_RT_CONTEXT_NULL));
  ASSERT_EQ(aclrtSetDevice(0) | aclrtSetDevice(0), 0);
  EXPECT_EQ(aclrtResetDeviceForce(0), 0);
  EXPECT_TRUE(fails(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL));
}

TEST(Runtime, EachThreadHasItsOwnCurrentContext) {
  const foothill::Stream stream;
  aclrtContext shared = nullptr, own = nullptr, seen = nullptr;
  ASSERT_EQ(aclrtGetCurrentContext(&shared), 0);
  std::thread([&] {
    EXPECT_TRUE(fails(aclrtGetCurrentContext(&seen), ACL_ERROR_RT_CONTEXT_NULL));
    const foothill::Stream other;
    EXPECT_EQ(aclrtGetCurrentContext(&seen), 0);
  }).join();
  EXPECT_EQ(seen, shared);
  EXPECT_TRUE(fails(aclrtDestroyContext(shared), ACL_ERROR_INVALID_PARAM, {"default"}));
  ASSERT_EQ(aclrtCreateContext(&own, 0), 0);
  EXPECT_EQ(aclrtGetCurrentContext(&seen), 0);
  EXPECT_EQ(seen, own);
  EXPECT_EQ(aclrtDestroyContext(own), 0);
  EXPECT_TRUE(fails(aclrtSetCurrentContext(own), ACL_ERROR_RT_PARAM_INVALID));
  EXPECT_EQ(aclrtSetCurrentContext(shared), 0);
}

TEST(Runtime, Events) {
  const foothill::Stream stream;
  aclrtEvent start = nullptr, end = nullptr;
  aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  float forward = 0, backward = 0;
  ASSERT_EQ(aclrtCreateEvent(&start) | aclrtCreateEventWithFlag(&end, ACL_EVENT_TIME_LINE), 0);
  EXPECT_EQ(aclrtQueryEventStatus(start, &status) | aclrtStreamWaitEvent(stream, start) |
                aclrtSynchronizeEvent(start),
            0);
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
  EXPECT_EQ(aclrtRecordEvent(start, stream), 0);
  EXPECT_TRUE(
      fails(aclrtEventElapsedTime(&forward, start, end), ACL_ERROR_RT_PARAM_INVALID, {"endEvent"}));
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  EXPECT_EQ(aclrtRecordEvent(end, nullptr), 0);
  EXPECT_EQ(aclrtQueryEventStatus(end, &status) | aclrtEventElapsedTime(&forward, start, end) |
                aclrtEventElapsedTime(&backward, end, start),
            0);
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
  EXPECT_TRUE(forward >= 2 && backward == -forward);
  EXPECT_EQ(aclrtResetEvent(end, stream), 0);
  EXPECT_TRUE(fails(aclrtEventElapsedTime(&forward, start, end), ACL_ERROR_RT_PARAM_INVALID));
  EXPECT_EQ(aclrtDestroyEvent(start) | aclrtDestroyEvent(end), 0);
  EXPECT_TRUE(fails(aclrtDestroyEvent(end), ACL_ERROR_RT_PARAM_INVALID));
}

TEST(Memory, BlocksAreAlignedAndFreedOnceByTheirOwnCall) {
  const foothill::Stream stream;
  void *device = nullptr, *tight = nullptr, *host = nullptr;
  ASSERT_EQ(aclrtMalloc(&device, 1, static_cast<aclrtMemMallocPolicy>(77)) |
                aclrtMallocAlign32(&tight, 33, ACL_MEM_MALLOC_HUGE_ONLY) |
                aclrtMallocHost(&host, 5),
            0);
  for (void* block : {device, tight, host}) EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0);
  EXPECT_TRUE(fails(aclrtFree(host), ACL_ERROR_RT_PARAM_INVALID, {"devPtr", "from aclrtMalloc "}));
  EXPECT_TRUE(fails(aclrtFreeHost(device), ACL_ERROR_RT_PARAM_INVALID, {"hostPtr"}));
  EXPECT_EQ(aclrtFree(device) | aclrtFree(tight) | aclrtFreeHost(host), 0);
  EXPECT_TRUE(fails(aclrtFree(device), ACL_ERROR_RT_PARAM_INVALID));
  EXPECT_TRUE(fails(aclrtFree(nullptr), ACL_ERROR_INVALID_PARAM));
  EXPECT_TRUE(fails(aclrtMalloc(&device, 0, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_INVALID_PARAM,
                    {"size is 0"}));
  for (const size_t size : {SIZE_MAX, size_t{1} << 55})
    EXPECT_TRUE(fails(aclrtMalloc(&device, size, ACL_MEM_MALLOC_HUGE_FIRST),
                      ACL_ERROR_RT_MEMORY_ALLOCATION));
}

// Whether the mapping that holds the address is advised to use huge pages.
bool asks_for_huge_pages(const void* address) {
  std::ifstream mappings("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(mappings, line);) {
    uintptr_t begin = 0, end = 0;
    char dash = 0;
    const auto wanted = reinterpret_cast<uintptr_t>(address);
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end && dash == '-')
      inside = begin <= wanted && wanted < end;
    if (inside && line.starts_with("VmFlags:")) return line.find(" hg") != std::string::npos;
  }
  return false;
}

TEST(NativeMemory, HugePagesFollowThePolicy) {
  if (!std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"))
    GTEST_SKIP() << "no huge pages";
  const foothill::Stream stream;
  const std::tuple<size_t, int, bool> cases[] = {
      {4 << 20, ACL_MEM_MALLOC_HUGE_FIRST, true},
      {64, ACL_MEM_MALLOC_HUGE_ONLY | ACL_MEM_TYPE_HIGH_BAND_WIDTH, true},
      {64, ACL_MEM_MALLOC_HUGE_FIRST, false},
      {4 << 20, ACL_MEM_MALLOC_NORMAL_ONLY, false}};
  for (const auto& [size, policy, huge] : cases) {
    void* block = nullptr;
    ASSERT_EQ(aclrtMalloc(&block, size, static_cast<aclrtMemMallocPolicy>(policy)), 0);
    EXPECT_EQ(asks_for_huge_pages(block), huge) << policy;
    EXPECT_TRUE(!huge || reinterpret_cast<uintptr_t>(block) % (2 << 20) == 0);
    EXPECT_EQ(aclrtFree(block), 0);
  }
}

TEST(Memory, CopiesAndFills) {
  const foothill::Stream stream;
  const foothill::Tensor device(ACL_UINT8, {8});
  const std::vector<uint8_t> host{1, 2, 3, 4, 5, 6};
  EXPECT_EQ(aclrtMemset(device.data(), 8, 0x109, 8), 0);
  EXPECT_EQ(
      aclrtMemcpy2dAsync(device.data(), 4, host.data(), 3, 2, 2, ACL_MEMCPY_HOST_TO_DEVICE, stream),
      0);
  EXPECT_EQ(aclrtMemsetAsync(device.data(), 8, 7, 1, stream), 0);
  const std::vector<uint8_t> expected{7, 2, 9, 9, 4, 5, 9, 9};
  EXPECT_EQ(device.download<uint8_t>(), expected);

  EXPECT_EQ(aclrtMemcpy(nullptr, 0, nullptr, 0, ACL_MEMCPY_DEFAULT), 0);
  EXPECT_TRUE(fails(aclrtMemcpy(device.data(), 4, host.data(), 6, ACL_MEMCPY_HOST_TO_DEVICE),
                    ACL_ERROR_INVALID_PARAM, {"count is 6", "destMax, 4"}));
  EXPECT_TRUE(fails(aclrtMemcpy(device.data(), 8, nullptr, 6, ACL_MEMCPY_HOST_TO_DEVICE),
                    ACL_ERROR_INVALID_PARAM, {"src is null"}));
  EXPECT_TRUE(
      fails(aclrtMemcpyAsync(device.data(), 8, host.data(), 6, ACL_MEMCPY_HOST_TO_HOST, stream),
            ACL_ERROR_RT_FEATURE_NOT_SUPPORT));
  EXPECT_TRUE(
      fails(aclrtMemcpy2d(device.data(), 2, host.data(), 3, 3, 2, ACL_MEMCPY_HOST_TO_DEVICE),
            ACL_ERROR_INVALID_PARAM, {"width is 3"}));
  EXPECT_TRUE(fails(aclrtMemcpy2dAsync(device.data(), 1, host.data(), 1, 1, 5242881,
                                       ACL_MEMCPY_HOST_TO_DEVICE, stream),
                    ACL_ERROR_INVALID_PARAM, {"height"}));
  EXPECT_TRUE(fails(aclrtMemset(device.data(), 8, 0, 9), ACL_ERROR_INVALID_PARAM, {"count is 9"}));
  EXPECT_EQ(device.download<uint8_t>(), expected);

  EXPECT_EQ(aclrtMemcpyAsync(device.data(), 8, host.data(), 6, ACL_MEMCPY_HOST_TO_DEVICE, stream),
            0);
  EXPECT_EQ(device.download<uint8_t>(), (std::vector<uint8_t>{1, 2, 3, 4, 5, 6, 9, 9}));
}

TEST(Messages, ArePerThreadNewestFirstAndReadOnce) {
  aclGetRecentErrMsg();
  for (int device = 1; device <= 500; ++device) aclrtSetDevice(device);
  std::thread([] { EXPECT_EQ(aclGetRecentErrMsg(), nullptr); }).join();
  const std::string messages = aclGetRecentErrMsg();
  EXPECT_TRUE(messages.starts_with("aclrtSetDevice: deviceId is 500;"));
  EXPECT_NE(messages.find("\naclrtSetDevice: deviceId is 499;"), std::string::npos);
  EXPECT_TRUE(messages.ends_with("(status 107001)"));
  EXPECT_EQ(aclGetRecentErrMsg(), nullptr);
}

}  // namespace
