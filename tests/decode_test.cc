// Tiling a weight in place, and the way back to plain values.
#include "support/calls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Decode);

Outcome weight_size(const Shape& shape, std::optional<aclDataType> type, uint64_t& size) {
  const aclIntArray* array = aclCreateIntArray(shape.data(), shape.size());
  Outcome outcome = outcome_of(type ? aclnnCalculateMatmulWeightSizeV2(array, *type, &size)
                                    : aclnnCalculateMatmulWeightSize(array, &size));
  aclDestroyIntArray(array);
  return outcome;
}

TEST(TransMatmulWeight, SizesCountElements) {
  uint64_t size = 0;
  EXPECT_TRUE(succeeded(weight_size({510, 510}, {}, size)) && size == 262144);
  EXPECT_TRUE(succeeded(weight_size({510, 270}, ACL_INT8, size)) && size == 147456);
  EXPECT_TRUE(succeeded(weight_size({3, 2, 1, 17}, ACL_BF16, size)) && size == 3072);
  EXPECT_TRUE(refused(weight_size({3, 2, 1, 17}, {}, size), {"tensorShape has rank 4", "2 to 3"}));
  EXPECT_TRUE(refused(weight_size({0, 17}, {}, size), {"tensorShape is [0, 17]"}));
  EXPECT_TRUE(refused(weight_size({1LL << 40, 1LL << 40}, {}, size), {"tensorShape", "overflows"}));
  EXPECT_TRUE(refused(weight_size({2, 2}, ACL_INT64, size), {"dataType is 9"}));
  EXPECT_TRUE(fails(aclnnCalculateMatmulWeightSize(nullptr, &size), 161001, {"tensorShape"}));
}

TEST(TransMatmulWeight, TilesInPlaceAndUpdatesTheDescriptor) {
  for_seeds(30, [](Random& random) {
    const aclDataType type = random.pick({ACL_INT8, ACL_FLOAT16, ACL_BF16, ACL_FLOAT});
    const Data data =
        random.any_codes(type, {random.between(1, 3), random.size(50, 16), random.size(90)});
    const Placed weight =
        Placed::nz(Data(type, data.shape), type == ACL_INT8 ? 32 : 16).with([](View& view) {
          view.format = ACL_FORMAT_ND, view.storage = {1};
        });
    std::ranges::copy(Placed(data).bytes(), weight.data());
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnTransMatmulWeight), weight)));
    EXPECT_EQ(weight.read().codes, data.codes);
    EXPECT_TRUE(weight.padding_is_zero());

    const Placed back(type, data.shape);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillUnpackWeight), weight, type, back)));
    EXPECT_EQ(back.read().codes, data.codes);
    EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnTransMatmulWeight), weight),
                        {"mmWeightRef has format FRACTAL_NZ"}));
  });
  const Placed strided = Placed(ACL_INT8, {4, 5}).transposed();
  aclFormat format{};
  EXPECT_TRUE(refused(call(FOOTHILL_OP(aclnnTransMatmulWeight), strided),
                      {"mmWeightRef", "strides [1, 5]", "[4, 1]"}));
  EXPECT_TRUE(aclGetFormat(strided, &format) == 0 && format == ACL_FORMAT_ND);
}

TEST_P(Decode, UnpacksEveryLayout) {
  for_seeds(200, [](Random& random) {
    const aclDataType type =
        random.pick({ACL_INT4, ACL_INT4, ACL_FLOAT4_E2M1, ACL_FLOAT4_E2M1, ACL_INT8, ACL_HIFLOAT8});
    const bool nibbles = reference::bits_of(type) == 4, transposed = random.one_in(3);
    Shape shape{random.size(40, 16), random.size(random.one_in(10) ? 1300 : 150, 8)};
    if (random.one_in(3)) shape.insert(shape.begin(), 2);
    const Data codes = random.any_codes(type, shape);
    Placed packed = random.one_in(2) ? Placed::nz(codes, random.pick({16, 32, 64})) : Placed(codes);
    if (nibbles && shape.back() % 8 == 0)
      packed =
          packed.carried_in(random.pick({ACL_UINT8, type == ACL_INT4 ? ACL_INT32 : ACL_FLOAT}));
    const Data values = transposed ? codes.transposed() : codes;
    const aclDataType out_type = reference::is_integer(type)
                                     ? random.pick({ACL_INT8, ACL_INT32, ACL_FLOAT})
                                     : random.pick({ACL_FLOAT, ACL_BF16});
    const Placed out = Placed::anyhow(Data(out_type, values.shape), random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillUnpackWeight),
                               transposed ? packed.transposed() : packed, type, out)));
    EXPECT_TRUE(same_codes(out.read(), Data(out_type, values.shape, values.values())));
    EXPECT_TRUE(out.rest_is_untouched());
  });
}

