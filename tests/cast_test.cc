#include <complex>

#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Cast);

constexpr std::initializer_list<aclDataType> kRealTypes = {
    ACL_FLOAT,         ACL_FLOAT16, ACL_BF16,        ACL_DOUBLE,     ACL_INT8,
    ACL_UINT8,         ACL_INT16,   ACL_UINT16,      ACL_INT32,      ACL_UINT32,
    ACL_INT64,         ACL_UINT64,  ACL_BOOL,        ACL_HIFLOAT8,   ACL_FLOAT8_E5M2,
    ACL_FLOAT8_E4M3FN, ACL_INT4,    ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2};

Data expected_cast(const Data& from, aclDataType type) {
  Data to(type, from.shape);
  const int spare_bits = 64 - reference::bits_of(from.type);
  for (int64_t i = 0; i < from.count(); ++i) {
    if (!reference::is_integer(from.type)) {
      to.codes[i] = from.type == type ? from.codes[i] : reference::cast(type, from[i]);
      continue;
    }
    const int64_t extended = static_cast<int64_t>(from.codes[i] << spare_bits) >> spare_bits;
    const uint64_t wide = from[i] < 0 ? extended : from.codes[i];
    const long double exact =
        from[i] < 0 ? static_cast<long double>(extended) : static_cast<long double>(wide);
    to.codes[i] = reference::is_integer(type)
                      ? wide & (~uint64_t{0} >> (64 - reference::bits_of(type)))
                      : reference::cast(type, exact);
  }
  return to;
}

TEST_P(Cast, EveryPairOfRealTypes) {
  Random random(1);
  for (const aclDataType from : kRealTypes) {
    for (const aclDataType to : kRealTypes) {
      for (const Data& data :
           {random.any_codes(from, {302}), random.activations(from, {302}, 40),
            Data(from, {8}, {NAN, INFINITY, -INFINITY, -0.0, 0x1p31, -0x1p31, 0x1p63, 0x1p64})}) {
        ASSERT_TRUE(same_codes(cast_to(to, data), expected_cast(data, to))) << from << " to " << to;
      }
    }
  }
}

TEST_P(Cast, WideSourcesRoundOnce) {
  // Each is just above a tie that rounding to FLOAT or DOUBLE first would land on.
  EXPECT_EQ(cast_to(ACL_FLOAT16, Data(ACL_DOUBLE, {1}, {2049 + 1e-9}))[0], 2050);
  EXPECT_EQ(cast_to(ACL_BF16, Data(ACL_INT32, {1}, {0x1.01p30 + 1}))[0], 0x1.02p30);
  Data huge(ACL_INT64, {1});
  huge.codes[0] = (uint64_t{0x101} << 54) + 1;
  EXPECT_EQ(cast_to(ACL_BF16, huge)[0], 0x1.02p62);
}

TEST_P(Cast, AnyRankAndStrides) {
  for_seeds(200, [](Random& random) {
    const aclDataType from = random.pick(kRealTypes), to = random.pick(kRealTypes);
    const bool nibbles = reference::bits_of(from) == 4 || reference::bits_of(to) == 4;
    Shape shape(random.between(nibbles ? 1 : 0, 8));
    for (int64_t& size : shape) size = random.one_in(40) ? 0 : random.between(1, 3);
    if (!shape.empty()) shape.back() = random.size(shape.size() < 3 ? 1500 : 6) * (nibbles ? 2 : 1);
    const Data data = random.any_codes(from, shape);
    const Placed out = Placed::anyhow(Data(to, shape), random);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnCast), Placed::anyhow(data, random), to, out)));
    EXPECT_TRUE(same_codes(out.read(), expected_cast(data, to)));
    EXPECT_TRUE(out.rest_is_untouched());
  });
}

