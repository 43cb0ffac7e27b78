#include <future>
#include <thread>

#include "support/calls.h"

namespace {

using namespace support;
using foothill::check;

constexpr auto kGlobal = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
               kThreadLocal = ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
               kRelaxed = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;

// Each test runs with and without checked mode. A value is the first byte of a tensor.
class Graphs : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    check(foothillSetCheck(GetParam()));
    check(aclrtCreateEvent(&event) | aclrtCreateEventWithFlag(&external, ACL_EVENT_EXTERNAL));
    check(aclrtMallocHost(reinterpret_cast<void**>(&pinned), 8));
  }
  void TearDown() override {
    if (graph != nullptr) check(aclmdlRIDestroy(graph));
    check(aclrtDestroyEvent(event) | aclrtDestroyEvent(external) | aclrtFreeHost(pinned));
    check(aclrtSynchronizeDevice() | foothillSetCheck(false));
  }

  static foothill::Tensor holding(int8_t value) {
    return {ACL_INT8, {8}, std::vector<int8_t>(8, value)};
  }
  // Without a synchronization, as only a CPU can.
  static int8_t& value_of(const foothill::Tensor& tensor) {
    return *static_cast<int8_t*>(tensor.data());
  }
  static int copy(aclrtStream on, aclTensor* from, aclTensor* to) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    check(aclnnCastGetWorkspaceSize(from, ACL_INT8, to, &bytes, &executor));
    const int status = aclnnCast(nullptr, 0, executor, on);
    if (status != 0) {
      EXPECT_EQ(aclDestroyAclOpExecutor(executor), 0) << "a refusal leaves it";
    }
    return status;
  }
  static int on_another_thread(const std::function<int()>& body) {
    return std::async(std::launch::async, body).get();
  }

  void begin(aclmdlRICaptureMode mode = kGlobal) const {
    check(aclmdlRICaptureBegin(stream, mode));
  }
  int end() { return aclmdlRICaptureEnd(stream, &graph); }
  int replay() const { return aclmdlRIExecuteAsync(graph, stream); }
  void order(aclrtStream first, aclrtStream then) const {
    check(aclrtRecordEvent(event, first));
    check(aclrtStreamWaitEvent(then, event));
  }
  static aclmdlRICaptureStatus status_of(aclrtStream of) {
    aclmdlRICaptureStatus status{};
    check(aclmdlRICaptureGetInfo(of, &status, nullptr));
    return status;
  }
  int fill_at_once() const { return aclrtMemset(c.data(), 8, 9, 8); }

  // b = a, in a group behind the external event, and then c = b.
  void capture_with_a_group() {
    begin();
    check(aclrtStreamWaitEvent(stream, external));
    check(aclrtResetEvent(external, stream));
    check(aclmdlRICaptureTaskGrpBegin(stream));
    check(copy(stream, a, b));
    check(aclmdlRICaptureTaskGrpEnd(stream, &group));
    check(copy(stream, b, c));
    check(end());
  }

  foothill::Stream stream, other, third;
  foothill::Tensor a = holding(1), b = holding(2), c = holding(3), d = holding(4);
  aclrtEvent event = nullptr, external = nullptr;
  aclrtTaskGrp group = nullptr;
  aclmdlRI graph = nullptr;
  int8_t* pinned = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, Graphs, testing::Bool(),
                         [](const auto& each) { return each.param ? "checked" : "plain"; });

