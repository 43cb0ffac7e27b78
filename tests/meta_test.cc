// Descriptors and executors.
#include <thread>

#include "support/calls.h"

namespace {

using namespace support;

Shape shape_from(aclnnStatus (*getter)(const aclTensor*, int64_t**, uint64_t*),
                 const aclTensor* tensor) {
  int64_t* values = nullptr;
  uint64_t count = 0;
  EXPECT_EQ(getter(tensor, &values, &count), 0);
  Shape shape(values, values + count);
  delete[] values;
  return shape;
}

TEST(Descriptors, TensorsKeepWhatTheyWereGiven) {
  Shape sizes{2, 3, 4};
  int data = 0;
  aclTensor* tensor =
      aclCreateTensor(sizes.data(), 3, ACL_BF16, nullptr, 5, ACL_FORMAT_NCL, nullptr, 0, &data);
  sizes[0] = 9;
  EXPECT_EQ(shape_from(aclGetViewShape, tensor), (Shape{2, 3, 4}));
  EXPECT_EQ(shape_from(aclGetViewStrides, tensor), (Shape{12, 4, 1}));
  EXPECT_EQ(shape_from(aclGetStorageShape, tensor), (Shape{2, 3, 4}));
  int64_t offset = 0;
  aclFormat format{};
  aclDataType type{};
  void* address = nullptr;
  EXPECT_EQ(aclGetViewOffset(tensor, &offset) | aclGetFormat(tensor, &format) |
                aclGetDataType(tensor, &type) | aclGetRawTensorAddr(tensor, &address),
            0);
  EXPECT_EQ(std::tuple(offset, format, type, address),
            std::tuple(5, ACL_FORMAT_NCL, ACL_BF16, &data));

  EXPECT_TRUE(fails(aclInitTensor(tensor, sizes.data(), 3, ACL_INT8, nullptr, -1, ACL_FORMAT_ND,
                                  nullptr, 0, nullptr),
                    161002, {"offset is -1"}));
  EXPECT_EQ(shape_from(aclGetViewShape, tensor), (Shape{2, 3, 4}));
  EXPECT_EQ(aclInitTensor(tensor, nullptr, 0, ACL_INT8, nullptr, 0, ACL_FORMAT_ND, sizes.data(), 1,
                          nullptr),
            0);
  EXPECT_EQ(shape_from(aclGetViewShape, tensor), Shape{});
  EXPECT_EQ(shape_from(aclGetStorageShape, tensor), Shape{9});
  EXPECT_EQ(aclSetRawTensorAddr(tensor, &offset), 0);
  EXPECT_EQ(aclGetRawTensorAddr(tensor, &address), 0);
  EXPECT_EQ(address, &offset);
  EXPECT_TRUE(fails(aclGetFormat(nullptr, &format), 161001, {"tensor"}));
  EXPECT_TRUE(fails(aclGetViewShape(tensor, nullptr, nullptr), 161001, {"viewDims"}));
  EXPECT_EQ(aclDestroyTensor(tensor) | aclDestroyTensor(nullptr), 0);

  sizes[1] = -3;
  EXPECT_EQ(
      aclCreateTensor(sizes.data(), 3, ACL_INT8, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, nullptr),
      nullptr);
  EXPECT_TRUE(fails(161002, 161002, {"viewDims is [9, -3, 4]", "negative"}));
}

TEST(Descriptors, ArraysScalarsAndLists) {
  const int64_t integers[] = {1, 2, 3};
  float real = 1;
  const bool flags[] = {true, false, true, true};
  const aclScalar* scalar = aclCreateScalar(&real, ACL_FLOAT);
  const aclTensor* tensor =
      aclCreateTensor(integers, 3, ACL_INT8, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, nullptr);
  const aclTensor* twice[] = {tensor, tensor};
  const aclIntArray* int_array = aclCreateIntArray(integers, 3);
  const aclFloatArray* float_array = aclCreateFloatArray(nullptr, 0);
  const aclBoolArray* bool_array = aclCreateBoolArray(flags, 4);
  const aclTensorList* tensors = aclCreateTensorList(twice, 2);
  const aclScalarList* scalars = aclCreateScalarList(&scalar, 1);
  std::array<uint64_t, 5> sizes{9, 9, 9, 9, 9};
  EXPECT_EQ(aclGetIntArraySize(int_array, sizes.data()) |
                aclGetFloatArraySize(float_array, &sizes[1]) |
                aclGetBoolArraySize(bool_array, &sizes[2]) |
                aclGetTensorListSize(tensors, &sizes[3]) | aclGetScalarListSize(scalars, &sizes[4]),
            0);
  EXPECT_EQ(sizes, (std::array<uint64_t, 5>{3, 0, 4, 2, 1}));
  EXPECT_EQ(aclDestroyIntArray(int_array) | aclDestroyFloatArray(float_array) |
                aclDestroyBoolArray(bool_array) | aclDestroyTensorList(tensors) |
                aclDestroyScalarList(scalars),
            0);
  EXPECT_EQ(aclCreateIntArray(nullptr, 2), nullptr);
  EXPECT_EQ(aclCreateScalar(&real, ACL_STRING), nullptr);
  EXPECT_EQ(aclCreateScalar(nullptr, ACL_FLOAT), nullptr);
}

class Executors : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(
        aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(c.x, c.weight, c.scale, nullptr, nullptr,
                                                      nullptr, nullptr, 32, c.y, &bytes, &executor),
        0);
    workspace.resize(bytes);
  }
  int run() { return aclnnWeightQuantBatchMatmulV2(workspace.data(), bytes, executor, nullptr); }

  WeightQuantCall c;
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  std::vector<uint8_t> workspace;
};