TEST_P(Cast, Complex) {
  using foothill::Tensor;
  foothill::Stream stream;
  const Tensor source(ACL_COMPLEX64, {3},
                      std::vector<std::complex<float>>{{1.5F, 2}, {0, -3}, {0, 0}});
  const auto cast = [&](const Tensor& from, aclDataType type) {
    Tensor out(type, {3});
    stream.run(FOOTHILL_OP(aclnnCast), from, type, out);
    return out;
  };
  using Wide = std::vector<std::complex<double>>;
  EXPECT_EQ(cast(source, ACL_COMPLEX128).download<std::complex<double>>(),
            (Wide{{1.5, 2}, {0, -3}, {0, 0}}));
  EXPECT_EQ(cast(source, ACL_DOUBLE).download<double>(), (std::vector<double>{1.5, 0, 0}));
  EXPECT_EQ(cast(source, ACL_BOOL).download<uint8_t>(), (std::vector<uint8_t>{1, 1, 0}));
  EXPECT_EQ(cast(Tensor(ACL_INT8, {3}, std::vector<int8_t>{4, -5, 6}), ACL_COMPLEX128)
                .download<std::complex<double>>(),
            (Wide{4, -5, 6}));
}

TEST(CastViews, BroadcastsAStrideOfZero) {
  const Placed row = Data(ACL_INT8, {3}, {1, 2, 3}), out(ACL_FLOAT, {2, 3});
  const Placed repeated = row.with([](View& view) { view = {ACL_INT8, {2, 3}, {0, 1}}; });
  ASSERT_TRUE(succeeded(call(FOOTHILL_OP(aclnnCast), repeated, ACL_FLOAT, out)));
  EXPECT_EQ(out.read().values(), (std::vector<double>{1, 2, 3, 1, 2, 3}));
}

struct CastCall {
  Placed self = Data(ACL_FLOAT, {2, 3}, {1}), out{ACL_INT8, {2, 3}};
  aclDataType dtype = ACL_INT8;

  Outcome run() const { return call(FOOTHILL_OP(aclnnCast), self, dtype, out); }
  bool wrote_nothing() const { return out.is_untouched(); }
};

TEST(CastErrors, NameTheArgumentAndTheFix) {
  expect_refusals<CastCall>({
      {[](auto& c) { c.self = {}; }, {"self is null"}, 161001},
      {[](auto& c) { c.out = {}; }, {"out is null"}, 161001},
      {[](auto& c) { c.dtype = ACL_FLOAT16; }, {"out has dtype INT8", "FLOAT16"}},
      {[](auto& c) { c.dtype = static_cast<aclDataType>(999); }, {"dtype is 999", "0 (FLOAT)"}},
      {[](auto& c) { c.self = c.self.with_dtype(ACL_STRING); }, {"self has dtype STRING"}},
      {[](auto& c) { c.self = c.self.with_format(ACL_FORMAT_FRACTAL_NZ); },
       {"self has format FRACTAL_NZ", "ND"}},
      {[](auto& c) {
         c.out = {ACL_INT8, {3, 2}};
       },
       {"out has shape [3, 2]", "[2, 3]"}},
      {[](auto& c) {
         c.self = {ACL_FLOAT, Shape(9, 1)};
       },
       {"self has rank 9", "0 to 8"}},
      {[](auto& c) {
         c.out = {c.dtype = ACL_INT4, {2, 3}};
       },
       {"self has shape [2, 3]", "multiple of 2"}},
      {[](auto& c) { c.out = c.out.with([](View& v) { v.strides[0] = 0; }); },
       {"out", "strides [0, 1]", "positive"}},
      {[](auto& c) { c.self = c.self.with([](View& v) {
                       v.shape = {1LL << 32, 1LL << 32};
                     }); },
       {"self", "overflows"}},
      {[](auto& c) { c.self = c.self.with([](View& v) { v.strides[0] = INT64_MAX; }); },
       {"self", "overflows"}},
      {[](auto& c) { c.self = c.self.with([](View& v) { v.offset = INT64_MAX; }); },
       {"self", "overflows"}},
  });
}

CHIP_VIOLATIONS(cast, list) {
  for (const aclDataType type :
       {ACL_FLOAT4_E2M1, ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8}) {
    const Placed wide(ACL_BF16, {4}), narrow(type, {4});
    list.push_back({"a3", "out", [=] { return call(FOOTHILL_OP(aclnnCast), wide, type, narrow); }});
    list.push_back(
        {"a2", "self", [=] { return call(FOOTHILL_OP(aclnnCast), narrow, ACL_BF16, wide); }});
  }
}

}  // namespace