TEST_P(Graphs, StoreWorkAndReplayItOnAnyStream) {
  aclmdlRI early = nullptr;
  begin();
  check(aclmdlRICaptureGetInfo(stream, nullptr, &early));
  EXPECT_EQ(status_of(stream), ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(status_of(other), ACL_MODEL_RI_CAPTURE_STATUS_NONE);
  check(aclrtMemcpyAsync(a.data(), 8, pinned, 8, ACL_MEMCPY_HOST_TO_DEVICE, stream));
  check(copy(stream, a.view({8}, {1}), b));  // The descriptor is gone before the replay.
  check(aclrtMemsetAsync(a.data(), 8, 5, 8, stream));
  check(aclrtMemcpy2dAsync(c.data(), 4, b.data(), 4, 4, 2, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
  check(end());
  EXPECT_EQ(graph, early);
  EXPECT_EQ(status_of(stream), ACL_MODEL_RI_CAPTURE_STATUS_NONE);
  EXPECT_EQ((std::array{value_of(a), value_of(b), value_of(c)}), (std::array<int8_t, 3>{1, 2, 3}));

  for (const aclrtStream on : std::array<aclrtStream, 3>{stream, other, nullptr}) {
    std::fill_n(pinned, 8, static_cast<int8_t>(value_of(c) + 10));
    check(aclmdlRIExecuteAsync(graph, on));
    EXPECT_EQ(c.download<int8_t>(), std::vector<int8_t>(pinned, pinned + 8));
    EXPECT_EQ(value_of(a), 5);
  }
  check(aclmdlRIDestroy(std::exchange(graph, nullptr)));
  EXPECT_TRUE(fails(aclmdlRIExecuteAsync(early, stream), 107000, {"modelRI", "destroyed"}));
}

TEST_P(Graphs, FreezeARepeatableExecutorsAddresses) {
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  check(aclnnCastGetWorkspaceSize(a, ACL_INT8, b, &bytes, &executor));
  check(aclSetAclOpExecutorRepeatable(executor));
  begin();
  check(aclnnCast(nullptr, 0, executor, stream));
  check(aclSetInputTensorAddr(executor, 0, a, d.data()));
  check(aclDestroyAclOpExecutor(executor));
  check(end());
  check(replay());
  EXPECT_EQ(value_of(b), 1);
}

TEST_P(Graphs, KeepTheWorkspacesThatTheWrapperOutgrows) {
  const foothill::Tensor x(ACL_BF16, {1, 1}, std::vector<uint16_t>{0x4000}), y(ACL_FLOAT, {1, 1}),
      large(ACL_BF16, {512, 512}), larger(ACL_FLOAT, {512, 512});
  begin();
  stream.run(FOOTHILL_OP(foothillLinear), x, x, nullptr, y);
  stream.run(FOOTHILL_OP(foothillLinear), large, large, nullptr, larger);
  check(end());
  check(replay());
  EXPECT_EQ(y.download<float>()[0], 4);
}

TEST_P(Graphs, TakeInStreamsThatJoinAndReturn) {
  begin();
  check(copy(stream, a, b));
  order(stream, other);
  EXPECT_EQ(status_of(other), ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE);
  check(copy(other, b, c));
  order(other, third);
  check(copy(third, c, d));
  order(third, stream);  // Returns both.
  EXPECT_TRUE(fails(aclmdlRICaptureEnd(other, &graph), 100000, {"aclmdlRICaptureBegin"}));
  check(end());
  EXPECT_EQ(value_of(d), 4);
  for (const int8_t value : {7, 8}) {
    value_of(a) = value;
    check(replay());
    check(aclrtSynchronizeStream(stream));
    check(aclrtMemcpy(pinned, 8, d.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST));
    EXPECT_EQ(*pinned, value);
  }
}

TEST_P(Graphs, AreDiscardedIfAStreamHasNotReturned) {
  for (const bool used_after_its_return : {false, true}) {
    begin();
    order(stream, other);
    if (used_after_its_return) order(other, stream);
    check(copy(other, a, b));
    EXPECT_TRUE(fails(end(), 107025, {"has not returned", "record an event"}));
    EXPECT_EQ(graph, nullptr);
    EXPECT_EQ(status_of(other), ACL_MODEL_RI_CAPTURE_STATUS_NONE);
  }
}

TEST_P(Graphs, RefuseWhatACaptureForbidsAndGoOn) {
  aclrtEventRecordedStatus recorded{};
  int8_t pageable[8] = {};
  float ms = 0;
  EXPECT_TRUE(fails(aclmdlRICaptureBegin(nullptr, kGlobal), 100000, {"default stream"}));
  EXPECT_TRUE(fails(aclmdlRICaptureBegin(stream, aclmdlRICaptureMode{3}), 100000, {"mode is 3"}));
  EXPECT_TRUE(fails(end(), 100000, {"not capturing"}));
  begin(kRelaxed);
  check(aclrtRecordEvent(event, stream));
  aclmdlRI open = nullptr;
  check(aclmdlRICaptureGetInfo(stream, nullptr, &open));
  for (const std::function<int()>& forbidden : std::vector<std::function<int()>>{
           [&] { return aclrtSynchronizeStream(stream); },
           [&] { return aclrtSynchronizeStreamWithTimeout(stream, 5); },
           [&] { return aclrtDestroyStream(stream); }, aclrtSynchronizeDevice,
           [&] { return aclrtSynchronizeEvent(event); },
           [&] { return aclrtQueryEventStatus(event, &recorded); },
           [&] { return aclrtEventElapsedTime(&ms, event, event); },
           [&] { return aclmdlRICaptureBegin(stream, kGlobal); },
           [&] { return aclmdlRIExecuteAsync(open, other); },
           [&] { return aclmdlRIDestroy(open); }}) {
    EXPECT_TRUE(fails(forbidden(), 107027, {"aclmdlRICaptureEnd"}));
  }
  EXPECT_TRUE(fails(copy(nullptr, a, b), 107027, {"default stream"}));
  EXPECT_TRUE(fails(aclrtMemcpyAsync(a.data(), 8, pageable, 8, ACL_MEMCPY_HOST_TO_DEVICE, stream),
                    100000, {"src", "aclrtMallocHost"}));
  EXPECT_TRUE(fails(aclrtMemcpyAsync(pageable, 8, a.data(), 8, ACL_MEMCPY_DEFAULT, stream), 100000,
                    {"dst", "aclrtMallocHost"}));
  check(aclmdlRICaptureBegin(other, kRelaxed));
  EXPECT_TRUE(fails(aclrtStreamWaitEvent(other, event), 100000, {"ACL_EVENT_EXTERNAL"}));
  check(aclmdlRICaptureEnd(other, &open));
  check(aclmdlRIDestroy(open));

  check(copy(other, a, d));
  EXPECT_EQ(aclrtSynchronizeStream(other), 0);
  EXPECT_EQ(value_of(d), 1);
  check(copy(stream, a, b));
  check(on_another_thread([&] { return end(); }));
  check(replay());
  EXPECT_EQ(value_of(b), 1);
}

TEST_P(Graphs, AreInvalidatedByASynchronousCallAsTheModeSays) {
  for (const auto mode : {kGlobal, kThreadLocal, kRelaxed}) {
    for (const bool elsewhere : {false, true}) {
      const bool is_forbidden = mode == kGlobal || (mode == kThreadLocal && !elsewhere);
      value_of(c) = 3;
      begin(mode);
      EXPECT_EQ(elsewhere ? on_another_thread([&] { return fill_at_once(); }) : fill_at_once(),
                is_forbidden ? 107030 : 0);
      EXPECT_EQ(value_of(c), is_forbidden ? 3 : 9);
      EXPECT_EQ(status_of(stream) == ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED, is_forbidden);
      EXPECT_EQ(copy(stream, a, b), is_forbidden ? 107030 : 0);
      EXPECT_EQ(end(), is_forbidden ? 107030 : 0);
      if (!is_forbidden) check(aclmdlRIDestroy(std::exchange(graph, nullptr)));
    }
  }
  begin();
  aclmdlRICaptureMode mode = kRelaxed;
  check(aclmdlRICaptureThreadExchangeMode(&mode));
  EXPECT_EQ(mode, kGlobal);
  EXPECT_EQ(fill_at_once(), 0);
  check(aclmdlRICaptureThreadExchangeMode(&mode));
  EXPECT_EQ(on_another_thread([&] { return end(); }), 100000);
  EXPECT_TRUE(
      fails(aclrtMemcpy(pinned, 8, a.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST), 107030, {"Async"}));
  EXPECT_TRUE(fails(end(), 107030, {"invalidated"}));
}

TEST_P(Graphs, WaitAtAnExternalEventForTheirUpdate) {
  capture_with_a_group();
  check(replay());
  check(copy(stream, c, a));  // Queued behind the replay, as is the stream that waits for it.
  order(stream, third);
  check(aclrtMemcpyAsync(pinned, 8, a.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST, third));
  aclrtEventRecordedStatus recorded{};
  check(aclrtQueryEventStatus(event, &recorded) | aclrtSynchronizeEvent(external));
  EXPECT_EQ(recorded, ACL_EVENT_RECORDED_STATUS_NOT_READY);
  EXPECT_TRUE(fails(aclrtSynchronizeStreamWithTimeout(third, 1), 507046, {"ACL_EVENT_EXTERNAL"}));

  check(aclmdlRICaptureTaskUpdateBegin(other, group));
  check(copy(other, d, b));
  check(aclmdlRICaptureTaskUpdateEnd(other));
  EXPECT_EQ((std::array{value_of(b), value_of(c)}), (std::array<int8_t, 2>{2, 3}));
  check(aclrtRecordEvent(external, other));
  check(aclrtSynchronizeStream(third));
  EXPECT_EQ(*pinned, 4);

  // The graph has reset the event, and keeps the update. It may be destroyed as it waits.
  value_of(d) = 6;
  check(replay());
  check(aclmdlRIDestroy(std::exchange(graph, nullptr)));
  EXPECT_EQ(value_of(c), 4);
  check(aclrtRecordEvent(external, other));
  EXPECT_EQ(value_of(c), 6);
  EXPECT_TRUE(fails(aclmdlRICaptureTaskUpdateBegin(other, group), 107000, {"handle"}));
}

TEST_P(Graphs, BlockTheHostUntilAnotherThreadSetsTheEvent) {
  capture_with_a_group();
  int8_t pageable[8] = {};
  for (const std::function<int()>& wait : std::vector<std::function<int()>>{
           [&] { return aclrtSynchronizeStream(stream); }, aclrtSynchronizeDevice,
           [&] { return aclrtSynchronizeEvent(event); },
           [&] {
             return aclrtMemcpyAsync(pageable, 8, c.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST, stream);
           }}) {
    ++value_of(a);
    check(replay());
    check(aclrtRecordEvent(event, stream));
    auto setter = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      return aclrtRecordEvent(external, other);
    });
    EXPECT_EQ(wait(), 0);
    EXPECT_EQ(value_of(c), value_of(a));
    EXPECT_EQ(setter.get(), 0);
  }
  EXPECT_EQ(pageable[0], value_of(a));
}

TEST_P(Graphs, LetOneBranchSetTheEventThatAnotherWaitsFor) {
  begin();
  order(stream, other);
  check(aclrtStreamWaitEvent(stream, external));
  check(copy(stream, b, c));
  check(copy(other, a, b));
  check(aclrtRecordEvent(external, other));
  order(other, stream);
  check(end());
  check(replay());
  EXPECT_EQ(value_of(c), 1);
}

TEST_P(Graphs, KeepGroupsAndUpdatesToOperatorCalls) {
  aclrtEvent mixed = nullptr;
  EXPECT_TRUE(fails(aclrtCreateEventWithFlag(&mixed, ACL_EVENT_EXTERNAL | ACL_EVENT_SYNC), 100000,
                    {"flag is 0x21"}));
  EXPECT_TRUE(fails(aclmdlRICaptureTaskGrpBegin(stream), 100000, {"not capturing"}));
  begin();
  order(stream, other);
  EXPECT_TRUE(fails(aclmdlRICaptureTaskGrpEnd(stream, &group), 100000, {"no task group"}));
  check(aclmdlRICaptureTaskGrpBegin(stream));
  check(copy(stream, a, b));
  EXPECT_TRUE(fails(aclrtMemsetAsync(c.data(), 8, 0, 8, stream), 100000, {"TaskGrpEnd"}));
  EXPECT_TRUE(fails(copy(other, a, c), 161002, {"TaskGrpEnd"}));
  EXPECT_TRUE(fails(end(), 100000, {"TaskGrpEnd"}));
  check(aclmdlRICaptureTaskGrpEnd(stream, &group));
  EXPECT_TRUE(fails(aclmdlRICaptureTaskUpdateBegin(other, group), 107027, {"update on another"}));
  order(other, stream);
  check(end());

  EXPECT_TRUE(fails(aclmdlRICaptureTaskUpdateEnd(other), 100000, {"no update"}));
  check(aclmdlRICaptureTaskUpdateBegin(other, group));
  EXPECT_TRUE(fails(aclrtRecordEvent(event, other), 100000, {"TaskUpdateEnd"}));
  check(copy(other, d, b) | copy(other, d, c));
  EXPECT_TRUE(fails(aclmdlRICaptureTaskUpdateEnd(other), 100000,
                    {R"(["aclnnCast", "aclnnCast"])", R"(group's, ["aclnnCast"])"}));
  check(aclmdlRICaptureTaskUpdateBegin(other, group));
  const foothill::Tensor x(ACL_BF16, {1, 2}), y(ACL_BF16, {1, 1});
  other.run(FOOTHILL_OP(aclnnSwiGlu), x, -1, y);
  EXPECT_TRUE(fails(aclmdlRICaptureTaskUpdateEnd(other), 100000, {"aclnnSwiGlu"}));
  check(replay());
  EXPECT_EQ((std::array{value_of(b), value_of(c)}), (std::array<int8_t, 2>{1, 3}));
}

TEST_P(Graphs, GoWithTheContextOfTheirStream) {
  aclrtContext usual = nullptr, own = nullptr;
  aclrtStream capturing = nullptr, waiting = nullptr;
  check(aclrtGetCurrentContext(&usual));
  check(aclrtCreateContext(&own, 0));
  check(aclrtCreateStream(&capturing) | aclrtCreateStream(&waiting));
  check(aclrtStreamWaitEvent(waiting, external));
  check(aclmdlRICaptureBegin(capturing, kGlobal));
  check(aclrtDestroyContext(own));
  check(aclrtSetCurrentContext(usual));
  EXPECT_EQ(fill_at_once(), 0);
  EXPECT_EQ(aclrtSynchronizeDevice(), 0);
}

using CheckedGraphs = Graphs;
INSTANTIATE_TEST_SUITE_P(, CheckedGraphs, testing::Values(true));

TEST_P(CheckedGraphs, ReportARaceBetweenBranchesAndAResultReadEarly) {
  begin();
  order(stream, other);
  check(copy(stream, a, b));
  check(copy(other, b, c));
  order(other, stream);
  check(end());
  EXPECT_TRUE(fails(replay(), 100000, {"queued aclnnCast", "self holds out of aclnnCast"}));
  EXPECT_TRUE(fails(aclrtMemcpy(pinned, 8, b.data(), 8, ACL_MEMCPY_DEVICE_TO_HOST), 100000,
                    {"may not have run yet"}));
}

TEST_P(CheckedGraphs, ReportFreedMemoryOnceAtTheNextSynchronization) {
  capture_with_a_group();
  a = {};
  check(replay());
  check(aclrtRecordEvent(external, other));
  EXPECT_EQ(aclrtSynchronizeStream(other), 0);
  EXPECT_TRUE(
      fails(aclrtSynchronizeStream(stream), 100000, {"queued aclnnCast", "self", "was freed"}));
  EXPECT_EQ(aclrtSynchronizeStream(stream), 0);
}

}  // namespace