TEST_F(Executors, RunOnce) {
  c.x = c.x.with([](View&) {});  // Destroys the descriptor that the first phase saw.
  EXPECT_EQ(run(), 0);
  EXPECT_EQ(c.y.read()[0], 64);
  EXPECT_TRUE(fails(run(), 161002, {"executor", "already run", "aclSetAclOpExecutorRepeatable"}));
  EXPECT_TRUE(fails(aclDestroyAclOpExecutor(executor), 161002));
}

TEST_F(Executors, SurviveARefusedSecondPhase) {
  EXPECT_TRUE(fails(aclnnWeightQuantBatchMatmulV2(nullptr, bytes, executor, nullptr), 161001,
                    {"workspace is null", std::to_string(bytes)}));
  EXPECT_TRUE(fails(aclnnWeightQuantBatchMatmulV2(workspace.data(), bytes - 1, executor, nullptr),
                    161002,
                    {"workspaceSize is " + std::to_string(bytes - 1), std::to_string(bytes)}));
  EXPECT_TRUE(fails(aclnnWeightQuantBatchMatmulV2(workspace.data(), bytes, nullptr, nullptr),
                    161001, {"executor is null"}));
  EXPECT_TRUE(fails(aclnnWeightQuantBatchMatmulV2(workspace.data(), bytes, executor, &bytes),
                    161002, {"stream"}));
  EXPECT_TRUE(fails(aclnnCast(workspace.data(), bytes, executor, nullptr), 161002,
                    {"aclnnWeightQuantBatchMatmulV2", "aclnnCastGetWorkspaceSize"}));
  EXPECT_TRUE(c.wrote_nothing());
  EXPECT_EQ(run(), 0);
}

TEST_F(Executors, MayBeDestroyedUnrun) {
  EXPECT_EQ(aclDestroyAclOpExecutor(executor), 0);
  EXPECT_TRUE(fails(run(), 161002));
  EXPECT_TRUE(c.wrote_nothing());
}

TEST_F(Executors, RepeatOnOtherAddresses) {
  const Placed twos = Data(ACL_FLOAT16, {2, 64}, {2}), threes = Data(ACL_FLOAT16, {2, 16}, {3}),
               other(ACL_FLOAT16, {2, 16});
  ASSERT_EQ(aclSetAclOpExecutorRepeatable(executor) | run(), 0);
  ASSERT_EQ(aclSetInputTensorAddr(executor, 0, c.x, twos.data()) |
                aclSetOutputTensorAddr(executor, 0, c.y, other.data()),
            0);
  ASSERT_EQ(run(), 0);
  EXPECT_EQ(std::pair(c.y.read()[31], other.read()[31]), std::pair(64.0, 128.0));

  const aclTensor* member =
      aclCreateTensor(nullptr, 0, ACL_FLOAT16, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, nullptr);
  aclTensorList* list = aclCreateTensorList(&member, 1);
  ASSERT_EQ(aclSetTensorAddr(executor, 7, c.y, c.y.data()) |
                aclSetDynamicInputTensorAddr(executor, 2, 0, list, threes.data()),
            0);
  ASSERT_EQ(run(), 0);
  EXPECT_EQ(c.y.read()[31], 384);

  EXPECT_TRUE(fails(aclSetDynamicTensorAddr(executor, 2, 1, list, threes.data()), 161002,
                    {"relativeIndex is 1"}));
  EXPECT_TRUE(fails(aclSetDynamicOutputTensorAddr(executor, 0, 0, nullptr, threes.data()), 561103));
  EXPECT_TRUE(fails(aclSetInputTensorAddr(executor, 3, c.x, twos.data()), 161002,
                    {"antiquantOffsetOptional"}));
  EXPECT_TRUE(fails(aclSetOutputTensorAddr(executor, 1, c.y, other.data()), 161002,
                    {"index is 1", "below 1"}));
  EXPECT_TRUE(fails(aclSetTensorAddr(nullptr, 0, c.x, twos.data()), 561103));
  EXPECT_TRUE(fails(aclSetAclOpExecutorRepeatable(nullptr), 561103));
  ASSERT_EQ(aclSetInputTensorAddr(executor, 1, c.weight, nullptr), 0);
  EXPECT_TRUE(fails(run(), 161001, {"weight has a null data address"}));
  EXPECT_EQ(aclDestroyAclOpExecutor(executor) | aclDestroyTensorList(list), 0);
}

