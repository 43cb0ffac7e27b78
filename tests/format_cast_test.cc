#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

struct Choice {
  Outcome outcome;
  Shape storage;
  int format = -1;
};

Choice choose(const Placed& source, int format, int additional) {
  Choice choice;
  int64_t* sizes = nullptr;
  uint64_t rank = 0;
  choice.outcome = outcome_of(aclnnNpuFormatCastCalculateSizeAndFormat(
      source, format, additional, &sizes, &rank, &choice.format));
  choice.storage.assign(sizes, sizes + rank);
  delete[] sizes;
  return choice;
}

TEST(FormatCast, SizeQuery) {
  struct Row {
    aclDataType source, additional;
    int64_t width;
    int format;
  };
  const Row rows[] = {{ACL_INT8, ACL_INT8, 32, 29},
                      {ACL_BF16, ACL_DT_UNDEFINED, 16, 29},
                      {ACL_INT32, ACL_INT32, 8, 29},
                      {ACL_FLOAT, ACL_BF16, 16, 29},
                      {ACL_INT32, ACL_INT8, 32, 51},
                      {ACL_FLOAT4_E2M1, ACL_FLOAT8_E4M3FN, 32, 51},
                      {ACL_FLOAT4_E2M1, ACL_DT_UNDEFINED, 64, 29},
                      {ACL_INT4, ACL_FLOAT16, 16, 50}};
  for (const Row& row : rows) {
    const Choice choice = choose({row.source, {3, 17, 70}}, ACL_FORMAT_FRACTAL_NZ, row.additional);
    EXPECT_EQ(choice.storage, (Shape{3, (70 + row.width - 1) / row.width, 2, 16, row.width}));
    EXPECT_EQ(choice.format, row.format);
  }
  const Choice back = choose(Placed::nz(Data(ACL_INT8, {17, 70}), 32), ACL_FORMAT_ND, -1);
  EXPECT_EQ(back.storage, (Shape{17, 70}));
  EXPECT_EQ(back.format, ACL_FORMAT_ND);

  EXPECT_TRUE(refused(choose({}, 29, -1).outcome, {"srcTensor is null"}, 161001));
  EXPECT_TRUE(refused(choose({ACL_INT8, {2, 2}}, 51, -1).outcome, {"dstFormat", "(51)", "(29)"}));
  EXPECT_TRUE(
      refused(choose({ACL_INT8, {2, 2}}, 29, ACL_DOUBLE).outcome, {"additionalDtype is 11"}));
  EXPECT_TRUE(refused(choose({ACL_INT4, {2, 2}}, 29, ACL_FLOAT).outcome,
                      {"additionalDtype is FLOAT", "16 bits"}));
}

TEST(FormatCast, MovesEveryElementBetweenAnyTwoLayouts) {
  for_seeds(300, [](Random& random) {
    const aclDataType type =
        random.pick({ACL_INT8, ACL_UINT8, ACL_INT32, ACL_UINT32, ACL_FLOAT, ACL_FLOAT16, ACL_BF16,
                     ACL_HIFLOAT8, ACL_INT4, ACL_FLOAT4_E2M1});
    Shape shape{random.size(40, 16), random.size(random.one_in(10) ? 2500 : 150)};
    while (shape.size() < 4 && random.one_in(3)) shape.insert(shape.begin(), random.between(1, 3));
    const Data data = random.any_codes(type, shape);
    const bool transposed = random.one_in(4), from_tiles = random.one_in(2),
               to_tiles = random.one_in(2);
    const auto place = [&](const Data& values, bool tiles) {
      const Placed placed =
          tiles ? Placed::nz(values, random.pick({16, 32, 64})) : Placed::anyhow(values, random);
      return transposed ? placed.transposed() : placed;
    };
    const Placed source = place(data, from_tiles),
                 target = place(random.any_codes(type, shape), to_tiles);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnNpuFormatCast), source, target)));
    EXPECT_EQ(target.read().codes, data.codes);
    EXPECT_TRUE(to_tiles ? target.padding_is_zero() : target.rest_is_untouched());
  });
}

TEST(FormatCast, TransposesNibblesIntoTilesAndBack) {
  for_seeds(40, [](Random& random) {
    const int64_t step = random.pick({2, 8, 8});
    const Data data =
        random.any_codes(ACL_INT4, {step * random.between(1, 12), step * random.between(1, 20)});
    const Placed rows = data.transposed(), tiles = Placed::nz(Data(ACL_INT4, data.shape), 64),
                 back(ACL_INT4, data.transposed().shape);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnNpuFormatCast), rows.transposed(), tiles)));
    EXPECT_EQ(tiles.read().codes, data.codes);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnNpuFormatCast), tiles, back.transposed())));
    EXPECT_EQ(back.read().codes, data.transposed().codes);
  });
}

struct FormatCastCall {
  Placed source = Data(ACL_INT8, {3, 40}, {1}), target = Placed::nz(Data(ACL_INT8, {3, 40}), 32);

  Outcome run() const { return call(FOOTHILL_OP(aclnnNpuFormatCast), source, target); }
  bool wrote_nothing() const { return target.is_untouched(); }
};

TEST(FormatCastErrors, NameTheArgumentAndTheFix) {
  expect_refusals<FormatCastCall>({
      {[](auto& c) { c.source = {}; }, {"srcTensor is null"}, 161001},
      {[](auto& c) { c.target = {}; }, {"dstTensor is null"}, 161001},
      {[](auto& c) {
         c.source = {ACL_DOUBLE, {3, 40}};
       },
       {"srcTensor has dtype DOUBLE"}},
      {[](auto& c) {
         c.source = {ACL_UINT8, {3, 40}};
       },
       {"dstTensor has dtype INT8", "UINT8"}},
      {[](auto& c) {
         c.source = {ACL_INT8, {3, 41}};
       },
       {"dstTensor has shape [3, 40]", "[3, 41]"}},
      {[](auto& c) {
         c.source = {ACL_INT8, {40}};
       },
       {"srcTensor has rank 1"}},
      {[](auto& c) { c.target = c.target.with_format(ACL_FORMAT_FRACTAL_Z); },
       {"dstTensor has format FRACTAL_Z (4)", "not implemented"},
       ACLNN_ERR_INNER_FIND_KERNEL_ERROR},
      {[](auto& c) { c.target = c.target.with([](View& v) { v.storage[0] = 1; }); },
       {"dstTensor", "[2, 1, 16, 32]"}},
  });
}

CHIP_VIOLATIONS(format_cast, list) {
  list.push_back({"a2", "srcTensor", [] {
                    return call(FOOTHILL_OP(aclnnNpuFormatCast), Placed(ACL_HIFLOAT8, {2, 2}),
                                tiles(ACL_HIFLOAT8, {2, 2}, 32));
                  }});
}

}  // namespace