TEST_P(Decode, DequantizesMxOnAnyAxis) {
  for_seeds(150, [](Random& random) {
    Shape shape(random.between(1, 4));
    for (int64_t& size : shape) size = random.between(1, 5);
    const int64_t rank = std::ssize(shape), axis = random.between(0, rank - 1),
                  block = 32 * random.size(4);
    const int64_t k = shape[axis] = random.size(rank == 1 ? 2500 : 300);
    const Data codes = random.any_codes(random.pick({ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2,
                                                     ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2}),
                                        shape),
               rows = codes.with_axes_swapped(axis, -1);
    Shape scale_shape = rows.shape;
    const int64_t pairs = scale_shape.back() = (k + 2 * block - 1) / (2 * block);
    scale_shape.push_back(2);
    const Data exponents = random.any_codes(ACL_FLOAT8_E8M0, scale_shape);
    Data expected(random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16}), rows.shape);
    for (int64_t i = 0; i < rows.count(); ++i)
      expected.codes[i] = reference::cast(
          expected.type,
          static_cast<float>(rows[i] * exponents[i / k * pairs * 2 + i % k / block]));

    const Placed out = Placed::anyhow(Data(expected.type, shape), random);
    const Placed source = rank > 1 && axis >= rank - 2 && random.one_in(3)
                              ? Placed::nz(codes, 32)
                              : Placed::anyhow(codes, random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillDequantizeMx), source,
                               Placed::anyhow(exponents.with_axes_swapped(axis, -2), random), axis,
                               block, out)));
    EXPECT_TRUE(same_codes(out.read(), expected.with_axes_swapped(axis, -1)));
    EXPECT_TRUE(out.rest_is_untouched());
  });
}

TEST_P(Decode, DequantizesDualLevelActivationsAndWeights) {
  for_seeds(40, [](Random& random) {
    const int64_t n = random.size(40), k = 2 * random.size(700, 16);
    const Data codes = random.any_codes(ACL_FLOAT4_E2M1, {n, k}),
               level0 = random.uniform(ACL_FLOAT, {n, (k + 511) / 512}, -1, 1);
    const Data level1 = random.codes_between(ACL_FLOAT8_E8M0, {n, (k + 63) / 64, 2}, 100, 140);
    const Placed source = random.one_in(2) ? Placed::nz(codes, 64).carried_in(ACL_INT8)
                                           : Placed::anyhow(codes, random),
                 out(ACL_FLOAT, {n, k});
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillDequantizeDualLevel), source,
                               Placed(level0.transposed()).transposed(), Placed(level1), out)));
    EXPECT_TRUE(same_codes(
        out.read(), Data(ACL_FLOAT, {n, k}, reference::dequantize_mx(codes, level1, level0))));
  });
}

TEST(DecodeErrors, NameTheArgumentAndTheFix) {
  const Placed words(ACL_INT32, {4, 8}), codes(ACL_FLOAT4_E2M1, {4, 64}),
      exponents(ACL_FLOAT8_E8M0, {4, 1, 2}), out(ACL_FLOAT, {4, 64});
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillUnpackWeight), nullptr, ACL_INT4, out),
                      {"packed is null"}, 161001));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillUnpackWeight), words, ACL_FLOAT4_E2M1, out),
                      {"packed has dtype INT32", "FLOAT"}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillUnpackWeight), words, ACL_INT32, out),
                      {"out has shape [4, 64]", "[4, 8]"}));
  EXPECT_TRUE(
      refused(call(FOOTHILL_OP(foothillUnpackWeight), words, ACL_BOOL, out), {"valueType is 12"}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillDequantizeMx), codes, exponents, 0, 32, out),
                      {"mxscale has shape [4, 1, 2]", "[1, 64, 2]"}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillDequantizeMx), codes, exponents, 1, 0, out),
                      {"blockSize is 0"}));
  EXPECT_TRUE(refused(call(FOOTHILL_OP(foothillDequantizeDualLevel), codes,
                           Placed(ACL_FLOAT, {1, 4}), exponents, out),
                      {"level0Scale has shape [1, 4]", "[4, 1]"}));
  EXPECT_TRUE(out.is_untouched());
}

}  // namespace