TEST_F(Executors, TakeAllAddressesWithTheRun) {
  const Placed twos = Data(ACL_FLOAT16, {2, 64}, {2}), other(ACL_FLOAT16, {2, 16});
  void* const* planned = nullptr;
  size_t count = 0;
  ASSERT_EQ(aclSetAclOpExecutorRepeatable(executor), 0);
  ASSERT_EQ(foothillGetTensorAddrs(executor, &planned, &count), 0);
  std::vector<void*> addresses(planned, planned + count);
  ASSERT_EQ(count, 8);
  EXPECT_TRUE(addresses[0] == c.x.data() && addresses[3] == nullptr && addresses[7] == c.y.data());
  const auto run_at = [&](size_t given) {
    return foothillRunAt(workspace.data(), bytes, executor, addresses.data(), given, nullptr);
  };
  addresses[0] = nullptr;
  EXPECT_TRUE(fails(run_at(7), 161002, {"count is 7", "must be 8"}));
  EXPECT_TRUE(fails(run_at(8), 161001, {"aclnnWeightQuantBatchMatmulV2", "x has a null"}));
  addresses.front() = twos.data();
  addresses.back() = other.data();
  ASSERT_EQ(run_at(8), 0);
  EXPECT_EQ(other.read()[31], 128);
  EXPECT_TRUE(c.wrote_nothing());
  EXPECT_EQ(aclDestroyAclOpExecutor(executor), 0);
  EXPECT_TRUE(fails(run_at(8), 161002, {"not live"}));
}

TEST(FirstPhase, NeedsItsTwoResults) {
  const PackCall c;
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  EXPECT_TRUE(
      fails(aclnnConvertWeightToINT4PackGetWorkspaceSize(c.weight, c.packed, nullptr, &executor),
            161001, {"workspaceSize is null"}));
  EXPECT_TRUE(
      fails(aclnnConvertWeightToINT4PackGetWorkspaceSize(c.weight, c.packed, &bytes, nullptr),
            161001, {"executor is null"}));
}

TEST(Threads, EightCallersOnTheirOwnStreamsGetTheSingleThreadedBits) {
  const auto work = [](int seed) {
    Random random(seed);
    foothill::Stream stream;
    const Placed x = random.activations(ACL_BF16, {1 + seed, 512}),
                 weight = random.any_codes(ACL_INT4, {512, 384});
    const Placed scale = random.uniform(ACL_BF16, {4, 384}, 0, 1), y(ACL_BF16, {1 + seed, 384});
    for (int repeat = 0; repeat < 10; ++repeat)
      stream.run(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2), x, weight, scale, nullptr, nullptr,
                 nullptr, nullptr, 128, y);
    stream.synchronize();
    return y.bytes();
  };
  std::array<std::vector<uint8_t>, 8> results;
  std::vector<std::thread> callers(8);
  for (int seed = 0; seed < 8; ++seed)
    callers[seed] = std::thread([&, seed] { results[seed] = work(seed); });
  for (std::thread& caller : callers) caller.join();
  ASSERT_EQ(foothillSetNumThreads(1), 0);
  for (int seed = 0; seed < 8; ++seed) EXPECT_TRUE(results[seed] == work(seed));
  ASSERT_EQ(foothillSetNumThreads(0), 0);
}

TEST(Settings, CallsOverrideAndValidate) {
  int threads = 0;
  ASSERT_EQ(foothillSetNumThreads(5), 0);
  EXPECT_TRUE(fails(foothillSetNumThreads(-1), 161002, {"threads is -1", "1 to 1024"}));
  EXPECT_EQ(foothillGetNumThreads(&threads), 0);
  EXPECT_EQ(threads, 5);
  EXPECT_TRUE(fails(foothillSetIsa("sse9"), 161002, {"isa is \"sse9\"", "portable"}));
  ASSERT_EQ(foothillSetIsa("portable") | foothillSetLog(true), 0);
  testing::internal::CaptureStderr();
  EXPECT_EQ(PackCall().run().kernel, "portable/pack");
  EXPECT_EQ(PackCall{{}}.run().status, 161001);
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_NE(log.find("aclnnConvertWeightToINT4Pack(weight=INT32[3, 16], weightInt4Pack=INT4[3, "
                     "16]) kernel=portable/pack"),
            std::string::npos)
      << log;
  EXPECT_NE(log.find("weight is null"), std::string::npos) << log;
  EXPECT_EQ(foothillSetNumThreads(0) | foothillSetIsa(nullptr) | foothillSetLog(false), 0);
}

}  // namespace
